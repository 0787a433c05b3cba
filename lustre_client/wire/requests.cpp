#include "lustre_client/wire/requests.hpp"

#include <algorithm>
#include <bit>

namespace ulnet::lustre {
namespace {

namespace family {
constexpr std::uint32_t connection = 1, mdt = 2, ost = 3, lock = 4, log = 5, mgs = 6;
}

namespace portal {
constexpr std::uint32_t ost_io = 6, read_bulk = 8, mdt = 12, mdt_io = 13, directory_bulk = 14,
                        cancel = 17, mdt_readpage = 23, mgs = 26, ost = 28, fld = 29, mgs_bulk = 33;
}

namespace feature {
constexpr std::uint64_t read_only = 0x1, server_locks = 0x10, version = 0x20, acl = 0x80,
                        xattr = 0x100, large_acl = 0x200, lock_bits = 0x1000, read_size = 0x40000,
                        early_replies = 0x1000000, checksums = 0x20000000, fids = 0x40000000,
                        lustre2 = 0x1000000000, layout_lock = 0x2000000000,
                        long_hashes = 0x4000000000, imperative_recovery = 0x10000000000,
                        lvb_type = 0x400000000000, lightweight = 0x1000000000000,
                        short_io = 0x2000000000000, striped_directories = 0x400000000000000,
                        bulk_match_bits = 0x2000000000000000, more = 0x8000000000000000;
}

namespace feature2 {
// Without `inherited_striping`, an MDT may turn that feature off for all of its clients.
constexpr std::uint64_t summed_statfs = 0x8, overstriping = 0x10, mirrors = 0x20, mdt_lvb = 0x80000,
                        inherited_striping = 0x20000000;
}  // namespace feature2

constexpr std::uint32_t adler_type = 2, crc32c_type = 4, t10_ip_type = 0x20;

constexpr std::uint32_t obdo_short_io = 0x400000;
constexpr std::size_t max_short_io_bytes = 16 << 10;

// The server takes such a lock back without waiting for an answer, so a client that dies before it
// has cancelled the lock holds up no writer.
constexpr std::uint32_t lock_cancel_on_block = 0x800000;
constexpr std::uint32_t lock_has_intent = 0x1000;
constexpr std::uint32_t extent_lock = 11, inode_lock = 13;

struct RawReadObject {
  RawFid object;
  le16 unused, piece_mask;  // The bits of the XID that number the pieces of bulk.
  le32 range_count;
};

struct RawReadRange {
  le64 offset;
  le32 size, flags;
};

// The record of an open or a close.
struct RawRecord {
  le32 operation, capability;
  le64 uid, gid, groups[2];
  RawFid fid, second_fid;
  le32 unused1[12], flags, unused2[3];
};
static_assert(sizeof(RawRecord) == 136 && offsetof(RawRecord, flags) == 120);

template <class T>
Bytes raw(const T& value) {
  Bytes bytes(sizeof value);
  store(bytes, value);
  return bytes;
}

Bytes padded_text(std::string_view text, std::size_t size) {
  Bytes bytes(size);
  std::copy_n(std::as_bytes(std::span{text}).begin(), std::min(text.size(), size - 1),
              bytes.begin());
  return bytes;
}

Bytes c_string(std::string_view text) { return padded_text(text, text.size() + 1); }

template <class T>
T by_service(Service service, T mgs, T mdt, T ost) {
  return service == Service::mgs ? mgs : service == Service::mdt ? mdt : ost;
}

std::uint32_t main_portal(Service service) {
  return by_service(service, portal::mgs, portal::mdt, portal::ost);
}

RawMdtBody mdt_body(const Identity& who, const Fid& fid, std::uint64_t wanted) {
  RawMdtBody body{};
  body.fid = RawFid::of(fid);
  body.valid = wanted;
  body.uid = body.fsuid = who.uid;
  body.gid = body.fsgid = who.gid;
  body.extra_group = who.extra_group;
  return body;
}

RawMdtBody attributes_body(const Identity& who, const Fid& fid) {
  // All that stat() shows, the flags, the layout or striping, and the ACL.
  constexpr std::uint64_t all_attributes = 0x1100008491036fdf;
  RawMdtBody body = mdt_body(who, fid, all_attributes);
  body.ea_bytes = page_bytes;  // The server enlarges it if it must.
  return body;
}

Request mdt_request(Opcode opcode, std::uint32_t portal, std::vector<Bytes> buffers) {
  return {Service::mdt, opcode, family::mdt, portal, std::move(buffers)};
}

Request log_request(Opcode opcode, RawLogBody body) {
  constexpr std::uint32_t plain_log = 4;
  body.flags = plain_log;
  return {Service::mgs, opcode, family::log, portal::mgs, {raw(body)}, 0, 2 * log_block_bytes};
}

RawObdo obdo(const Fid& object) {
  RawObdo body{};
  // Times or owners in `valid` could be written to the object.
  body.valid = valid::id | valid::flags | valid::group;
  body.object = RawFid::of(object);
  return body;
}

// A server offers CRC-32C, the strongest, wherever it computes that quickly. Of the others, kernel
// clients take the T10 type, which costs both sides least.
std::uint32_t best_checksum(const Grant& grant) {
  if ((grant.checksum_types & crc32c_type) != 0) return obdo_crc32c;
  if ((grant.checksum_types & t10_ip_type) != 0) return obdo_t10_ip;
  return (grant.checksum_types & adler_type) != 0 ? obdo_adler : 0;
}

RawLock lock_on(const Fid& fid, std::uint32_t type, std::uint32_t mode, std::uint64_t handle) {
  RawLock lock{};
  lock.flags = lock_has_intent | lock_cancel_on_block;
  lock.count = 1;
  lock.type = type;
  lock.resource[0] = fid.sequence;
  lock.resource[1] = fid.id;
  lock.mode = mode;
  lock.handle = handle;
  return lock;
}

RawRecord record(std::uint32_t operation, const Identity& who, const Fid& fid) {
  RawRecord record{};
  record.operation = operation;
  record.uid = who.uid;
  record.gid = who.gid;
  record.groups[0] = who.extra_group;
  record.groups[1] = no_group;
  record.fid = RawFid::of(fid);
  return record;
}

}  // namespace

Request connect_request(Service service, std::string_view target_uuid, std::string_view client_uuid,
                        std::uint64_t client_handle) {
  using namespace feature;
  constexpr std::uint64_t to_all = lustre2 | version | early_replies | bulk_match_bits;
  // A target keeps no record of a lightweight client, and so never waits for one in its recovery.
  constexpr std::uint64_t to_ost =
      to_all | fids | server_locks | read_size | checksums | lvb_type | lightweight | short_io;
  constexpr std::uint64_t to_mdt = to_ost | read_only | lock_bits | acl | xattr | large_acl |
                                   layout_lock | long_hashes | striped_directories | more;
  constexpr std::uint32_t lustre_2_15 = 0x020f0000;
  constexpr std::size_t uuid_bytes = 39;

  RawConnectData data{};
  data.flags = by_service(service, to_all | imperative_recovery, to_mdt, to_ost);
  data.version = lustre_2_15;
  if (service != Service::mgs) {
    data.read_bytes = service == Service::ost ? max_read_bytes : max_bulk_bytes;
    data.checksum_types = adler_type | crc32c_type | t10_ip_type;
  }
  if (service == Service::mdt) {
    using namespace feature2;
    data.known_lock_bits = 0x7f;
    data.flags2 = summed_statfs | overstriping | mirrors | mdt_lvb | inherited_striping;
  }
  return {service,
          by_service(service, Opcode::mgs_connect, Opcode::mdt_connect, Opcode::ost_connect),
          family::connection,
          main_portal(service),
          {padded_text(target_uuid, uuid_bytes), padded_text(client_uuid, uuid_bytes),
           raw(le64{client_handle}), raw(data), Bytes{}}};
}

Result<Grant> decode_grant(const Message& reply) {
  const auto data = load_within<RawConnectData>(reply.buffer(1));
  if (!data || reply.handle == 0) return malformed("answer to the connect");
  const auto if_granted = [&](std::uint64_t flag, auto value) {
    return (data->flags & flag) != 0 ? value.get(false) : 0;
  };
  return Grant{data->flags, if_granted(feature::more, data->flags2),
               if_granted(feature::read_size, data->read_bytes),
               if_granted(feature::checksums, data->checksum_types)};
}

Result<void> fit_to_grant(Request& request, const Grant& grant) {
  const auto lacks = [](std::string_view what) {
    return fail(Errc::not_supported, "the server does not offer {}", what);
  };
  const bool to_mdt = request.service == Service::mdt;
  const bool is_read = request.opcode == Opcode::read;
  const bool is_enqueue = request.opcode == Opcode::enqueue;
  if ((is_read || request.opcode == Opcode::ost_getattr) &&
      (grant.flags & feature::server_locks) == 0) {
    return lacks("server-side locks, without which a writer's cached data would be missed");
  }
  if (to_mdt && (is_read || is_enqueue) && (grant.flags & feature::lock_bits) == 0) {
    return lacks("inode locks");
  }
  if (to_mdt && is_enqueue && request.buffers.size() == 1 &&
      (grant.flags2 & feature2::mdt_lvb) == 0) {
    return lacks("the size of data on the MDT");
  }
  if (!is_read) return {};
  const std::uint32_t size = load<RawReadRange>(request.buffers[2]).size;
  if (grant.read_bytes < size) return lacks(fmt::format("reads of {} bytes", size));
  RawObdo body = obdo(load<RawObdo>(request.buffers[0]).object.get());
  body.flags = best_checksum(grant);
  if (body.flags != 0) body.valid = body.valid | valid::checksum;
  request.is_short_io = size <= max_short_io_bytes && (grant.flags & feature::short_io) != 0;
  if (request.is_short_io) {
    body.flags = body.flags | obdo_short_io;
    request.reply_buffer_bytes = std::max(request.reply_buffer_bytes, page_bytes + size);
  }
  store(request.buffers[0], body);
  return {};
}

Request disconnect_request(Service service) {
  const Opcode opcode =
      by_service(service, Opcode::mgs_disconnect, Opcode::mdt_disconnect, Opcode::ost_disconnect);
  return {service, opcode, family::connection, main_portal(service)};
}

Request ping_request(Service service) {
  return {service, Opcode::ping, family::connection, main_portal(service)};
}

Request statfs_request(Service service, bool summed) {
  if (service == Service::ost) return {service, Opcode::ost_statfs, family::ost, portal::ost};
  return mdt_request(Opcode::mdt_statfs, portal::mdt,
                     {raw(mdt_body({}, {}, summed ? valid::summed_statfs : 0))});
}

Request log_open_request(std::string_view name) {
  return {Service::mgs,
          Opcode::log_open,
          family::log,
          portal::mgs,
          {raw(RawLogBody{}), c_string(name), raw(RawMdtBody{})}};
}

Request log_header_request(const RawLogBody& log) { return log_request(Opcode::log_header, log); }

Request log_block_request(const RawLogBody& place) { return log_request(Opcode::log_block, place); }

Request nid_table_request(std::string_view filesystem, std::uint64_t first_version) {
  constexpr std::uint16_t recovery_table = 2;
  Bytes body = padded_text(fmt::format("{}-cliir", filesystem), 80);
  store(body, le64{first_version}, 64);
  store(body, le16{recovery_table}, 72);
  store(body, std::uint8_t{12}, 75);  // The size that follows counts pages.
  store(body, le32{max_bulk_bytes / page_bytes}, 76);
  return {Service::mgs, Opcode::config_read, family::mgs, portal::mgs, {body}, portal::mgs_bulk};
}

Request root_request(const Identity& who) {
  return mdt_request(Opcode::get_root, portal::mdt, {raw(mdt_body(who, {}, 0))});
}

Request locate_request(std::uint64_t sequence) {
  constexpr std::uint32_t look_up = 2;
  Bytes range(24);
  store(range, le64{sequence});
  return mdt_request(Opcode::fld_query, portal::fld, {raw(le32{look_up}), range});
}

Request getattr_request(const Identity& who, const Fid& fid) {
  return mdt_request(Opcode::getattr, portal::mdt_readpage, {raw(attributes_body(who, fid)), {}});
}

Request lookup_request(const Identity& who, const Fid& parent, std::string_view name) {
  return mdt_request(Opcode::getattr_name, portal::mdt,
                     {raw(attributes_body(who, parent)), {}, c_string(name)});
}

Request readlink_request(const Identity& who, const Fid& fid) {
  RawMdtBody body = mdt_body(who, fid, valid::id | valid::link);
  body.ea_bytes = max_path_bytes + 1;
  Request request = mdt_request(Opcode::getattr, portal::mdt_readpage, {raw(body), {}});
  request.reply_buffer_bytes = 2 * max_path_bytes;
  return request;
}

Request xattr_request(const Identity& who, const Fid& fid, std::string_view name) {
  RawMdtBody body =
      mdt_body(who, fid, valid::id | (name.empty() ? valid::xattr_names : valid::xattr));
  body.ea_bytes = 65536;
  return mdt_request(Opcode::getxattr, portal::mdt,
                     {raw(body), {}, name.empty() ? Bytes{} : c_string(name), {}, {}});
}

Request readpage_request(const Identity& who, const Fid& fid, std::uint64_t hash) {
  constexpr std::uint32_t fids_and_types = 3;
  RawMdtBody body = mdt_body(who, fid, valid::id);
  body.size = hash;
  body.mode = fids_and_types;
  body.nlink = max_bulk_bytes;
  Request request = mdt_request(Opcode::readpage, portal::mdt_readpage, {raw(body), {}});
  request.bulk_portal = portal::directory_bulk;
  return request;
}

Request open_request(const Identity& who, const Fid& fid, std::uint64_t lock_handle) {
  constexpr std::uint32_t concurrent_read = 16, open_record = 6, read_by_fid = 0x800001;
  constexpr std::uint64_t name_bit = 1, open_intent = 1;
  RawLock lock = lock_on(fid, inode_lock, concurrent_read, lock_handle);
  lock.policy[0] = name_bit;
  RawRecord open = record(open_record, who, fid);
  open.second_fid = open.fid;
  open.flags = read_by_fid;
  std::vector<Bytes> buffers{raw(lock), raw(le64{open_intent}), raw(open), {}, {}, c_string("")};
  buffers.emplace_back(128);
  buffers.resize(11);
  // A repeat for want of room would leave the first open behind, so the largest layout and ACL fit.
  return {Service::mdt, Opcode::enqueue, family::lock, portal::mdt, buffers, 0, 256 << 10};
}

Request close_request(const Identity& who, const Fid& fid, std::uint64_t open_handle) {
  constexpr std::uint32_t close_record = 1;
  Bytes epoch(24);
  store(epoch, le64{open_handle});
  return mdt_request(Opcode::close, portal::mdt_readpage,
                     {epoch, raw(record(close_record, who, fid)), {}});
}

Request object_getattr_request(const Fid& object) {
  constexpr std::uint32_t server_lock = 0x800;
  RawObdo body = obdo(object);
  body.flags = server_lock;
  return {Service::ost, Opcode::ost_getattr, family::ost, portal::ost, {raw(body), {}}};
}

Request glimpse_request(Service service, const Fid& object, std::uint64_t lock_handle) {
  constexpr std::uint32_t protected_read = 4;
  constexpr std::uint64_t data_bit = 0x40;
  const bool to_mdt = service == Service::mdt;
  RawLock lock = lock_on(object, to_mdt ? inode_lock : extent_lock, protected_read, lock_handle);
  if (to_mdt) {
    lock.policy[0] = data_bit;
  } else {
    lock.policy[1] = UINT64_MAX;
    // A FID that stands for an object number of Lustre 1.x is locked under that number.
    if (object.sequence >> 32 == 1 && object.id != 0) {
      lock.resource[0] = (object.sequence & 0xffff) << 32 | (object.id & UINT32_MAX);
      lock.resource[1] = 0;
    }
  }
  return {service, Opcode::enqueue, family::lock, main_portal(service), {raw(lock)}};
}

Request cancel_request(Service service, std::uint64_t server_lock_handle) {
  RawLock lock{};
  lock.count = 1;
  lock.handle = server_lock_handle;
  return {service, Opcode::cancel, family::lock, portal::cancel, {raw(lock)}};
}

Request read_request(Service service, const Fid& object, const Range& range) {
  constexpr std::uint32_t read_with_server_lock = 0x201;
  assert(range.size > 0 &&
         range.size <= (service == Service::ost ? max_read_bytes : max_bulk_bytes));
  assert(range.offset % page_bytes == 0 && range.size % page_bytes == 0);
  const auto piece_mask = static_cast<std::uint16_t>(std::bit_ceil(pieces_in(range.size)) - 1);
  const RawReadObject what{RawFid::of(object), 0, piece_mask, 1};
  const RawReadRange where{range.offset, static_cast<std::uint32_t>(range.size),
                           read_with_server_lock};
  return {service,
          Opcode::read,
          family::ost,
          service == Service::mdt ? portal::mdt_io : portal::ost_io,
          {raw(obdo(object)), raw(what), raw(where), {}, {}},
          portal::read_bulk};
}

}  // namespace ulnet::lustre
