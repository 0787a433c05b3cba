#include <stdio.h>
#include <ulnet/ulnet.h>
#include <unistd.h>

static void greet(void* greeting, ulnet_request* request) {
  const struct iovec parts[] = {*(struct iovec*)greeting, ulnet_request_body(request)};
  ulnet_request_reply(request, (ulnet_bytes){parts, 2}, 0);
}

int main(void) {
  const char* tunables[] = {"accept_port=5988", NULL};
  struct iovec greeting = {"Hello, ", 7};
  const ulnet_service_options options = {
      .struct_size = sizeof options, .portal = 10, .on_request = greet, .context = &greeting};
  ulnet_node* node = NULL;
  ulnet_service* service = NULL;

  if (ulnet_node_create(NULL, &node) ||
      ulnet_node_add_interface(node, "127.0.77.1@tcp", tunables) ||
      ulnet_service_create(node, &options, &service)) {
    fprintf(stderr, "server: %s\n", ulnet_last_error());
    return 1;
  }
  pause();  // The node's own thread does the work.
}
