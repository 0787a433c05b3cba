// A service's life.
#include <ulnet/support/format.hpp>

#include "lnet/rpc/dispatcher.hpp"

namespace ulnet::rpc {
namespace {

Result<void> check_options(const ServiceOptions& options) {
  constexpr std::size_t most_requests = 1 << 19;
  constexpr unsigned most_threads = 1024;
  if (!wire::is_service_portal(options.portal)) {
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
  if (options.threads > most_threads) {
    return fail(Errc::invalid_argument, "threads is at most {}, not {}", most_threads,
                options.threads);
  }
  if (options.threads != 0 && options.executor) {
    return fail(Errc::invalid_argument, "a service takes either threads or an executor");
  }
  return check_times("client_patience", options.client_patience, options.monitor);
}

}  // namespace

// Has a service's portal, and a dispatcher on each worker.
class Server {
 public:
  Server(Node& node, std::uint32_t portal)
      : node_(node), node_state_(NodeState::of(node)), portal_(portal) {}

  ~Server() {
    if (node_state_->is_usable()) {
      close();
    } else if (state_ && state_->queue) {
      state_->queue->close();
    }
  }

  Result<void> open(const ServiceOptions& options, Service::Handler handler) {
    reserved_ = static_cast<bool>(node_.reserve_portal(portal_));
    if (!reserved_) return fail(Errc::exists, "portal {} has a service already", portal_);
    state_.reset(
        new ServiceState{{.portal = portal_,
                          .max_request_bytes = options.max_request_bytes,
                          .max_requests = options.max_requests,
                          .monitor = options.monitor},
                         static_cast<bool>(options.on_client),
                         {options.history_bytes, node_.worker_count(), node_.draw_secret()}});
    state_->caller = new Caller{node_.worker(0), {.monitor = options.monitor}};
    state_->sessions = new SessionTable{*state_->caller, options};
    if (options.threads == 0 && !options.executor) {
      state_->handler = std::move(handler);
    } else {
      state_->queue = std::make_shared<HandlerQueue>(std::move(handler), options.executor);
      if (auto started = state_->queue->start_threads(options.threads); !started) return started;
    }
    dispatchers_.reserve(node_.worker_count());
    for (unsigned i = 0; i < node_.worker_count(); ++i) {
      dispatchers_.emplace_back(new Dispatcher{node_.worker(i), state_});
      if (auto opened = dispatchers_.back()->open(); !opened) return opened;
    }
    node_state_->list_service(portal_, [this] { return counters(); });
    return {};
  }

  Pending<> drain(Duration timeout) const {
    if (!node_state_->is_usable()) return detail::refused(Errc::shut_down);
    return Drain::start(dispatchers_, timeout);
  }

  Counters counters() const {
    Counters counters{{"sessions", is_inherited() ? 0 : state_->sessions->followed_count()}};
    for (const auto& dispatcher : dispatchers_) dispatcher->add_counters(counters);
    return counters;
  }

  bool is_inherited() const { return node_state_->is_in_forked_child(); }

 private:
  // Calls to clients end before the handlers are waited for, since a handler may wait for one.
  void close() {
    if (!reserved_) return;
    node_state_->list_service(portal_, nullptr);
    bool is_outside_handler = true;
    for (const auto& dispatcher : dispatchers_) is_outside_handler &= dispatcher->close();
    if (state_) {
      if (state_->sessions) state_->sessions->close();
      if (state_->caller) state_->caller->close(Errc::connection_lost);
      if (state_->queue) state_->queue->close();
      // What the handler captured goes now, and on this thread.
      if (is_outside_handler) state_->handler = nullptr;
    }
    node_.release_portal(portal_);
  }

  Node& node_;
  const std::shared_ptr<NodeState> node_state_;
  const std::uint32_t portal_;
  bool reserved_ = false;
  std::shared_ptr<ServiceState> state_;
  Drain::Dispatchers dispatchers_;
};

Result<std::unique_ptr<Service>> Service::create(Node& node, const ServiceOptions& options,
                                                 Handler handler) try {
  if (node.is_inherited()) return fail(Errc::shut_down, "a forked child needs a node of its own");
  if (auto valid = check_options(options); !valid) return valid.error();
  if (!handler) return fail(Errc::invalid_argument, "a service needs a handler");
  auto server = std::make_unique<Server>(node, options.portal);
  if (auto opened = server->open(options, std::move(handler)); !opened) return opened.error();
  return std::unique_ptr<Service>{new Service{std::move(server)}};
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Service::Service(std::unique_ptr<Server> server) : server_(std::move(server)) {}

Service::~Service() {
  // The threads that it would wait for are the parent's.
  if (server_->is_inherited()) (void)server_.release();  // NOLINT(bugprone-unused-return-value)
}

Pending<> Service::drain(Duration timeout) { return server_->drain(timeout); }
Counters Service::counters() const { return server_->counters(); }

}  // namespace ulnet::rpc
