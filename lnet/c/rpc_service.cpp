// Services and their requests.
#include <cstdio>

#include <ulnet/support/errno_range.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnet/c/rpc_boundary.hpp"

struct ulnet_service {
  std::shared_ptr<ulnet_node> node;
  std::unique_ptr<ulnet::rpc::Service> service;
};

using namespace ulnet;
using namespace ulnet::c;

namespace {

int report_stale() {
  return report(Errc::invalid_argument, "the request has been answered already");
}

// For a call that cannot fail.
rpc::Request& held(ulnet_request* handle, const char* call = __builtin_FUNCTION()) {
  if (rpc::Request* request = RequestHandles::find(handle)) [[likely]] {
    return *request;
  }
  std::fprintf(stderr, "ulnet: %s() on a request that is null or has been answered\n", call);
  std::abort();
}

template <class Body>
int with_request(ulnet_request* handle, std::initializer_list<Required> pointers, Body body) {
  if (handle == nullptr) return report_null("request");
  return guarded(pointers, [&] {
    rpc::Request* request = RequestHandles::find(handle);
    if (request == nullptr) return report_stale();
    return body(*request);
  });
}

rpc::Executor executor_of(const ulnet_service_options& given) {
  using Task = std::function<void()>;
  return [executor = given.executor, context = given.context](Task task) {
    const auto run = [](void* kept) { (*std::unique_ptr<Task>{static_cast<Task*>(kept)})(); };
    executor(context, run, with_reserve([&] { return new Task{std::move(task)}; }));
  };
}

rpc::ServiceOptions from_c(const ulnet_service_options& given, ulnet_node* node) {
  rpc::ServiceOptions chosen{
      .portal = given.portal,
      .threads = static_cast<unsigned>(std::min<std::size_t>(given.threads, UINT32_MAX)),
      .monitor = monitor_options(given.flags, given.slow_call_ns, given.trace, given.context)};
  if (given.max_request_bytes != 0) chosen.max_request_bytes = given.max_request_bytes;
  if (given.max_requests != 0) chosen.max_requests = given.max_requests;
  if (given.history_bytes != 0) chosen.history_bytes = given.history_bytes;
  if (given.client_patience_ns != 0) chosen.client_patience = Duration{given.client_patience_ns};
  if (given.executor != nullptr) chosen.executor = executor_of(given);
  if (given.on_client == nullptr) return chosen;
  chosen.on_client = [node, tell = given.on_client, context = given.context](
                         const rpc::Session& session, rpc::Presence presence) {
    ulnet_session lent{node->shared_from_this(), session};
    tell(context, &lent, static_cast<int>(presence));
  };
  return chosen;
}

}  // namespace

int ulnet_service_create(ulnet_node* node, const ulnet_service_options* options,
                         ulnet_service** service) {
  return guarded({{"node", node}, {"options", options}, {"service", service}}, [&] {
    ulnet_service_options given;
    if (const int status = read_struct(options, given)) return status;
    if (const int status = check_flags(given.flags, ULNET_RPC_NO_HISTOGRAMS)) return status;
    if (const int status = check_given({{"on_request", given.on_request}})) return status;
    auto self = std::make_unique<ulnet_service>();
    self->node = node->shared_from_this();
    auto made = rpc::Service::create(
        *node->node, from_c(given, node),
        [node, on_request = given.on_request, context = given.context](rpc::Request request) {
          ulnet_request* handle = node->requests.add(std::move(request), node->shared_from_this());
          if (handle != nullptr) on_request(context, handle);
        });
    if (!made) return status_of(made);
    self->service = std::move(*made);
    *service = self.release();
    return 0;
  });
}

void ulnet_service_destroy(ulnet_service* service) { delete service; }

int ulnet_service_drain(ulnet_service* service, int64_t timeout_ns, ulnet_done_fn done,
                        void* context) {
  return guarded({{"service", service}}, [&] {
    if (done != nullptr) {
      call_back(service->service->drain(Duration{timeout_ns}), done, context);
      return 0;
    }
    if (const int status = check_outside_callback(*service->node->node)) return status;
    return status_of(service->service->drain(Duration{timeout_ns}).get());
  });
}

int ulnet_service_counter(ulnet_service* service, const char* name, uint64_t* value) {
  return guarded({{"service", service}, {"name", name}, {"value", value}},
                 [&] { return read_counter(service->service->counters(), name, value); });
}

uint32_t ulnet_request_opcode(ulnet_request* request) { return held(request).opcode(); }

iovec ulnet_request_body(ulnet_request* request) {
  const auto body = held(request).body();
  return {const_cast<std::byte*>(body.data()), body.size()};
}

ulnet_process ulnet_request_client(ulnet_request* request) { return to_c(held(request).client()); }

void ulnet_request_id(ulnet_request* request, uint64_t* client, uint64_t* call) {
  const rpc::RequestId id = held(request).id();
  *client = id.client;
  *call = id.call;
}

int ulnet_request_may_be_duplicate(ulnet_request* request) {
  return held(request).may_be_duplicate();
}

int ulnet_request_is_cancelled(ulnet_request* request) { return held(request).is_cancelled(); }

int64_t ulnet_request_deadline_ns(ulnet_request* request) {
  return Duration{held(request).deadline().time_since_epoch()}.count();
}

unsigned ulnet_request_worker(ulnet_request* request) { return held(request).worker(); }

uint64_t ulnet_request_bulk_source_bytes(ulnet_request* request) {
  return held(request).bulk_source_bytes();
}

uint64_t ulnet_request_bulk_sink_bytes(ulnet_request* request) {
  return held(request).bulk_sink_bytes();
}

uint32_t ulnet_request_priority(ulnet_request* request) {
  return static_cast<uint32_t>(held(request).priority());
}

uint64_t ulnet_request_trace_id(ulnet_request* request) { return held(request).trace_id(); }

int ulnet_request_on_cancel(ulnet_request* request, void (*cancelled)(void*, ulnet_request*),
                            void* context) {
  return with_request(request, {{"cancelled", cancelled}}, [&](rpc::Request& self) {
    self.on_cancel([cancelled, context, request] { cancelled(context, request); });
    return 0;
  });
}

int ulnet_request_session(ulnet_request* request, ulnet_session** session) {
  return with_request(request, {{"session", session}}, [&](rpc::Request& self) {
    *session = new ulnet_session{RequestHandles::node_of(request), self.session()};
    return 0;
  });
}

int ulnet_request_read_bulk(ulnet_request* request, ulnet_bytes to, uint64_t offset,
                            ulnet_done_fn done, void* context) {
  return with_request(request, {list_of("to", to), {"done", done}}, [&](rpc::Request& self) {
    call_back(self.read_bulk(listed(to), offset), done, context);
    return 0;
  });
}

int ulnet_request_write_bulk(ulnet_request* request, ulnet_bytes from, uint64_t offset,
                             ulnet_done_fn done, void* context) {
  return with_request(request, {list_of("from", from), {"done", done}}, [&](rpc::Request& self) {
    call_back(self.write_bulk(listed(from), offset), done, context);
    return 0;
  });
}

int ulnet_request_forward(ulnet_request* request, ulnet_client* client, const ulnet_call* next,
                          ulnet_bytes buffer, uint64_t offset, ulnet_done_fn received,
                          ulnet_reply_fn replied, void* context) {
  return with_request(request,
                      {{"client", client},
                       {"next", next},
                       list_of("buffer", buffer),
                       {"received", received},
                       {"replied", replied}},
                      [&](rpc::Request& self) {
                        rpc::Call checked;
                        if (const int status = read_call(next, checked)) return status;
                        rpc::Forwarding both =
                            self.forward(*client->client, checked, listed(buffer), offset);
                        call_back(std::move(both.received), received, context);
                        call_back(std::move(both.replied), replied, context);
                        return 0;
                      });
}

int ulnet_request_reply(ulnet_request* request, ulnet_bytes body, int32_t status) {
  return guarded({{"request", request}}, [&] {
    auto ending = RequestHandles::take(request);
    if (!ending) return report_stale();
    if (const int refused = check_given({list_of("body", body)})) return refused;
    ending->request.reply(listed(body), status);
    return 0;
  });
}

int ulnet_request_fail(ulnet_request* request, int status) {
  return guarded({{"request", request}}, [&] {
    auto ending = RequestHandles::take(request);
    if (!ending) return report_stale();
    const bool is_errno = status < 0 && status >= -largest_errno;
    ending->request.fail(is_errno ? Errc{-status} : Errc::io_error);
    return is_errno ? 0 : report(Errc::invalid_argument, "the status is not a negated errno");
  });
}
