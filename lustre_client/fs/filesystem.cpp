#include "lustre_client/fs/filesystem.hpp"

namespace ulnet::lustre {

Result<std::unique_ptr<Filesystem>> Filesystem::connect(Node& node, Address address,
                                                        Options options, const GivesUp& gives_up) {
  auto config = read_config(node, options, address, gives_up);
  if (!config) return config.error();
  return std::unique_ptr<Filesystem>{
      new Filesystem{node, std::move(address), std::move(options), std::move(*config)}};
}

Filesystem::Filesystem(Node& node, Address address, Options options, Config config)
    : node_(node),
      address_(std::move(address)),
      options_(std::move(options)),
      client_uuid_(random_uuid(node)),
      callbacks_(node.worker()),
      config_(std::move(config)),
      config_reader_([this] { follow_config(); }) {}

Filesystem::~Filesystem() {
  {
    const std::lock_guard lock{mutex_};
    is_closing_ = true;
  }
  config_changed_.notify_all();
  config_reader_.join();
  for (const auto& each : connections_) each.second->close();
  connections_.clear();
}

Result<std::shared_ptr<RegisteredMemory>> Filesystem::allocate(std::size_t size_bytes) {
  auto memory = node_.allocate(size_bytes);
  if (!memory) return memory.error();
  held_bytes_ += size_bytes;
  const auto release = [this, size_bytes](const RegisteredMemory* held) {
    delete held;
    held_bytes_ -= size_bytes;
  };
  return std::shared_ptr<RegisteredMemory>{new RegisteredMemory{std::move(*memory)}, release};
}

Answer Filesystem::ask(Request request, std::uint32_t target_index, const Caller& caller,
                       Duration patience, Bulk bulk) {
  const TargetKey key{request.service, target_index};
  std::unique_lock lock{mutex_};
  auto connection = connection_to(key);
  if (!connection) {
    const std::uint64_t reading = readings_wanted_ = readings_begun_ + 1;
    config_changed_.notify_all();
    // A target that is known but cannot be used stays so as a rule, and is not waited for.
    while (connection.code() == Errc::no_device && readings_ended_ < reading) {
      if (caller.gives_up && caller.gives_up()) return Error{interrupted, "interrupted"};
      config_changed_.wait_for(lock, give_up_interval);
      connection = connection_to(key);
    }
  }
  lock.unlock();
  if (!connection) return Error{Errc::io_error, connection.error().detail};
  return (*connection)->call(std::move(request), patience, std::move(bulk));
}

Answer Filesystem::ask_mdt(Request request, const Fid& fid, const Caller& caller, Bulk bulk) {
  const auto index = mdt_of(fid, caller);
  if (!index) return index.error();
  return ask(std::move(request), *index, caller, options_.patience, std::move(bulk));
}

Result<std::uint32_t> Filesystem::mdt_of(const Fid& fid, const Caller& caller) {
  constexpr std::uint64_t first_allocated_sequence = 0x200000400;
  if (fid.sequence < first_allocated_sequence) return 0U;
  {
    const std::lock_guard lock{mutex_};
    const auto known = sequences_.upper_bound(fid.sequence);
    if (known != sequences_.end() && known->second.start <= fid.sequence) return known->second.mdt;
  }
  // Also with a single MDT in the configuration, since another can be added at any time.
  const auto range = ask(locate_request(fid.sequence), 0, caller, options_.patience)
                         .decode(caller.gives_up, [&](const Message& reply) {
                           return decode_location(reply, fid.sequence);
                         });
  if (!range && range.error().from_handler) {
    return fail(Errc::io_error, "no MDT has {}: {}", to_string(fid), range.error().message());
  }
  if (!range) return range.error();
  const std::lock_guard lock{mutex_};
  sequences_[range->end] = *range;
  return range->mdt;
}

Result<Usage> Filesystem::usage(const Caller& caller) {
  auto total = ask(statfs_request(Service::mdt, true), 0, caller, options_.patience)
                   .decode(caller.gives_up, decode_usage);
  if (!total || total->is_sum) return total;

  std::unique_lock lock{mutex_};
  const Config config = config_;
  lock.unlock();
  *total = {};
  for (const Service service : {Service::mdt, Service::ost}) {
    for (const auto& [index, target] : service == Service::mdt ? config.mdts : config.osts) {
      if (!target.is_active) continue;
      auto part = ask(statfs_request(service, false), index, caller, options_.patience)
                      .decode(caller.gives_up, decode_usage);
      if (!part) return part;
      if (service == Service::mdt) {
        total->files += part->files;
        total->free_files += part->free_files;
      } else {
        total->bytes += part->bytes;
        total->free_bytes += part->free_bytes;
        total->available_bytes += part->available_bytes;
      }
    }
  }
  return total;
}

Result<std::vector<Nid>> Filesystem::nids_of(const TargetKey& key) const {
  const bool is_mdt = key.first == Service::mdt;
  const auto& targets = is_mdt ? config_.mdts : config_.osts;
  const auto target = targets.find(key.second);
  if (target == targets.end()) {
    return fail(Errc::no_device, "the MGS knows no {}-{}{:04x}", address_.filesystem,
                is_mdt ? "MDT" : "OST", key.second);
  }
  const std::string& uuid = target->second.uuid;
  if (!target->second.is_active) return fail(Errc::io_error, "{} is out of service", uuid);
  auto nids = reachable_nids(node_, target->second.nodes);
  if (!nids) return fail(Errc::io_error, "{}: {}", uuid, nids.error().message());
  return nids;
}

Result<Connection*> Filesystem::connection_to(const TargetKey& key) {
  const auto& targets = key.first == Service::mdt ? config_.mdts : config_.osts;
  const auto target = targets.find(key.second);
  const auto known = connections_.find(key);
  if (known != connections_.end() && target != targets.end() && target->second.is_active) {
    return known->second.get();
  }
  auto nids = nids_of(key);
  if (!nids) return nids.error();
  const auto want_reading = [this] {
    const std::lock_guard lock{mutex_};
    readings_wanted_ = readings_begun_ + 1;
    config_changed_.notify_all();
  };
  const Duration ping_interval = Duration{std::chrono::seconds{config_.timeout_seconds}} / 4;
  Connection::Target where{key.first,    target->second.uuid, std::move(*nids),
                           client_uuid_, ping_interval,       want_reading};
  if (key.first == Service::ost) {
    where.on_grant = [this](const Grant& grant) {
      const std::uint64_t pieces = std::max<std::uint64_t>(grant.read_bytes / max_bulk_bytes, 1);
      ost_read_bytes_ = std::min(ost_read_bytes(), pieces * max_bulk_bytes);
    };
  }
  return (connections_[key] = std::make_unique<Connection>(node_, options_, std::move(where)))
      .get();
}

void Filesystem::follow_config() {
  Options quiet = options_;
  quiet.log = Options{}.log;
  std::unique_lock lock{mutex_};
  while (true) {
    config_changed_.wait(lock, [&] { return is_closing_ || readings_wanted_ > readings_begun_; });
    if (is_closing_) return;
    ++readings_begun_;
    lock.unlock();
    auto config = read_config(node_, quiet, address_, [&] { return is_closing_.load(); });
    lock.lock();
    if (config) config_ = std::move(*config);
    for (const auto& [key, connection] : connections_) {
      if (auto nids = nids_of(key)) connection->set_nids(std::move(*nids));
    }
    readings_ended_ = readings_begun_;
    config_changed_.notify_all();
    // Spares the MGS while a target is away, when every client asks.
    config_changed_.wait_for(lock, 40 * options_.pause, [&] { return is_closing_.load(); });
  }
}

}  // namespace ulnet::lustre
