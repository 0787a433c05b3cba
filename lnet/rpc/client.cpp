// The public handles by which calls are made: Client and Session.
#include "lnet/rpc/caller.hpp"

namespace ulnet::rpc {

Result<std::unique_ptr<Client>> Client::create(Node& node, const ClientOptions& options) try {
  if (node.is_inherited()) return fail(Errc::shut_down, "a forked child needs a node of its own");
  if (options.worker >= node.worker_count()) {
    return fail(Errc::invalid_argument, "there is no worker {}: the node has {}", options.worker,
                node.worker_count());
  }
  if (auto valid = check_times("server_patience", options.server_patience, options.monitor);
      !valid) {
    return valid.error();
  }
  auto caller = std::make_unique<Caller>(node.worker(options.worker), options);
  std::unique_ptr<Client> client{new Client{*caller}};
  intrusive_ptr_add_ref(caller.release());
  return client;
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Client::~Client() {
  if (!caller_.is_usable()) return;
  caller_.close(Errc::cancelled);
  intrusive_ptr_release(&caller_);
}

Pending<Reply> Client::call(const Call& call) { return caller_.call(call); }

Result<void> Client::watch(const Nid& server, std::uint32_t portal) {
  if (!caller_.is_usable()) return Errc::shut_down;
  if (server.is_any() || !wire::is_service_portal(portal)) return Errc::invalid_argument;
  caller_.set_watched(server, portal, true);
  return {};
}

void Client::unwatch(const Nid& server, std::uint32_t portal) {
  if (caller_.is_usable()) caller_.set_watched(server, portal, false);
}

std::uint64_t Client::session(const Nid& server, std::uint32_t portal) const {
  return caller_.is_usable() ? caller_.session(server, portal) : 0;
}

std::uint64_t Session::id() const { return state_->id; }
ProcessId Session::client() const { return state_->client; }
bool Session::has_ended() const { return state_->has_ended() || !state_->caller->is_usable(); }

Pending<Reply> Session::call(const Call& call) const {
  auto& caller = static_cast<Caller&>(*state_->caller);
  if (caller.is_usable() && has_ended()) return detail::refused<Reply>(Errc::connection_lost);
  return caller.call(call, {.session = &state_});
}

std::string_view to_string(Presence presence) {
  constexpr std::string_view names[] = {"arrived", "gone", "restarted", "evicted"};
  return names[static_cast<std::size_t>(presence)];
}

}  // namespace ulnet::rpc
