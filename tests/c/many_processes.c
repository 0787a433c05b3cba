// many-processes tcp|routed|o2ib: client processes with one address, one configuration and no
// privilege call a server at once, with bulk both ways; also when their connections break in the
// middle of a call. o2ib takes two addresses from ULNET_RDMA_ADDRESSES.
#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { clients = 4, rounds = 3, bulk_bytes = (1 << 20) + 5000, portal = 10, nobody = 65534 };

static char server_nid[ULNET_ADDRESS_TEXT_BYTES], client_nid[ULNET_ADDRESS_TEXT_BYTES];
static const char *port_tunable, *client_tunable;
static int routed;
// A call that stalls fails by this. Soft-RoCE in an emulated guest needs longer than TCP.
static int call_timeout_s;

static void show_log(void* context, int level, const char* text, size_t size_bytes) {
  if (level >= ULNET_LOG_WARNING)
    fprintf(stderr, "%s: %.*s\n", (char*)context, (int)size_bytes, text);
}

static ulnet_node* create_node(char* name, uint32_t flags) {
  const ulnet_node_options options = {.struct_size = sizeof options,
                                      .flags = flags,
                                      .wait = ULNET_WAIT_SLEEP,
                                      .log = show_log,
                                      .log_context = name};
  ulnet_node* node = NULL;
  OK(ulnet_node_create(&options, &node));
  return node;
}

static void drop_privilege(void) {
  const struct rlimit usual = {8 << 20, 8 << 20};
  if (geteuid() != 0) return;
  OK(setrlimit(RLIMIT_MEMLOCK, &usual));
  OK(setgroups(0, NULL) || setgid(nobody) || setuid(nobody));
}

static void run_client(unsigned index) {
  static unsigned char source[bulk_bytes], sink[bulk_bytes];
  const struct iovec from = {source, sizeof source}, to = {sink, sizeof sink};
  ulnet_call call = {.struct_size = sizeof call,
                     .flags = ULNET_CALL_WAIT_FOR_SERVER,
                     .portal = portal,
                     .bulk_source = {&from, 1},
                     .bulk_sink = {&to, 1},
                     .timeout_ns = call_timeout_s * INT64_C(1000000000)};
  ulnet_client* client = NULL;
  // Creating the node loads the RDMA module, which nobody else may be able to read.
  ulnet_node* node = create_node("client", ULNET_NODE_NO_THREADS);
  drop_privilege();
  OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
  OK(ulnet_node_add_interface(node, client_nid,
                              (const char*[]){port_tunable, client_tunable, NULL}));
  if (routed) {
    OK(ulnet_config_import_text(node, "route: [{net: tcp1, gateway: 127.0.80.3@tcp}]", 0));
  }
  OK(ulnet_client_create(node, 0, &client));
  OK(ulnet_nid_parse(server_nid, &call.server));

  for (unsigned round = 0; round < rounds; ++round) {
    for (size_t at = 0; at < bulk_bytes; ++at) source[at] = at % 251 + 16 * index + round;
    OK(ulnet_client_call(client, &call, NULL));
    CHECK(memcmp(source, sink, bulk_bytes) == 0);
  }
  ulnet_client_destroy(client);
  ulnet_node_destroy(node);
}

struct job {
  ulnet_request* request;
  struct iovec data;
};

static struct job jobs[clients];
static ulnet_request* arrivals[clients];  // Those of the next round can come during this one.
static int waiting, answered;

static void take(void* context, ulnet_request* request) {
  (void)context;
  CHECK(waiting < clients);
  arrivals[waiting++] = request;
}

static void finish(void* context, int status) {
  OK(status);
  OK(ulnet_request_reply(context, (ulnet_bytes){NULL, 0}, 0));
  ++answered;
}

static void echo(void* context, int status) {
  struct job* job = context;
  OK(status);
  OK(ulnet_request_write_bulk(job->request, (ulnet_bytes){&job->data, 1}, 0, finish, job->request));
}

static void add_interface(ulnet_node* node, const char* nid) {
  OK(ulnet_node_add_interface(node, nid, (const char*[]){port_tunable, NULL}));
}

static void turn(ulnet_node* node) {
  CHECK(ulnet_progress(ulnet_node_worker(node, 0), 10000000) >= 0);
}

// The bulk then has to wait until its client has connected again.
static void break_connections(ulnet_node* node) {
  OK(ulnet_node_remove_interface(node, server_nid));
  add_interface(node, server_nid);
}

static ulnet_node* start_router(void) {
  ulnet_node* router = create_node("router", 0);
  add_interface(router, "127.0.80.3@tcp");
  add_interface(router, "127.0.80.4@tcp1");
  OK(ulnet_config_import_text(router, "routing: {enable: 1}", 0));
  // The server is late: it starts only once a client's first message has found nobody there.
  for (uint64_t dropped = 0; dropped == 0; usleep(1000)) {
    OK(ulnet_node_counter(router, "drop_count", &dropped));
  }
  return router;
}

// Answers nobody until all are calling, so one that pushed another out would never be answered.
static void serve_round(ulnet_node* node, int round) {
  ulnet_process names[clients];
  char text[ULNET_ADDRESS_TEXT_BYTES];
  while (waiting < clients) turn(node);
  if (round == 1 && !routed) break_connections(node);
  waiting = answered = 0;
  for (int index = 0; index < clients; ++index) {
    struct job* job = &jobs[index];
    job->request = arrivals[index];
    names[index] = ulnet_request_client(job->request);
    OK(ulnet_process_format(&names[index], text, sizeof text));
    printf("round %d: %s\n", round, text);
    CHECK(text[0] == 'U' && strcmp(strchr(text, '-') + 1, client_nid) == 0);
    for (int other = 0; other < index; ++other) CHECK(names[other].pid != names[index].pid);
    OK(ulnet_request_read_bulk(job->request, (ulnet_bytes){&job->data, 1}, 0, echo, job));
  }
  while (answered < clients) turn(node);
}

static void run_server(void) {
  const ulnet_service_options options = {
      .struct_size = sizeof options, .portal = portal, .on_request = take};
  ulnet_node* node = create_node("server", ULNET_NODE_NO_THREADS);
  ulnet_node* router = routed ? start_router() : NULL;
  ulnet_service* service = NULL;
  OK(ulnet_service_create(node, &options, &service));
  add_interface(node, server_nid);
  if (routed) {
    OK(ulnet_config_import_text(node, "route: [{net: tcp, gateway: 127.0.80.4@tcp1}]", 0));
  }
  for (int index = 0; index < clients; ++index) {
    jobs[index].data = (struct iovec){malloc(bulk_bytes), bulk_bytes};
  }
  for (int round = 0; round < rounds; ++round) serve_round(node, round);

  for (int ended = 0, status = 0; ended < clients;) {
    turn(node);
    if (waitpid(-1, &status, WNOHANG) <= 0) continue;
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 0);
    ++ended;
  }
  ulnet_service_destroy(service);
  ulnet_node_destroy(router);
  ulnet_node_destroy(node);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  const int rdma = strcmp(argv[1], "o2ib") == 0;
  routed = strcmp(argv[1], "routed") == 0;
  const char* addresses = rdma ? getenv("ULNET_RDMA_ADDRESSES") : "127.0.80.1 127.0.80.2";
  char first[16], second[16];
  CHECK(addresses != NULL && sscanf(addresses, "%15s %15s", first, second) == 2);
  snprintf(server_nid, sizeof server_nid, "%s@%s", first, routed ? "tcp1" : argv[1]);
  snprintf(client_nid, sizeof client_nid, "%s@%s", second, rdma ? "o2ib" : "tcp");
  port_tunable = rdma ? "service=19881" : routed ? "accept_port=19882" : "accept_port=19881";
  client_tunable = rdma ? "anonymous=1" : "accept=none";

  call_timeout_s = rdma ? 60 : 20;

  for (unsigned index = 0; index < clients; ++index) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child != 0) continue;
    run_client(index);
    return 0;
  }
  alarm(call_timeout_s + 5);  // The server would wait for ever for a client that has failed.
  run_server();
  return 0;
}
