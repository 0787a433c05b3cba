// The C interface, between two nodes over TCP that this thread drives. The argument is the
// module of tests/drivers/stand_in.cpp.
#include <poll.h>
#include <time.h>

#include "check.h"

#define IS_NULL(call, name) FAILS(call, EINVAL, "'" #name "' is null")

static ulnet_node *server, *client;
static ulnet_worker *server_worker, *client_worker;
static ulnet_process server_id;

static void turn_until(const int* done) {
  const time_t deadline = time(NULL) + 60;
  while (!*done) {
    CHECK(time(NULL) < deadline);
    CHECK(ulnet_progress(server_worker, 0) >= 0 && ulnet_progress(client_worker, 100000) >= 0);
  }
}

struct events {
  int count, released;
  ulnet_event first;
};

static void record(void* context, const ulnet_event* event) {
  struct events* seen = context;
  if (seen->count++ == 0) seen->first = *event;
  seen->released = (int)event->released;
}

static void test_addresses(void) {
  char text[ULNET_ADDRESS_TEXT_BYTES];
  const char* longest = "U2147483646-ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe@tcp65535";
  ulnet_process process;
  const ulnet_nid zero = {{0}};
  OK(ulnet_process_parse(longest, &process));
  OK(ulnet_process_format(&process, text, sizeof text));
  CHECK(strcmp(text, longest) == 0);
  FAILS(ulnet_process_format(&process, text, strlen(longest)), EMSGSIZE, "fit");
  FAILS(ulnet_nid_parse("1.2.3.4@wire", &process.nid), EINVAL, "wire");
  OK(ulnet_nid_parse("*", &process.nid));
  CHECK(memcmp(&process.nid, &zero, sizeof zero) == 0);
  process.nid.bytes[0] = 200;
  CHECK(ulnet_nid_format(&process.nid, text, sizeof text) < 0);
  CHECK(strcmp(ulnet_strerror(-ENOMEM), "out of memory") == 0 && *ulnet_strerror(INT32_MIN));
}

static void test_struct_sizes(void) {
  struct {
    ulnet_node_options known;
    uint64_t later;
  } grown = {{0}, 0};
  ulnet_node* node = NULL;
  FAILS(ulnet_node_create(&grown.known, &node), EINVAL, "struct_size");
  grown.known.struct_size = sizeof grown;
  grown.later = 1;
  FAILS(ulnet_node_create(&grown.known, &node), ENOTSUP, "later release");
  grown.later = 0;
  grown.known.flags = 1U << 31;
  FAILS(ulnet_node_create(&grown.known, &node), ENOTSUP, "flag");
  grown.known.flags = 0;
  grown.known.driver_modules = (const char*[]){"absent", NULL};
  CHECK(ulnet_node_create(&grown.known, &node) < 0 && strstr(ulnet_last_error(), "absent"));
  CHECK(node == NULL);
  grown.known.driver_modules = NULL;
  grown.known.workers = 2;
  OK(ulnet_node_create(&grown.known, &node));
  CHECK(ulnet_node_worker(node, 1) != NULL && ulnet_node_worker(node, 2) == NULL);
  FAILS(ulnet_progress(ulnet_node_worker(node, 0), 0), EINVAL, "ULNET_NODE_NO_THREADS");
  FAILS(ulnet_prepare_wait(ulnet_node_worker(node, 0)), EINVAL, "ULNET_NODE_NO_THREADS");
  ulnet_node_destroy(node);
}

// Our TCP driver has the tunable `accept`, and the module has none.
static void test_module_replaces_ours(const char* module) {
  const ulnet_node_options options = {.struct_size = sizeof options,
                                      .driver_modules = (const char*[]){module, NULL}};
  ulnet_node* node = NULL;
  OK(setenv("ULNET_TEST_NET_TYPE", "2", 1));
  OK(ulnet_node_create(&options, &node));
  FAILS(ulnet_node_add_interface(node, "127.0.78.3@tcp", (const char*[]){"accept=none", NULL}),
        EINVAL, "accept");
  OK(ulnet_node_add_interface(node, "127.0.78.3@tcp", NULL));
  ulnet_node_destroy(node);
}

static void count_warning(void* count, int level, const char* text, size_t size_bytes) {
  if (level == ULNET_LOG_WARNING && memmem(text, size_bytes, "colour", 6)) ++*(int*)count;
}

static void test_configuration(void) {
  static int warnings;
  const ulnet_node_options options = {.struct_size = sizeof options,
                                      .flags = ULNET_NODE_NO_THREADS,
                                      .log = count_warning,
                                      .log_context = &warnings};
  const char* config =
      "net:\n- net type: tcp\n  local NI(s):\n  - nid: 127.0.78.1@tcp\n"
      "    lnd tunables: {accept_port: 19878}\nglobal:\n  colour: blue\n";
  char* text = NULL;
  ulnet_nid nid;
  OK(ulnet_node_create(&options, &server));
  OK(ulnet_node_create(&options, &client));
  server_worker = ulnet_node_worker(server, 0);
  client_worker = ulnet_node_worker(client, 0);
  OK(ulnet_process_parse("127.0.78.1@tcp", &server_id));

  FAILS(ulnet_config_import_text(server, config, 0), EINVAL, "colour");
  FAILS(ulnet_config_import_file(server, "/no/such.conf", 0), ENOENT, "/no/such.conf");
  OK(ulnet_config_import_text(server, config, ULNET_IMPORT_LENIENT | ULNET_IMPORT_DRY_RUN));
  FAILS(ulnet_node_nid(server, 0, &nid), ENOENT, "interface");
  OK(ulnet_config_import_text(server, config, ULNET_IMPORT_LENIENT));
  CHECK(warnings == 2);
  OK(ulnet_node_nid(server, 0, &nid));
  CHECK(memcmp(&nid, &server_id.nid, sizeof nid) == 0);
  OK(ulnet_config_export(server, ULNET_EXPORT_FULL, &text));
  CHECK(strstr(text, "127.0.78.1@tcp"));
  free(text);

  FAILS(ulnet_node_add_interface(client, "127.0.78.2@tcp", (const char*[]){"accept_port", NULL}),
        EINVAL, "name=value");
  OK(ulnet_node_add_interface(client, "127.0.78.2@tcp",
                              (const char*[]){"accept_port=19878", NULL}));
}

static void test_put_and_get(void) {
  ulnet_memory* memory = NULL;
  char back[6] = {0};
  struct events at_target = {0}, acked = {0}, replied = {0};
  uint64_t id = 0, sends = 0;
  OK(ulnet_memory_allocate(server, 4096, &memory));
  const struct iovec room = {ulnet_memory_data(memory), 4096}, sink = {back, 5};
  const struct iovec parts[] = {{"hel", 3}, {"lo", 2}};
  const ulnet_buffer buffer = {
      .struct_size = sizeof buffer,
      .flags = ULNET_BUFFER_PUT | ULNET_BUFFER_GET | ULNET_BUFFER_REMOTE_OFFSET,
      .portal = 9,
      .match_bits = 0x70,
      .ignore_bits = 0xf,
      .fragments = &room,
      .fragment_count = 1,
      .on_event = record,
      .context = &at_target};
  ulnet_operation operation = {.struct_size = sizeof operation,
                               .flags = ULNET_OPERATION_ACK | ULNET_OPERATION_ALLOW_REPEATS,
                               .portal = 9,
                               .target = {.nid = server_id.nid},
                               .offset = 100,
                               .match_bits = 0x73,
                               .header_data = 42,
                               .fragments = parts,
                               .fragment_count = 2,
                               .on_event = record,
                               .context = &acked};
  OK(ulnet_attach(server_worker, &buffer, &id));
  OK(ulnet_put(client_worker, &operation, NULL));
  turn_until(&acked.released);
  CHECK(acked.first.type == ULNET_EVENT_ACK && acked.first.status == 0);
  CHECK(at_target.first.type == ULNET_EVENT_PUT && at_target.first.offset == 100);
  CHECK(at_target.first.match_bits == 0x73 && at_target.first.header_data == 42);
  CHECK(at_target.first.size_bytes == 5 && at_target.first.portal == 9);
  CHECK(memcmp(&at_target.first.target, &server_id, sizeof server_id) == 0);
  CHECK(at_target.first.source.nid.bytes[7] == 2 && !at_target.released);

  operation.fragments = &sink;
  operation.fragment_count = 1;
  operation.context = &replied;
  FAILS(ulnet_get(client_worker, &operation, NULL), ENOTSUP, "flag");
  operation.flags = ULNET_OPERATION_EXACT_SIZE;
  OK(ulnet_get(client_worker, &operation, NULL));
  turn_until(&replied.released);
  CHECK(replied.first.type == ULNET_EVENT_REPLY && strcmp(back, "hello") == 0);

  while (at_target.count < 2) CHECK(ulnet_progress(server_worker, 0) >= 0);
  OK(ulnet_unlink(server_worker, id));
  turn_until(&at_target.released);
  CHECK(at_target.count == 3 && ulnet_unlink(server_worker, id) == -ENOENT);
  ulnet_memory_destroy(memory);
  OK(ulnet_node_counter(client, "send_count", &sends));
  CHECK(sends >= 2);
  FAILS(ulnet_node_counter(client, "sheep", &sends), ENOENT, "sheep");
}

static void test_deadline_and_cancel(void) {
  struct events late = {0}, cancelled = {0};
  ulnet_operation unmatched = {.struct_size = sizeof unmatched,
                               .portal = 20,
                               .target = server_id,
                               .timeout_ns = 1000000,
                               .on_event = record,
                               .context = &late};
  uint64_t id = 0;
  OK(ulnet_get(client_worker, &unmatched, NULL));
  unmatched.timeout_ns = ULNET_NO_TIMEOUT;
  unmatched.context = &cancelled;
  OK(ulnet_get(client_worker, &unmatched, &id));
  turn_until(&late.released);
  CHECK(late.first.status == -ETIMEDOUT && cancelled.count == 0);
  OK(ulnet_cancel(client_worker, id));
  turn_until(&cancelled.released);
  CHECK(cancelled.first.status == -ECANCELED);
}

static void set_flag(void* flag) { *(int*)flag = 1; }

static void test_own_loop(void) {
  struct pollfd wake = {ulnet_wait_fd(server_worker), POLLIN, 0};
  int ran = 0;
  CHECK(wake.fd >= 0);
  OK(ulnet_post(server_worker, set_flag, &ran));
  while (!ran) {
    if (ulnet_prepare_wait(server_worker) == 1) CHECK(poll(&wake, 1, 60000) != 0);
    CHECK(ulnet_progress(server_worker, 0) >= 0);
  }
}

static ulnet_request* kept;
static int has_request;

static ulnet_client* to_itself;

static void keep(void* context, ulnet_request* request) {
  const ulnet_call call = {.struct_size = sizeof call, .portal = 10, .server = server_id.nid};
  FAILS(ulnet_client_call(to_itself, &call, NULL), EBUSY, "callback");
  FAILS(ulnet_progress(server_worker, 0), EBUSY, "callback");
  FAILS(ulnet_config_import_text(server, "global: {}", 0), EBUSY, "callback");
  CHECK(context == &kept);
  kept = request;
  has_request = 1;
}

struct outcome {
  int ended, status;
  ulnet_reply reply;
};

static void call_ended(void* context, int status, const ulnet_reply* reply) {
  struct outcome* outcome = context;
  *outcome = (struct outcome){outcome->ended + 1, status, *reply};
}

static void bulk_ended(void* context, int status) {
  *(struct outcome*)context = (struct outcome){.ended = 1, .status = status};
}

static ulnet_request* begin_call(ulnet_client* caller, const ulnet_call* call,
                                 struct outcome* outcome, ulnet_ticket** ticket) {
  *outcome = (struct outcome){0};
  has_request = 0;
  OK(ulnet_client_start(caller, call, call_ended, outcome, ticket));
  turn_until(&has_request);
  return kept;
}

static void test_rpc(void) {
  static char source[3 << 20], at_server[sizeof source - 1], sink[sizeof source];
  char answer[8];
  const struct iovec ping = {"ping", 4}, pong = {"pong!", 5}, room = {answer, sizeof answer};
  const struct iovec from = {source, sizeof source}, to = {sink, sizeof sink};
  const struct iovec staged = {at_server, sizeof at_server};
  const ulnet_service_options options = {
      .struct_size = sizeof options, .portal = 10, .on_request = keep, .context = &kept};
  const ulnet_call call = {.struct_size = sizeof call,
                           .flags = ULNET_CALL_CHECKSUM,
                           .portal = 10,
                           .opcode = 7,
                           .server = server_id.nid,
                           .request = {&ping, 1},
                           .reply = {&room, 1},
                           .bulk_source = {&from, 1},
                           .bulk_sink = {&to, 1},
                           .timeout_ns = ULNET_NO_TIMEOUT};
  ulnet_service* service = NULL;
  ulnet_client* caller = NULL;
  ulnet_ticket* ticket = NULL;
  struct outcome outcome, read = {0}, written = {0};
  uint64_t client_id = 0, call_id = 0, next_id = 0, requests = 0;
  for (size_t at = 0; at < sizeof source; ++at) source[at] = (char)(at % 251);
  OK(ulnet_service_create(server, &options, &service));
  OK(ulnet_client_create(server, 0, &to_itself));
  CHECK(ulnet_client_create(client, 1, &caller) < 0);
  OK(ulnet_client_create(client, 0, &caller));

  ulnet_request* request = begin_call(caller, &call, &outcome, NULL);
  const struct iovec body = ulnet_request_body(request);
  CHECK(body.iov_len == 4 && memcmp(body.iov_base, "ping", 4) == 0);
  CHECK(ulnet_request_opcode(request) == 7 && ulnet_request_client(request).nid.bytes[7] == 2);
  CHECK(ulnet_request_bulk_source_bytes(request) == sizeof source);
  CHECK(ulnet_request_bulk_sink_bytes(request) == sizeof sink);
  CHECK(!ulnet_request_is_cancelled(request) && ulnet_request_worker(request) == 0);
  ulnet_request_id(request, &client_id, &call_id);
  OK(ulnet_request_read_bulk(request, (ulnet_bytes){&staged, 1}, 1, bulk_ended, &read));
  turn_until(&read.ended);
  OK(ulnet_request_write_bulk(request, (ulnet_bytes){&staged, 1}, 0, bulk_ended, &written));
  OK(ulnet_request_reply(request, (ulnet_bytes){&pong, 1}, -3));
  turn_until(&outcome.ended);
  CHECK(read.status == 0 && written.ended && written.status == 0 && outcome.status == 0);
  CHECK(outcome.reply.status == -3 && outcome.reply.size_bytes == 5);
  CHECK(memcmp(answer, "pong!", 5) == 0 && memcmp(sink, source + 1, sizeof at_server) == 0);

  request = begin_call(caller, &call, &outcome, NULL);
  ulnet_request_id(request, &client_id, &next_id);
  CHECK(next_id != call_id);
  OK(ulnet_request_fail(request, -ENOSPC));
  turn_until(&outcome.ended);
  CHECK(outcome.status == -ENOSPC && ulnet_call_failed_by_handler());
  CHECK(strcmp(ulnet_strerror(-ENOSPC), strerror(ENOSPC)) == 0);

  request = begin_call(caller, &call, &outcome, &ticket);
  OK(ulnet_ticket_cancel(ticket));
  turn_until(&outcome.ended);
  CHECK(!ulnet_call_failed_by_handler());
  OK(ulnet_ticket_cancel(ticket));
  ulnet_ticket_destroy(ticket);
  OK(ulnet_request_reply(request, (ulnet_bytes){NULL, 0}, 0));
  CHECK(outcome.status == -ECANCELED && outcome.ended == 1);

  request = begin_call(caller, &call, &outcome, NULL);
  const ulnet_bytes missing = {NULL, 1}, whole = {&staged, 1};
  ulnet_call without_list = call;
  without_list.bulk_sink = missing;
  IS_NULL(ulnet_client_call(caller, &without_list, NULL), bulk_sink);
  IS_NULL(ulnet_client_start(caller, &call, NULL, NULL, NULL), done);
  IS_NULL(ulnet_request_read_bulk(request, missing, 0, bulk_ended, NULL), to);
  IS_NULL(ulnet_request_write_bulk(request, whole, 0, NULL, NULL), done);
  IS_NULL(ulnet_request_reply(request, missing, 0), body);
  turn_until(&outcome.ended);
  CHECK(outcome.status == -EIO);

  IS_NULL(ulnet_service_counter(service, "requests", NULL), value);
  OK(ulnet_service_counter(service, "requests", &requests));
  CHECK(requests == 4);
  ulnet_client_destroy(caller);
  ulnet_client_destroy(to_itself);
  ulnet_service_destroy(service);
}

static void test_null_pointers(void) {
  const ulnet_node_options pinned = {.struct_size = sizeof pinned, .cpu_count = 1};
  const ulnet_service_options deaf = {.struct_size = sizeof deaf, .portal = 11};
  ulnet_buffer buffer = {.struct_size = sizeof buffer, .flags = ULNET_BUFFER_PUT, .portal = 9};
  ulnet_operation operation = {.struct_size = sizeof operation, .portal = 9, .target = server_id};
  ulnet_node* node = NULL;
  ulnet_service* service = NULL;
  ulnet_nid nid;
  char text[ULNET_ADDRESS_TEXT_BYTES];
  IS_NULL(ulnet_nid_parse(NULL, &nid), text);
  IS_NULL(ulnet_process_parse("0@lo", NULL), process);
  IS_NULL(ulnet_nid_format(NULL, text, sizeof text), nid);
  IS_NULL(ulnet_process_format(&server_id, NULL, sizeof text), text);
  IS_NULL(ulnet_node_create(NULL, NULL), node);
  IS_NULL(ulnet_node_create(&pinned, &node), cpus);
  IS_NULL(ulnet_node_add_interface(server, NULL, NULL), nid);
  IS_NULL(ulnet_node_remove_interface(NULL, "0@lo"), node);
  IS_NULL(ulnet_node_nid(server, 0, NULL), nid);
  IS_NULL(ulnet_node_set_lazy(NULL, 9, 1), node);
  IS_NULL(ulnet_node_ping(server, NULL, 0), target);
  IS_NULL(ulnet_node_counter(server, NULL, NULL), name);
  IS_NULL(ulnet_config_import_file(server, NULL, 0), path);
  IS_NULL(ulnet_config_import_text(server, NULL, 0), text);
  IS_NULL(ulnet_config_export(server, ULNET_EXPORT_FULL, NULL), text);
  IS_NULL(ulnet_config_listen(server, NULL, NULL), socket_path);
  IS_NULL(ulnet_memory_allocate(server, 1, NULL), memory);
  IS_NULL(ulnet_memory_register(server, NULL, 1, NULL), data);
  IS_NULL(ulnet_memory_register_dmabuf(server, -1, 0, 1, NULL), memory);
  IS_NULL(ulnet_attach(server_worker, NULL, NULL), buffer);
  IS_NULL(ulnet_attach(server_worker, &buffer, NULL), on_event);
  IS_NULL(ulnet_put(ulnet_node_worker(client, 1), &operation, NULL), worker);
  IS_NULL(ulnet_put(client_worker, &operation, NULL), on_event);
  buffer.fragment_count = operation.fragment_count = 1;
  IS_NULL(ulnet_attach(server_worker, &buffer, NULL), fragments);
  IS_NULL(ulnet_get(client_worker, &operation, NULL), fragments);
  IS_NULL(ulnet_unlink(NULL, 0), worker);
  IS_NULL(ulnet_cancel(NULL, 0), worker);
  IS_NULL(ulnet_post(server_worker, NULL, NULL), task);
  IS_NULL(ulnet_progress(NULL, 0), worker);
  IS_NULL(ulnet_client_create(client, 0, NULL), client);
  IS_NULL(ulnet_ticket_cancel(NULL), ticket);
  IS_NULL(ulnet_service_create(server, NULL, &service), options);
  IS_NULL(ulnet_service_create(server, &deaf, &service), on_request);
  IS_NULL(ulnet_request_fail(NULL, -EIO), request);
  CHECK(node == NULL && service == NULL && ulnet_node_worker(NULL, 0) == NULL);
}

static void test_destroying_releases(void) {
  struct events seen = {0};
  const ulnet_buffer buffer = {.struct_size = sizeof buffer,
                               .flags = ULNET_BUFFER_PUT,
                               .portal = 9,
                               .on_event = record,
                               .context = &seen};
  OK(ulnet_attach(server_worker, &buffer, NULL));
  OK(ulnet_node_remove_interface(client, "127.0.78.2@tcp"));
  ulnet_node_stop(client);
  CHECK(ulnet_post(client_worker, set_flag, NULL) == -ESHUTDOWN);
  ulnet_node_destroy(client);
  ulnet_node_destroy(server);
  ulnet_node_destroy(NULL);
  CHECK(seen.count == 1 && seen.released);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  test_addresses();
  test_struct_sizes();
  test_module_replaces_ours(argv[1]);
  test_configuration();
  test_put_and_get();
  test_deadline_and_cancel();
  test_own_loop();
  test_rpc();
  test_null_pointers();
  test_destroying_releases();
  return 0;
}
