// A filesystem's targets, and the connection to each.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "lustre_client/fs/mgs.hpp"
#include "lustre_client/fs/permission.hpp"
#include "lustre_client/rpc/callbacks.hpp"
#include "lustre_client/rpc/connection.hpp"

namespace ulnet::lustre {

// Any number of threads may use a filesystem, but not the node's own. It must outlive its files and
// answers, and the node must outlive it.
class Filesystem {
 public:
  // Reads the configuration. Each target is connected when it is first needed.
  static Result<std::unique_ptr<Filesystem>> connect(Node& node, Address address, Options options,
                                                     const GivesUp& gives_up);
  // Disconnects.
  ~Filesystem();

  Node& node() const { return node_; }
  const Options& options() const { return options_; }

  // Memory for a file's data, which counts in held_bytes() while it lasts.
  Result<std::shared_ptr<RegisteredMemory>> allocate(std::size_t size_bytes);
  std::uint64_t held_bytes() const { return held_bytes_; }
  // The largest read that every OST connected so far allows.
  std::uint64_t ost_read_bytes() const { return ost_read_bytes_; }

  Answer ask(Request request, std::uint32_t target_index, const Caller& caller, Duration patience,
             Bulk bulk = {});
  // Asks the MDT that has this file.
  Answer ask_mdt(Request request, const Fid& fid, const Caller& caller, Bulk bulk = {});
  Result<std::uint32_t> mdt_of(const Fid& fid, const Caller& caller);
  Result<Usage> usage(const Caller& caller);

 private:
  using TargetKey = std::pair<Service, std::uint32_t>;

  Filesystem(Node& node, Address address, Options options, Config config);

  // These two need the mutex.
  Result<std::vector<Nid>> nids_of(const TargetKey& key) const;
  Result<Connection*> connection_to(const TargetKey& key);
  void follow_config();

  Node& node_;
  const Address address_;
  const Options options_;
  const std::string client_uuid_;
  Callbacks callbacks_;
  std::atomic<std::uint64_t> held_bytes_ = 0, ost_read_bytes_ = max_read_bytes;

  std::mutex mutex_;
  Config config_;
  std::map<TargetKey, std::unique_ptr<Connection>> connections_;
  std::map<std::uint64_t, SequenceRange> sequences_;  // By their ends.

  // The configuration is read again when it lacks a target, or a target is not where it says.
  std::condition_variable config_changed_;
  std::uint64_t readings_wanted_ = 0, readings_begun_ = 0, readings_ended_ = 0;
  std::atomic<bool> is_closing_ = false;
  std::thread config_reader_;
};

}  // namespace ulnet::lustre
