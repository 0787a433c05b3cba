// talk NID NID: one node pings another over TCP.
#include <stdio.h>
#include <stdlib.h>
#include <ulnet/ulnet.h>

static void or_exit(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", ulnet_last_error());
  _Exit(1);
}

static ulnet_node* start_node(const char* nid) {
  const char* const tunables[] = {"accept_port=19881", NULL};
  ulnet_node* node = NULL;
  or_exit(ulnet_node_create(NULL, &node));
  or_exit(ulnet_node_add_interface(node, nid, tunables));
  return node;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  ulnet_node* client = start_node(argv[1]);
  ulnet_node* server = start_node(argv[2]);
  ulnet_process target;
  or_exit(ulnet_process_parse(argv[2], &target));
  or_exit(ulnet_node_ping(client, &target, INT64_C(60000000000)));
  printf("%s answers\n", argv[2]);
  ulnet_node_destroy(client);
  ulnet_node_destroy(server);
}
