// Making calls: by a client, and by a service to a session's client.
#include "lnet/c/rpc_boundary.hpp"

struct ulnet_ticket {
  std::shared_ptr<ulnet_node> node;
  std::function<void()> cancel;
};

using namespace ulnet;
using namespace ulnet::c;

namespace {

static_assert(ULNET_EVICTED == static_cast<int>(rpc::Presence::evicted) &&
              ULNET_NO_SERVICE == -static_cast<int>(Errc::no_service));

thread_local bool failed_by_handler = false;

ulnet_reply take_result(const Result<rpc::Reply>& result) {
  failed_by_handler = result.error().from_handler;
  return result ? ulnet_reply{result->status, result->size_bytes} : ulnet_reply{};
}

// `Calling` is a Client or a Session.
template <class Calling>
int call_and_wait(Node& node, Calling& calling, const ulnet_call* call, ulnet_reply* reply) {
  rpc::Call checked;
  if (const int status = read_call(call, checked)) return status;
  if (const int status = check_outside_callback(node)) return status;
  const auto result = calling.call(checked).get();
  const ulnet_reply taken = take_result(result);
  if (reply != nullptr) *reply = taken;
  return status_of(result);
}

template <class Calling>
int start_call(const std::shared_ptr<ulnet_node>& node, Calling& calling, const ulnet_call* call,
               ulnet_reply_fn done, void* context, ulnet_ticket** ticket) {
  rpc::Call checked;
  if (const int status = read_call(call, checked)) return status;
  auto made = ticket == nullptr ? nullptr : std::make_unique<ulnet_ticket>();
  auto pending = calling.call(checked);
  if (made) {
    made->node = node;
    // The call has started, so its callback must run even if it cannot be cancelled.
    guarded([&] {
      made->cancel = pending.canceller();
      return 0;
    });
    *ticket = made.release();
  }
  call_back(std::move(pending), done, context);
  return 0;
}

template <class Body>
int with_server(ulnet_client* client, const ulnet_nid* server, Body body) {
  return guarded({{"client", client}, {"server", server}}, [&] {
    const auto nid = from_c(*server);
    return nid ? body(*client->client, *nid) : status_of(nid);
  });
}

}  // namespace

int ulnet::c::read_call(const ulnet_call* call, rpc::Call& out) {
  ulnet_call given;
  if (const int status = read_struct(call, given)) return status;
  if (const int status = check_flags(given.flags, 2 * ULNET_CALL_LOW_PRIORITY - 1)) {
    return status;
  }
  const bool is_high = (given.flags & ULNET_CALL_HIGH_PRIORITY) != 0;
  const bool is_low = (given.flags & ULNET_CALL_LOW_PRIORITY) != 0;
  if (is_high && is_low) return report(Errc::invalid_argument, "a call has only one priority");
  if (const int status = check_given(
          {list_of("request", given.request), list_of("reply", given.reply),
           list_of("bulk_source", given.bulk_source), list_of("bulk_sink", given.bulk_sink)})) {
    return status;
  }
  const auto server = from_c(given.server);
  if (!server) return status_of(server);
  out = {.server = *server,
         .portal = given.portal,
         .opcode = given.opcode,
         .request = listed(given.request),
         .reply = listed(given.reply),
         .bulk_source = listed(given.bulk_source),
         .bulk_sink = listed(given.bulk_sink),
         .timeout = Duration{given.timeout_ns},
         .wait_for_server = (given.flags & ULNET_CALL_WAIT_FOR_SERVER) != 0,
         .checksum = (given.flags & ULNET_CALL_CHECKSUM) != 0,
         .priority = is_high  ? rpc::Priority::high
                     : is_low ? rpc::Priority::low
                              : rpc::Priority::normal,
         .trace_id = given.trace_id};
  return 0;
}

void ulnet::c::call_back(Pending<rpc::Reply> pending, ulnet_reply_fn done, void* context) {
  pending.then([done, context](const Result<rpc::Reply>& result) {
    const ulnet_reply reply = take_result(result);
    done(context, to_status(result.code()), &reply);
  });
}

int ulnet_client_create(ulnet_node* node, unsigned worker, ulnet_client** client) {
  ulnet_client_options options{};
  options.struct_size = sizeof options;
  options.worker = worker;
  return ulnet_client_create_with(node, &options, client);
}

int ulnet_client_create_with(ulnet_node* node, const ulnet_client_options* options,
                             ulnet_client** client) {
  return guarded({{"node", node}, {"options", options}, {"client", client}}, [&] {
    ulnet_client_options given;
    if (const int status = read_struct(options, given)) return status;
    if (const int status = check_flags(given.flags, ULNET_RPC_NO_HISTOGRAMS)) return status;
    rpc::ClientOptions chosen{
        .worker = given.worker,
        .monitor = monitor_options(given.flags, given.slow_call_ns, given.trace, given.context)};
    if (given.server_patience_ns != 0) chosen.server_patience = Duration{given.server_patience_ns};
    if (given.on_server != nullptr) {
      chosen.on_server = [tell = given.on_server,
                          context = given.context](const rpc::ServerEvent& event) {
        const ulnet_nid server = to_c(event.server);
        tell(context, &server, event.portal, static_cast<int>(event.presence));
      };
    }
    auto made = rpc::Client::create(*node->node, chosen);
    if (made) *client = new ulnet_client{node->shared_from_this(), std::move(*made)};
    return status_of(made);
  });
}

void ulnet_client_destroy(ulnet_client* client) { delete client; }

int ulnet_client_watch(ulnet_client* client, const ulnet_nid* server, uint32_t portal) {
  return with_server(client, server, [&](rpc::Client& self, const Nid& nid) {
    return status_of(self.watch(nid, portal));
  });
}

int ulnet_client_unwatch(ulnet_client* client, const ulnet_nid* server, uint32_t portal) {
  return with_server(client, server, [&](rpc::Client& self, const Nid& nid) {
    self.unwatch(nid, portal);
    return 0;
  });
}

int ulnet_client_session(ulnet_client* client, const ulnet_nid* server, uint32_t portal,
                         uint64_t* number) {
  if (number == nullptr) return report_null("number");
  return with_server(client, server, [&](const rpc::Client& self, const Nid& nid) {
    *number = self.session(nid, portal);
    return 0;
  });
}

int ulnet_client_call(ulnet_client* client, const ulnet_call* call, ulnet_reply* reply) {
  failed_by_handler = false;
  return guarded({{"client", client}, {"call", call}},
                 [&] { return call_and_wait(*client->node->node, *client->client, call, reply); });
}

int ulnet_client_start(ulnet_client* client, const ulnet_call* call, ulnet_reply_fn done,
                       void* context, ulnet_ticket** ticket) {
  return guarded({{"client", client}, {"call", call}, {"done", done}}, [&] {
    return start_call(client->node, *client->client, call, done, context, ticket);
  });
}

int ulnet_call_failed_by_handler() { return failed_by_handler; }

int ulnet_ticket_cancel(ulnet_ticket* ticket) {
  return guarded({{"ticket", ticket}}, [&] {
    if (!ticket->cancel) return report(Errc::no_memory);
    ticket->cancel();
    return 0;
  });
}

void ulnet_ticket_destroy(ulnet_ticket* ticket) { delete ticket; }

int ulnet_session_copy(ulnet_session* session, ulnet_session** copy) {
  return guarded({{"session", session}, {"copy", copy}}, [&] {
    *copy = new ulnet_session{*session};
    return 0;
  });
}

void ulnet_session_destroy(ulnet_session* session) { delete session; }
uint64_t ulnet_session_id(ulnet_session* session) { return session->session.id(); }
ulnet_process ulnet_session_client(ulnet_session* session) {
  return to_c(session->session.client());
}
int ulnet_session_has_ended(ulnet_session* session) { return session->session.has_ended(); }

int ulnet_session_call(ulnet_session* session, const ulnet_call* call, ulnet_reply* reply) {
  failed_by_handler = false;
  return guarded({{"session", session}, {"call", call}}, [&] {
    return call_and_wait(*session->node->node, session->session, call, reply);
  });
}

int ulnet_session_start(ulnet_session* session, const ulnet_call* call, ulnet_reply_fn done,
                        void* context, ulnet_ticket** ticket) {
  return guarded({{"session", session}, {"call", call}, {"done", done}}, [&] {
    return start_call(session->node, session->session, call, done, context, ticket);
  });
}
