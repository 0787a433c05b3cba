// Buffers, operations and their events, and driving a worker.
#include <climits>

#include "lnet/c/handles.hpp"

namespace ulnet::c {

static_assert(ULNET_EVENT_GET == static_cast<int>(EventType::get) &&
              ULNET_EVENT_UNLINK == static_cast<int>(EventType::unlink));

EventCallbacks::Callback* EventCallbacks::find(ulnet_event_fn function) const {
  Callback* callback = latest_.load(std::memory_order_acquire);
  while (callback != nullptr && callback->function != function) callback = callback->earlier;
  return callback;
}

EventHandler* EventCallbacks::handler_for(ulnet_event_fn function) {
  if (Callback* known = find(function)) return known;
  const std::lock_guard lock{adding_};
  if (Callback* known = find(function)) return known;
  Callback& added = callbacks_.emplace_front(function, latest_.load());
  latest_.store(&added, std::memory_order_release);
  return &added;
}

void EventCallbacks::Callback::on_event(const Event& event) {
  const ulnet_event copy{.type = static_cast<std::uint32_t>(event.type),
                         .released = event.released,
                         .status = to_status(event.status),
                         .portal = event.portal,
                         .requested_bytes = event.requested_bytes,
                         .size_bytes = event.size_bytes,
                         .offset = event.offset,
                         .match_bits = event.match_bits,
                         .header_data = event.header_data,
                         .target = to_c(event.target),
                         .source = to_c(event.source),
                         .initiator = to_c(event.initiator)};
  function(to_context(event.user_data), &copy);
}

}  // namespace ulnet::c

using namespace ulnet;
using namespace ulnet::c;

namespace {

// Fills what PUT and GET have in common, and leaves the rest to `submit`.
template <class Request, class Submit>
int post_operation(ulnet_worker* worker, const ulnet_operation* operation,
                   std::uint32_t known_flags, bool has_event, Submit submit) {
  return guarded({{"worker", worker}, {"operation", operation}}, [&] {
    ulnet_operation given;
    if (const int status = read_struct(operation, given)) return status;
    if (const int status = check_flags(
            given.flags, known_flags | ULNET_OPERATION_AT_MOST_ONCE | ULNET_OPERATION_URGENT)) {
      return status;
    }
    if (const int status = check_given({{"fragments", given.fragments, given.fragment_count}})) {
      return status;
    }
    if (has_event && given.on_event == nullptr) return report_null("on_event");
    const auto target = from_c(given.target);
    if (!target) return status_of(target);
    const auto source = from_c(given.source);
    if (!source) return status_of(source);
    Request request{
        .target = *target,
        .portal = given.portal,
        .match_bits = given.match_bits,
        .fragments = as_fragments(given.fragments, given.fragment_count),
        .offset = given.offset,
        .at_most_once = (given.flags & ULNET_OPERATION_AT_MOST_ONCE) != 0,
        .source = *source,
        .timeout = Duration{given.timeout_ns},
        .handler = has_event ? worker->node->callbacks.handler_for(given.on_event) : nullptr,
        .user_data = to_user_data(given.context),
        .urgent = (given.flags & ULNET_OPERATION_URGENT) != 0};
    return submit(request, given);
  });
}

template <class Body>
int drive(ulnet_worker* worker, Body body) {
  return guarded({{"worker", worker}}, [&]() -> int {
    if (worker->node->own_threads) {
      return report(
          Errc::invalid_argument,
          "the node was made without ULNET_NODE_NO_THREADS, so it drives its workers itself");
    }
    if (const int status = check_outside_callback(*worker->node->node)) return status;
    return body();
  });
}

}  // namespace

int ulnet_put(ulnet_worker* worker, const ulnet_operation* operation, uint64_t* id) {
  return post_operation<PutRequest>(
      worker, operation, ULNET_OPERATION_ACK | ULNET_OPERATION_ALLOW_REPEATS, true,
      [&](PutRequest& request, const ulnet_operation& given) {
        request.header_data = given.header_data;
        request.ack = (given.flags & ULNET_OPERATION_ACK) != 0;
        request.allow_repeats = (given.flags & ULNET_OPERATION_ALLOW_REPEATS) != 0;
        return status_of(worker->worker->put(request), id);
      });
}

int ulnet_get(ulnet_worker* worker, const ulnet_operation* operation, uint64_t* id) {
  return post_operation<GetRequest>(worker, operation, ULNET_OPERATION_EXACT_SIZE, true,
                                    [&](GetRequest& request, const ulnet_operation& given) {
                                      request.exact_size =
                                          (given.flags & ULNET_OPERATION_EXACT_SIZE) != 0;
                                      return status_of(worker->worker->get(request), id);
                                    });
}

int ulnet_inject(ulnet_worker* worker, const ulnet_operation* operation) {
  return post_operation<PutRequest>(worker, operation, ULNET_OPERATION_ALLOW_REPEATS, false,
                                    [&](PutRequest& request, const ulnet_operation& given) {
                                      request.header_data = given.header_data;
                                      request.allow_repeats =
                                          (given.flags & ULNET_OPERATION_ALLOW_REPEATS) != 0;
                                      const Errc error = worker->worker->inject(request);
                                      return error == Errc::ok ? 0 : report(error);
                                    });
}

int ulnet_attach(ulnet_worker* worker, const ulnet_buffer* buffer, uint64_t* id) {
  return guarded({{"worker", worker}, {"buffer", buffer}}, [&] {
    ulnet_buffer given;
    if (const int status = read_struct(buffer, given)) return status;
    if (const int status = check_flags(given.flags, 2 * ULNET_BUFFER_INSERT_FIRST - 1)) {
      return status;
    }
    if (const int status = check_given(
            {{"fragments", given.fragments, given.fragment_count}, {"on_event", given.on_event}})) {
      return status;
    }
    if (given.threshold > INT_MAX) {
      return report(Errc::invalid_argument, "a threshold must be below 2^31; 0 is no limit");
    }
    const auto from = from_c(given.from);
    if (!from) return status_of(from);
    const auto has = [&](std::uint32_t flag) { return (given.flags & flag) != 0; };
    const MatchEntry entry{.portal = given.portal,
                           .from = *from,
                           .match_bits = given.match_bits,
                           .ignore_bits = given.ignore_bits,
                           .insert_first = has(ULNET_BUFFER_INSERT_FIRST)};
    const MemoryDescriptor descriptor{
        .fragments = as_fragments(given.fragments, given.fragment_count),
        .accept_put = has(ULNET_BUFFER_PUT),
        .accept_get = has(ULNET_BUFFER_GET),
        .remote_offset = has(ULNET_BUFFER_REMOTE_OFFSET),
        .truncate = has(ULNET_BUFFER_TRUNCATE),
        .never_ack = has(ULNET_BUFFER_NEVER_ACK),
        .max_size_bytes = given.max_size_bytes,
        .threshold = given.threshold == 0 ? unlimited : static_cast<int>(given.threshold),
        .retain = has(ULNET_BUFFER_RETAIN),
        .handler = worker->node->callbacks.handler_for(given.on_event),
        .user_data = to_user_data(given.context)};
    return status_of(worker->worker->attach(entry, descriptor), id);
  });
}

int ulnet_unlink(ulnet_worker* worker, uint64_t buffer_id) {
  return guarded({{"worker", worker}},
                 [&] { return status_of(worker->worker->unlink(BufferId{buffer_id})); });
}

int ulnet_cancel(ulnet_worker* worker, uint64_t operation_id) {
  return guarded({{"worker", worker}}, [&] {
    worker->worker->cancel(OperationId{operation_id});
    return 0;
  });
}

int ulnet_post(ulnet_worker* worker, void (*task)(void*), void* context) {
  return guarded({{"worker", worker}, {"task", task}}, [&] {
    return worker->worker->post([task, context] { task(context); }) ? 0 : report(Errc::shut_down);
  });
}

int ulnet_progress(ulnet_worker* worker, int64_t max_wait_ns) {
  return drive(worker, [&] {
    return max_wait_ns <= 0 ? worker->worker->progress()
                            : worker->worker->progress(Duration{max_wait_ns});
  });
}

int ulnet_prepare_wait(ulnet_worker* worker) {
  return drive(worker, [&] { return worker->worker->prepare_wait(); });
}

int ulnet_wait_fd(ulnet_worker* worker) {
  return drive(worker, [&] {
    const auto fd = worker->worker->wait_fd();
    return fd ? *fd : status_of(fd);
  });
}
