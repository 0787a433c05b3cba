// Clients, services and requests.
#include <ulnet/rpc.hpp>

#include <ulnet/support/errno_range.hpp>

#include "lnet/c/handles.hpp"

struct ulnet_client {
  ulnet::Node& node;
  std::unique_ptr<ulnet::rpc::Client> client;
};

struct ulnet_ticket {
  std::function<void()> cancel;
};

struct ulnet_service {
  std::unique_ptr<ulnet::rpc::Service> service;
};

namespace ulnet::rpc {

// C's handle is the pointer that a Request holds, so handing one out allocates nothing. This lends
// it to a Request for one call.
class RequestHandle {
 public:
  static ulnet_request* release(Request& request) {
    return reinterpret_cast<ulnet_request*>(std::exchange(request.exchange_, nullptr));
  }
  static Request adopt(ulnet_request* handle) {
    return Request{*reinterpret_cast<Exchange*>(handle)};
  }

  explicit RequestHandle(ulnet_request* handle) : request_(adopt(handle)) {}
  ~RequestHandle() { release(request_); }
  Request* operator->() { return &request_; }

 private:
  Request request_;
};

}  // namespace ulnet::rpc

using namespace ulnet;
using namespace ulnet::c;
using rpc::RequestHandle;

namespace {

thread_local bool failed_by_handler = false;

std::span<const Fragment> listed(const ulnet_bytes& bytes) {
  return as_fragments(bytes.fragments, bytes.count);
}

Required list_of(const char* name, const ulnet_bytes& bytes) {
  return {name, bytes.fragments, bytes.count};
}

int read_call(const ulnet_call* call, rpc::Call& out) {
  ulnet_call given;
  if (const int status = read_struct(call, given)) return status;
  if (const int status =
          check_flags(given.flags, ULNET_CALL_WAIT_FOR_SERVER | ULNET_CALL_CHECKSUM)) {
    return status;
  }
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
         .wait_for_server = (given.flags & ULNET_CALL_WAIT_FOR_SERVER) != 0,
         .checksum = (given.flags & ULNET_CALL_CHECKSUM) != 0};
  if (given.timeout_ns != 0) out.timeout = Duration{given.timeout_ns};
  return 0;
}

ulnet_reply take_result(const Result<rpc::Reply>& result) {
  failed_by_handler = result.error().from_handler;
  return result ? ulnet_reply{result->status, result->size_bytes} : ulnet_reply{};
}

int await_bulk(Pending<> transfer, ulnet_done_fn done, void* context) {
  transfer.then(
      [done, context](const Result<void>& result) { done(context, to_status(result.code())); });
  return 0;
}

}  // namespace

int ulnet_client_create(ulnet_node* node, unsigned worker, ulnet_client** client) {
  return guarded({{"node", node}, {"client", client}}, [&] {
    auto made = rpc::Client::create(*node->node, {.worker = worker});
    if (made) *client = new ulnet_client{*node->node, std::move(*made)};
    return status_of(made);
  });
}

void ulnet_client_destroy(ulnet_client* client) { delete client; }

int ulnet_client_call(ulnet_client* client, const ulnet_call* call, ulnet_reply* reply) {
  failed_by_handler = false;
  return guarded({{"client", client}, {"call", call}}, [&] {
    rpc::Call checked;
    if (const int status = read_call(call, checked)) return status;
    if (const int status = check_outside_callback(client->node)) return status;
    const auto result = client->client->call(checked).get();
    const ulnet_reply taken = take_result(result);
    if (reply != nullptr) *reply = taken;
    return status_of(result);
  });
}

int ulnet_client_start(ulnet_client* client, const ulnet_call* call, ulnet_reply_fn done,
                       void* context, ulnet_ticket** ticket) {
  return guarded({{"client", client}, {"call", call}, {"done", done}}, [&] {
    rpc::Call checked;
    if (const int status = read_call(call, checked)) return status;
    auto made = ticket == nullptr ? nullptr : std::make_unique<ulnet_ticket>();
    auto pending = client->client->call(checked);
    if (made) {
      // The call has started, so its callback must run even if it cannot be cancelled.
      guarded([&] {
        made->cancel = pending.canceller();
        return 0;
      });
      *ticket = made.release();
    }
    pending.then([done, context](const Result<rpc::Reply>& result) {
      const ulnet_reply reply = take_result(result);
      done(context, to_status(result.code()), &reply);
    });
    return 0;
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

int ulnet_service_create(ulnet_node* node, const ulnet_service_options* options,
                         ulnet_service** service) {
  return guarded({{"node", node}, {"options", options}, {"service", service}}, [&] {
    ulnet_service_options given;
    if (const int status = read_struct(options, given)) return status;
    if (const int status = check_flags(given.flags, 0)) return status;
    if (const int status = check_given({{"on_request", given.on_request}})) return status;
    rpc::ServiceOptions chosen{.portal = given.portal};
    if (given.max_request_bytes != 0) chosen.max_request_bytes = given.max_request_bytes;
    if (given.max_requests != 0) chosen.max_requests = given.max_requests;
    if (given.history_bytes != 0) chosen.history_bytes = given.history_bytes;

    auto self = std::make_unique<ulnet_service>();
    auto made = rpc::Service::create(
        *node->node, chosen,
        [on_request = given.on_request, context = given.context](rpc::Request request) {
          on_request(context, RequestHandle::release(request));
        });
    if (!made) return status_of(made);
    self->service = std::move(*made);
    *service = self.release();
    return 0;
  });
}

void ulnet_service_destroy(ulnet_service* service) { delete service; }

int ulnet_service_counter(ulnet_service* service, const char* name, uint64_t* value) {
  return guarded({{"service", service}, {"name", name}, {"value", value}},
                 [&] { return read_counter(service->service->counters(), name, value); });
}

uint32_t ulnet_request_opcode(ulnet_request* request) { return RequestHandle(request)->opcode(); }

iovec ulnet_request_body(ulnet_request* request) {
  const auto body = RequestHandle(request)->body();
  return {const_cast<std::byte*>(body.data()), body.size()};
}

ulnet_process ulnet_request_client(ulnet_request* request) {
  return to_c(RequestHandle(request)->client());
}

void ulnet_request_id(ulnet_request* request, uint64_t* client, uint64_t* call) {
  const rpc::RequestId id = RequestHandle(request)->id();
  *client = id.client;
  *call = id.call;
}

int ulnet_request_may_be_duplicate(ulnet_request* request) {
  return RequestHandle(request)->may_be_duplicate();
}

int ulnet_request_is_cancelled(ulnet_request* request) {
  return RequestHandle(request)->is_cancelled();
}

int64_t ulnet_request_deadline_ns(ulnet_request* request) {
  return Duration{RequestHandle(request)->deadline().time_since_epoch()}.count();
}

unsigned ulnet_request_worker(ulnet_request* request) { return RequestHandle(request)->worker(); }

uint64_t ulnet_request_bulk_source_bytes(ulnet_request* request) {
  return RequestHandle(request)->bulk_source_bytes();
}

uint64_t ulnet_request_bulk_sink_bytes(ulnet_request* request) {
  return RequestHandle(request)->bulk_sink_bytes();
}

int ulnet_request_read_bulk(ulnet_request* request, ulnet_bytes to, uint64_t offset,
                            ulnet_done_fn done, void* context) {
  return guarded({{"request", request}, list_of("to", to), {"done", done}}, [&] {
    return await_bulk(RequestHandle(request)->read_bulk(listed(to), offset), done, context);
  });
}

int ulnet_request_write_bulk(ulnet_request* request, ulnet_bytes from, uint64_t offset,
                             ulnet_done_fn done, void* context) {
  return guarded({{"request", request}, list_of("from", from), {"done", done}}, [&] {
    return await_bulk(RequestHandle(request)->write_bulk(listed(from), offset), done, context);
  });
}

int ulnet_request_reply(ulnet_request* request, ulnet_bytes body, int32_t status) {
  return guarded({{"request", request}}, [&] {
    rpc::Request ending = RequestHandle::adopt(request);
    if (const int refused = check_given({list_of("body", body)})) return refused;
    ending.reply(listed(body), status);
    return 0;
  });
}

int ulnet_request_fail(ulnet_request* request, int status) {
  return guarded({{"request", request}}, [&] {
    const bool is_errno = status < 0 && status >= -largest_errno;
    RequestHandle::adopt(request).fail(is_errno ? Errc{-status} : Errc::io_error);
    return is_errno ? 0 : report(Errc::invalid_argument, "the status is not a negated errno");
  });
}
