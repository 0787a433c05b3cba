// Every request that the client can send. Servers trust their clients, and some assert on a request
// of an odd form, so no other file builds one.
#pragma once

#include "lustre_client/wire/message.hpp"

namespace ulnet::lustre {

inline constexpr std::uint32_t no_group = UINT32_MAX;

// On whose behalf an MDT is asked.
struct Identity {
  std::uint32_t uid = 0, gid = 0;
  std::uint32_t extra_group = no_group;
};

// What a server agreed to at the connect.
struct Grant {
  std::uint64_t flags = 0, flags2 = 0;
  std::uint32_t read_bytes = 0;
  std::uint32_t checksum_types = 0;
};

Request connect_request(Service service, std::string_view target_uuid, std::string_view client_uuid,
                        std::uint64_t client_handle);
Result<Grant> decode_grant(const Message& reply);
// Completes a request that depends on the grant. It fails for one that this server would answer
// wrongly, or must not get.
Result<void> fit_to_grant(Request& request, const Grant& grant);

Request disconnect_request(Service service);
Request ping_request(Service service);
// With `summed`, an MDT answers for the whole filesystem if it can.
Request statfs_request(Service service, bool summed);

Request log_open_request(std::string_view name);
Request log_header_request(const RawLogBody& log);
Request log_block_request(const RawLogBody& place);
Request nid_table_request(std::string_view filesystem, std::uint64_t first_version);

Request root_request(const Identity& who);
Request locate_request(std::uint64_t sequence);
Request getattr_request(const Identity& who, const Fid& fid);
Request lookup_request(const Identity& who, const Fid& parent, std::string_view name);
Request readlink_request(const Identity& who, const Fid& fid);
// An empty name asks for the list of names.
Request xattr_request(const Identity& who, const Fid& fid, std::string_view name);
Request readpage_request(const Identity& who, const Fid& fid, std::uint64_t hash);
Request open_request(const Identity& who, const Fid& fid, std::uint64_t lock_handle);
Request close_request(const Identity& who, const Fid& fid, std::uint64_t open_handle);

// Makes the object's writers flush.
Request object_getattr_request(const Fid& object);
// Asks the object's writers for their sizes. It may grant a lock.
Request glimpse_request(Service service, const Fid& object, std::uint64_t lock_handle);
Request cancel_request(Service service, std::uint64_t server_lock_handle);
// The server takes the lock. The range is in whole pages, up to max_read_bytes from an OST and
// max_bulk_bytes from an MDT. A range of several pieces starts at a multiple of stripe_unit_bytes.
Request read_request(Service service, const Fid& object, const Range& range);

}  // namespace ulnet::lustre
