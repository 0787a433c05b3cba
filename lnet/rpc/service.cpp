// A service's life.
#include <ulnet/support/format.hpp>

#include "lnet/rpc/lane.hpp"

namespace ulnet::rpc {

// Has a service's portal, and a lane on each worker.
class Server {
 public:
  Server(Node& node, std::uint32_t portal) : node_(node), portal_(portal) {}

  ~Server() {
    for (Lane* lane : lanes_) lane->close();
    if (state_) state_->handler = nullptr;  // What it captured goes now, and on this thread.
    if (reserved_) node_.release_portal(portal_);
  }

  Result<void> open(const ServiceOptions& options, Service::Handler handler) {
    reserved_ = static_cast<bool>(node_.reserve_portal(portal_));
    if (!reserved_) return fail(Errc::exists, "portal {} has a service already", portal_);
    state_.reset(
        new ServiceState{options,
                         std::move(handler),
                         {options.history_bytes, node_.worker_count(), node_.draw_secret()}});
    lanes_.reserve(node_.worker_count());
    for (unsigned i = 0; i < node_.worker_count(); ++i) {
      intrusive_ptr_add_ref(lanes_.emplace_back(new Lane{node_.worker(i), state_}));
      if (auto opened = lanes_.back()->open(); !opened) return opened;
    }
    return {};
  }

  Counters counters() const {
    Counters counters;
    for (const Lane* lane : lanes_) lane->add_counters(counters);
    return counters;
  }

 private:
  Node& node_;
  const std::uint32_t portal_;
  bool reserved_ = false;
  std::shared_ptr<ServiceState> state_;
  std::vector<Lane*> lanes_;  // Each has a reference, which close() ends.
};

Result<std::unique_ptr<Service>> Service::create(Node& node, const ServiceOptions& options,
                                                 Handler handler) try {
  constexpr std::size_t most_requests = 1 << 19;
  if (options.portal == 0 || options.portal >= client_portal) {
    return fail(Errc::invalid_argument, "a service's portal is from 1 to {}, not {}",
                client_portal - 1, options.portal);
  }
  if (options.max_request_bytes > max_body_bytes) {
    return fail(Errc::invalid_argument, "max_request_bytes is at most {}, not {}", max_body_bytes,
                options.max_request_bytes);
  }
  if (options.max_requests == 0 || options.max_requests > most_requests) {
    return fail(Errc::invalid_argument, "max_requests is from 1 to {}, not {}", most_requests,
                options.max_requests);
  }
  if (!handler) return fail(Errc::invalid_argument, "a service needs a handler");
  auto server = std::make_unique<Server>(node, options.portal);
  if (auto opened = server->open(options, std::move(handler)); !opened) return opened.error();
  return std::unique_ptr<Service>{new Service{std::move(server)}};
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Service::Service(std::unique_ptr<Server> server) : server_(std::move(server)) {}
Service::~Service() = default;
Counters Service::counters() const { return server_->counters(); }

}  // namespace ulnet::rpc
