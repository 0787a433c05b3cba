// Fails each allocation of a call in turn. The call must report it, and work when it is repeated.
#include "check.h"

// C++'s operator new ends in malloc, and this program's takes the place of glibc's.
void* __libc_malloc(size_t size);
static __thread long allocations_left = -1;
static __thread int has_failed;

__attribute__((visibility("default"))) void* malloc(size_t size) {
  if (allocations_left >= 0 && allocations_left-- == 0) {
    has_failed = 1;
    errno = ENOMEM;
    return NULL;
  }
  return __libc_malloc(size);
}

static ulnet_node* node;

// `call` makes its attempt between arm() and disarm().
static long failure_point;
static void arm(void) {
  has_failed = 0;
  allocations_left = failure_point;
}
static int disarm(int status) {
  allocations_left = -1;
  return status;
}

static void sweep(const char* name, int (*call)(void)) {
  int reported = 0;
  for (failure_point = 0;; ++failure_point) {
    const int status = call();
    if (!has_failed) {
      OK(status);
      break;
    }
    // A call may do without the memory, or meet the lack of it as some other failure.
    CHECK(status <= 0);
    reported += status == -ENOMEM;
  }
  printf("%s: %d of %ld failed allocations gave ENOMEM\n", name, reported, failure_point);
  fflush(stdout);
  CHECK(reported > 0);
}

static int create_node(void) {
  ulnet_node* made = NULL;
  arm();
  const int status = disarm(ulnet_node_create(NULL, &made));
  ulnet_node_destroy(made);
  return status;
}

static int add_interface(void) {
  const char* tunables[] = {"accept_port=19879", NULL};
  arm();
  const int status = disarm(ulnet_node_add_interface(node, "127.0.79.1@tcp", tunables));
  const int removed = ulnet_node_remove_interface(node, "127.0.79.1@tcp");
  CHECK(removed == 0 || (status != 0 && removed == -ENOENT));
  return status;
}

static int import_config(void) {
  arm();
  return disarm(ulnet_config_import_text(node, "global:\n  transaction_timeout: 40\n", 0));
}

static int export_config(void) {
  char* text = NULL;
  arm();
  const int status = disarm(ulnet_config_export(node, ULNET_EXPORT_BACKUP, &text));
  if (status == 0) CHECK(strstr(text, "transaction_timeout: 40"));
  free(text);
  return status;
}

static int allocate(void) {
  ulnet_memory* memory = NULL;
  arm();
  const int status = disarm(ulnet_memory_allocate(node, 4096, &memory));
  ulnet_memory_destroy(memory);
  return status;
}

static void ignore(void* context, const ulnet_event* event) { (void)context, (void)event; }

static int attach(void) {
  const ulnet_buffer buffer = {
      .struct_size = sizeof buffer, .flags = ULNET_BUFFER_PUT, .portal = 9, .on_event = ignore};
  arm();
  return disarm(ulnet_attach(ulnet_node_worker(node, 0), &buffer, NULL));
}

static void answer(void* context, ulnet_request* request) {
  (void)context;
  OK(ulnet_request_reply(request, (ulnet_bytes){NULL, 0}, 0));
}

static int serve_and_call(void) {
  const ulnet_service_options options = {
      .struct_size = sizeof options, .portal = 10, .on_request = answer};
  ulnet_call call = {.struct_size = sizeof call, .portal = 10};
  ulnet_service* service = NULL;
  ulnet_client* client = NULL;
  OK(ulnet_nid_parse("0@lo", &call.server));
  arm();
  int status = ulnet_service_create(node, &options, &service);
  if (status == 0) status = ulnet_client_create(node, 0, &client);
  if (status == 0) status = ulnet_client_call(client, &call, NULL);
  disarm(status);
  ulnet_client_destroy(client);
  ulnet_service_destroy(service);
  return status;
}

int main(void) {
  OK(ulnet_node_create(NULL, &node));
  sweep("create_node", create_node);
  sweep("import_config", import_config);
  sweep("export_config", export_config);
  sweep("allocate", allocate);
  sweep("attach", attach);
  sweep("add_interface", add_interface);
  sweep("serve_and_call", serve_and_call);
  ulnet_node_destroy(node);
  return 0;
}
