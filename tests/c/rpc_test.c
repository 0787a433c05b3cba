// What a replicated store needs of RPC, from C: sessions, forwarding, executors, draining and
// monitoring. One node with a thread of its own calls itself.
#include <semaphore.h>

#include "check.h"

enum { FIRST = 9, SECOND = 10, CALLBACKS = 11 };
enum { STORE, PARK };

static ulnet_node* node;
static ulnet_client* client;
static ulnet_nid self;
static sem_t happened;
static char data[300000], first_copy[sizeof data], second_copy[sizeof data];
static ulnet_request* parked;
static ulnet_session* session;
static int halves_left, traced, gone;

static void await(void) { OK(sem_wait(&happened)); }
static void announce(void* context) { (void)context, OK(sem_post(&happened)); }

static ulnet_call call_to(uint32_t portal, uint32_t opcode) {
  const ulnet_call call = {
      .struct_size = sizeof call, .portal = portal, .opcode = opcode, .server = self};
  return call;
}

static void on_half(void* request, int status) {
  OK(status);
  if (--halves_left == 0) OK(ulnet_request_reply(request, (ulnet_bytes){0}, 0));
}

static void on_replied(void* request, int status, const ulnet_reply* reply) {
  (void)reply;
  on_half(request, status);
}

static void on_cancelled(void* context, ulnet_request* request) {
  CHECK(request == parked && ulnet_request_is_cancelled(request));
  announce(context);
}

static void serve_first(void* context, ulnet_request* request) {
  const struct iovec room = {first_copy, sizeof first_copy};
  const ulnet_call next = call_to(SECOND, STORE);
  if (ulnet_request_opcode(request) == PARK) {
    parked = request;
    OK(ulnet_request_session(request, &session));
    OK(ulnet_request_on_cancel(request, on_cancelled, NULL));
    announce(context);
    return;
  }
  halves_left = 2;
  OK(ulnet_request_forward(request, client, &next, (ulnet_bytes){&room, 1}, 0, on_half, on_replied,
                           request));
}

static void reply_when_read(void* request, int status) {
  OK(status);
  OK(ulnet_request_reply(request, (ulnet_bytes){0}, 0));
}

static void serve_second(void* context, ulnet_request* request) {
  const struct iovec room = {second_copy, sizeof second_copy};
  (void)context;
  CHECK(ulnet_request_trace_id(request) == 42);
  CHECK(ulnet_request_priority(request) == ULNET_PRIORITY_HIGH);
  OK(ulnet_request_read_bulk(request, (ulnet_bytes){&room, 1}, 0, reply_when_read, request));
}

static void serve_callback(void* context, ulnet_request* request) {
  (void)context;
  OK(ulnet_request_reply(request, (ulnet_bytes){0}, 7));
  FAILS(ulnet_request_reply(request, (ulnet_bytes){0}, 8), EINVAL, "answered already");
  FAILS(ulnet_request_fail(request, -EIO), EINVAL, "answered already");
}

static void run_at_once(void* context, void (*run)(void*), void* task) { (void)context, run(task); }

static void count_traced(void* context, const ulnet_call_record* record) {
  *(int*)context += record->trace_id == 42;
}

static void count_parked(void* context, const ulnet_call_record* record) {
  *(int*)context += record->opcode == PARK;
}

static void count_calls(void* context, const ulnet_opcode_statistics* entry) {
  *(int*)context += (int)entry->calls;
}

static void on_server(void* context, const ulnet_nid* server, uint32_t portal, int presence) {
  (void)server;
  if (portal == SECOND && presence == ULNET_GONE && !gone++) announce(context);
}

static void on_ended(void* context, int status, const ulnet_reply* reply) {
  (void)context, (void)reply;
  CHECK(status == -ECANCELED);
}

static void arm(void* timer) { OK(ulnet_timer_arm(timer, 1000000)); }

static ulnet_service* serve(ulnet_service_options options) {
  ulnet_service* service;
  options.struct_size = sizeof options;
  OK(ulnet_service_create(node, &options, &service));
  return service;
}

static void test_forwarding(void) {
  const struct iovec source = {data, sizeof data};
  ulnet_call call = call_to(FIRST, STORE);
  int calls = 0;
  for (size_t i = 0; i < sizeof data; ++i) data[i] = (char)(i % 101);
  call.flags = ULNET_CALL_HIGH_PRIORITY;
  call.bulk_source = (ulnet_bytes){&source, 1};
  call.trace_id = 42;
  OK(ulnet_client_call(client, &call, NULL));
  CHECK(memcmp(data, first_copy, sizeof data) == 0 && memcmp(data, second_copy, sizeof data) == 0);
  CHECK(traced == 2);
  OK(ulnet_rpc_statistics(node, count_calls, &calls));
  CHECK(calls == 4);
}

static void test_parked_request(void) {
  const ulnet_call park = call_to(FIRST, PARK), callback = call_to(CALLBACKS, 0);
  ulnet_ticket* ticket;
  ulnet_reply reply;
  int in_flight = 0;
  OK(ulnet_client_start(client, &park, on_ended, NULL, &ticket));
  await();
  OK(ulnet_rpc_calls_in_flight(node, count_parked, &in_flight));
  CHECK(in_flight == 2);
  OK(ulnet_session_call(session, &callback, &reply));
  CHECK(reply.status == 7 && ulnet_session_id(session) != 0 && !ulnet_session_has_ended(session));
  OK(ulnet_ticket_cancel(ticket));
  await();
  ulnet_ticket_destroy(ticket);
}

static void test_timer(void) {
  ulnet_timer* timer;
  OK(ulnet_timer_create(ulnet_node_worker(node, 0), announce, NULL, &timer));
  FAILS(ulnet_timer_arm(timer, 0), EPERM, "worker's thread");
  OK(ulnet_post(ulnet_node_worker(node, 0), arm, timer));
  await();
  ulnet_timer_destroy(timer);
}

int main(void) {
  const ulnet_client_options options = {.struct_size = sizeof options,
                                        .on_server = on_server,
                                        .trace = count_traced,
                                        .context = &traced};
  ulnet_service *first, *second, *callbacks;
  ulnet_call call;
  OK(sem_init(&happened, 0, 0));
  OK(ulnet_node_create(NULL, &node));
  OK(ulnet_resolve("0@lo", &self));
  CHECK(ulnet_node_distance(node, &self) == 0);
  OK(ulnet_client_create_with(node, &options, &client));
  first = serve((ulnet_service_options){.portal = FIRST, .on_request = serve_first});
  second =
      serve((ulnet_service_options){.portal = SECOND, .on_request = serve_second, .threads = 2});
  callbacks = serve((ulnet_service_options){
      .portal = CALLBACKS, .on_request = serve_callback, .executor = run_at_once});
  test_forwarding();
  test_parked_request();
  test_timer();

  call = call_to(SECOND, STORE);
  OK(ulnet_service_drain(second, 0, NULL, NULL));
  FAILS(ulnet_client_call(client, &call, NULL), -ULNET_NO_SERVICE, "no such service");
  ulnet_service_destroy(second);
  await();

  // All in the wrong order.
  ulnet_node_destroy(node);
  CHECK(ulnet_client_call(client, &call, NULL) == -ESHUTDOWN);
  ulnet_client_destroy(client);
  ulnet_service_destroy(first);
  ulnet_service_destroy(callbacks);
  ulnet_session_destroy(session);
  OK(ulnet_request_fail(parked, -EIO));
  return 0;
}
