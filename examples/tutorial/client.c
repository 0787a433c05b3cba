#include <stdio.h>
#include <string.h>
#include <ulnet/ulnet.h>

int main(int argc, char** argv) {
  char* name = argc > 1 ? argv[1] : "world";
  char answer[256];
  const struct iovec request = {name, strlen(name)}, room = {answer, sizeof answer};
  ulnet_call call = {.struct_size = sizeof call,
                     .flags = ULNET_CALL_WAIT_FOR_SERVER,
                     .portal = 10,
                     .request = {&request, 1},
                     .reply = {&room, 1}};
  ulnet_node* node = NULL;
  ulnet_client* client = NULL;
  ulnet_reply reply;

  const int failed =
      ulnet_node_create(NULL, &node) || ulnet_node_reach(node, "127.0.77.1:5988", &call.server) ||
      ulnet_client_create(node, 0, &client) || ulnet_client_call(client, &call, &reply);
  if (failed) {
    fprintf(stderr, "client: %s\n", ulnet_last_error());
  } else {
    printf("%.*s\n", (int)reply.size_bytes, answer);
  }
  ulnet_client_destroy(client);
  ulnet_node_destroy(node);
  return failed;
}
