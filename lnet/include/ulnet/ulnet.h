// ulnet for C (C99 and later): nodes, configuration, memory, portals and RPC. Each call behaves as
// the C++ call of the same name; docs/api.md has the thread and lifetime rules of both.
//
// - A call that returns int gives 0, or a negated errno and a text in ulnet_last_error(). A status
//   in an event is 0 or a negated errno too. Running out of memory is -ENOMEM.
// - A struct that you fill starts with `struct_size`, which must be its sizeof. Zero is the default
//   of every other member. Later releases append members; one that is set and that the library
//   does not know gives -ENOTSUP. Of the other structs, only ulnet_event can grow.
// - Pointers must not be null unless a comment allows it; a call that can fail then gives -EINVAL.
//   An empty list may be null. Destroying null does nothing.
// - A callback must return: no longjmp or exception may leave it. Do not cancel a thread that is
//   inside a call or a callback.
#ifndef ULNET_ULNET_H
#define ULNET_ULNET_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>
#include <ulnet/version.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// ---- Errors

// Why the calling thread's latest failed call failed. Valid until its next one.
const char* ulnet_last_error(void);
// The fixed text of a code.
const char* ulnet_strerror(int status);

// ---- Addresses

// Compare with memcmp. All zero is the wildcard.
typedef struct ulnet_nid {
  uint8_t bytes[20];
} ulnet_nid;

// A PID of 0 stands for 12345, that of every full node.
typedef struct ulnet_process {
  ulnet_nid nid;
  uint32_t pid;
} ulnet_process;

#define ULNET_ADDRESS_TEXT_BYTES 80  // Room for any NID or process, with the NUL.

// "192.0.2.1@tcp"; a process may also be "U4000-192.0.2.1@tcp".
int ulnet_nid_parse(const char* text, ulnet_nid* nid);
int ulnet_process_parse(const char* text, ulnet_process* process);
int ulnet_nid_format(const ulnet_nid* nid, char* text, size_t size_bytes);
int ulnet_process_format(const ulnet_process* process, char* text, size_t size_bytes);

// ---- Nodes

typedef struct ulnet_node ulnet_node;
typedef struct ulnet_worker ulnet_worker;

enum { ULNET_LOG_DEBUG, ULNET_LOG_INFO, ULNET_LOG_WARNING, ULNET_LOG_ERROR };
enum { ULNET_WAIT_ADAPTIVE, ULNET_WAIT_BUSY, ULNET_WAIT_SLEEP };
enum { ULNET_NODE_NO_THREADS = 1 << 0 };  // The application drives each worker.

typedef struct ulnet_node_options {
  size_t struct_size;
  uint32_t flags;
  uint32_t workers;  // 1 to 64; 0 is 1.
  uint32_t wait;
  uint32_t cpu_count;
  const unsigned* cpus;  // Worker i's thread is pinned to cpus[i % cpu_count].
  // Called from any thread, possibly at once. It must not call the node. The text has no NUL.
  void (*log)(void* context, int level, const char* text, size_t size_bytes);
  void* log_context;
  // Null, or more drivers: names or paths, in a list that ends in null. One for tcp or o2ib
  // replaces ours.
  const char* const* driver_modules;
} ulnet_node_options;

// The node has the TCP driver, and the RDMA driver if the host has rdma-core. `options` may be
// null.
int ulnet_node_create(const ulnet_node_options* options, ulnet_node** node);
// Ends every operation and releases every buffer, for good. The last events run in this call.
void ulnet_node_stop(ulnet_node* node);
// Stops the node too. Its memory, services, requests, clients and tickets must be gone.
void ulnet_node_destroy(ulnet_node* node);

// `tunables` is null, or a list of "name=value" that ends in null.
int ulnet_node_add_interface(ulnet_node* node, const char* nid, const char* const* tunables);
int ulnet_node_remove_interface(ulnet_node* node, const char* nid);
// The interfaces without 0@lo; 0 is the primary NID. -ENOENT past the last.
int ulnet_node_nid(ulnet_node* node, size_t index, ulnet_nid* nid);
int ulnet_node_set_lazy(ulnet_node* node, uint32_t portal, int lazy);
// Blocks. A timeout of 0 is one second.
int ulnet_node_ping(ulnet_node* node, const ulnet_process* target, int64_t timeout_ns);
// One of the node's counters, such as "send_count".
int ulnet_node_counter(ulnet_node* node, const char* name, uint64_t* value);
// Null past the last. It lasts as long as the node.
ulnet_worker* ulnet_node_worker(ulnet_node* node, unsigned index);

// ---- Configuration: lnetctl YAML or modprobe options, see lnet.conf(5)

enum {
  ULNET_IMPORT_REMOVE = 1 << 0,   // What it names is removed, not added.
  ULNET_IMPORT_REPLACE = 1 << 1,  // The node comes to match it.
  ULNET_IMPORT_DRY_RUN = 1 << 2,
  ULNET_IMPORT_LENIENT = 1 << 3  // An unknown key is a warning.
};
enum { ULNET_EXPORT_FULL, ULNET_EXPORT_BACKUP, ULNET_EXPORT_METRICS };

// Applied whole or not at all. Warnings go to the log.
int ulnet_config_import_file(ulnet_node* node, const char* path, uint32_t flags);
int ulnet_config_import_text(ulnet_node* node, const char* text, uint32_t flags);
// YAML, or for metrics Prometheus's text. Give it to free().
int ulnet_config_export(ulnet_node* node, uint32_t form, char** text);
// Serves ulnetctl on a Unix socket. `monitoring_group` may be null.
int ulnet_config_listen(ulnet_node* node, const char* socket_path, const char* monitoring_group);

// ---- Registered memory

typedef struct ulnet_memory ulnet_memory;

int ulnet_memory_allocate(ulnet_node* node, size_t size_bytes, ulnet_memory** memory);
int ulnet_memory_register(ulnet_node* node, void* data, size_t size_bytes, ulnet_memory** memory);
int ulnet_memory_register_dmabuf(ulnet_node* node, int fd, uint64_t offset, size_t size_bytes,
                                 ulnet_memory** memory);
void* ulnet_memory_data(const ulnet_memory* memory);
// Only once all that uses it is released.
void ulnet_memory_destroy(ulnet_memory* memory);

// ---- Portals

#define ULNET_NO_TIMEOUT INT64_MAX

enum {
  ULNET_EVENT_GET = 1,
  ULNET_EVENT_PUT,
  ULNET_EVENT_REPLY,
  ULNET_EVENT_ACK,
  ULNET_EVENT_SEND,
  ULNET_EVENT_UNLINK
};

// Valid during the callback.
typedef struct ulnet_event {
  uint32_t type;
  uint32_t released;  // The last event: the memory and the context are yours again.
  int32_t status;
  uint32_t portal;
  uint32_t requested_bytes;
  uint32_t size_bytes;  // What the receiving side kept.
  uint64_t offset;      // In the target's buffer.
  uint64_t match_bits;
  uint64_t header_data;
  ulnet_process target;     // The request's destination. Answer from this NID...
  ulnet_process source;     // ...to this process.
  ulnet_process initiator;  // The source under its primary NID.
} ulnet_event;

// Runs on the worker. It may post, attach and unlink; it must not block or drive the worker.
typedef void (*ulnet_event_fn)(void* context, const ulnet_event* event);

enum {
  ULNET_BUFFER_PUT = 1 << 0,
  ULNET_BUFFER_GET = 1 << 1,
  ULNET_BUFFER_REMOTE_OFFSET = 1 << 2,
  ULNET_BUFFER_TRUNCATE = 1 << 3,
  ULNET_BUFFER_NEVER_ACK = 1 << 4,
  ULNET_BUFFER_RETAIN = 1 << 5,
  ULNET_BUFFER_INSERT_FIRST = 1 << 6
};

typedef struct ulnet_buffer {
  size_t struct_size;
  uint32_t flags;
  uint32_t portal;
  ulnet_process from;  // All zero: anyone.
  uint64_t match_bits;
  uint64_t ignore_bits;
  const struct iovec* fragments;  // The list is copied; the memory is not.
  size_t fragment_count;
  size_t max_size_bytes;  // Caps each message, and exhausts the buffer once less is left.
  uint64_t threshold;     // How many messages exhaust the buffer; 0 is no limit.
  ulnet_event_fn on_event;
  void* context;
} ulnet_buffer;

enum {
  ULNET_OPERATION_ACK = 1 << 0,  // PUT only.
  ULNET_OPERATION_AT_MOST_ONCE = 1 << 1,
  ULNET_OPERATION_EXACT_SIZE = 1 << 2,  // GET only: the reply will fill the fragments.
  // PUT only: towards a kernel, send it again although it may have arrived. AT_MOST_ONCE overrides.
  ULNET_OPERATION_ALLOW_REPEATS = 1 << 3
};

typedef struct ulnet_operation {
  size_t struct_size;
  uint32_t flags;
  uint32_t portal;
  ulnet_process target;
  ulnet_nid source;  // A local NID fixes the path.
  uint32_t offset;   // In the target's buffer.
  uint64_t match_bits;
  uint64_t header_data;           // PUT only.
  const struct iovec* fragments;  // The list is copied; the memory is not.
  size_t fragment_count;
  int64_t timeout_ns;  // 0 is the node's transaction timeout.
  ulnet_event_fn on_event;
  void* context;
} ulnet_operation;

// A call that fails has no event. After one that succeeds, the memory and the context are in use
// until the `released` event. `id` may be null.
int ulnet_attach(ulnet_worker* worker, const ulnet_buffer* buffer, uint64_t* id);
int ulnet_put(ulnet_worker* worker, const ulnet_operation* operation, uint64_t* id);
int ulnet_get(ulnet_worker* worker, const ulnet_operation* operation, uint64_t* id);
int ulnet_unlink(ulnet_worker* worker, uint64_t buffer_id);
int ulnet_cancel(ulnet_worker* worker, uint64_t operation_id);
// Runs a task in the worker's next turn.
int ulnet_post(ulnet_worker* worker, void (*task)(void* context), void* context);

// With ULNET_NODE_NO_THREADS, always from the same thread. These three return an error, or else:
// 1 if anything happened within the time, or 0.
int ulnet_progress(ulnet_worker* worker, int64_t max_wait_ns);
// 1 if you may now sleep until the descriptor is readable, or 0. Call ulnet_progress() either way.
int ulnet_prepare_wait(ulnet_worker* worker);
// The descriptor.
int ulnet_wait_fd(ulnet_worker* worker);

// ---- RPC

typedef struct ulnet_client ulnet_client;
typedef struct ulnet_ticket ulnet_ticket;
typedef struct ulnet_service ulnet_service;
typedef struct ulnet_request ulnet_request;

// The list is copied; the memory is not.
typedef struct ulnet_bytes {
  const struct iovec* fragments;
  size_t count;
} ulnet_bytes;

enum {
  ULNET_CALL_WAIT_FOR_SERVER = 1 << 0,  // Go on trying to reach it until the deadline.
  ULNET_CALL_CHECKSUM = 1 << 1          // CRC32C from end to end.
};

// The memory is in use until the call ends.
typedef struct ulnet_call {
  size_t struct_size;
  uint32_t flags;
  uint32_t portal;
  uint32_t opcode;  // The application's.
  ulnet_nid server;
  ulnet_bytes request;
  ulnet_bytes reply;        // A longer reply fails the call with -EMSGSIZE.
  ulnet_bytes bulk_source;  // What the server may read.
  ulnet_bytes bulk_sink;    // Where the server may write.
  int64_t timeout_ns;       // 0 is 30 s.
} ulnet_call;

typedef struct ulnet_reply {
  int32_t status;     // The application's.
  size_t size_bytes;  // How much of the call's `reply` was filled.
} ulnet_reply;

// These run once: on the worker, or inside the call that starts the work if that has ended by
// then. They must not block. `reply` is all zero unless `status` is 0.
typedef void (*ulnet_reply_fn)(void* context, int status, const ulnet_reply* reply);
typedef void (*ulnet_done_fn)(void* context, int status);

// Its calls run and end on this worker.
int ulnet_client_create(ulnet_node* node, unsigned worker, ulnet_client** client);
// Cancels the calls that are running. Each still ends in the usual way.
void ulnet_client_destroy(ulnet_client* client);
// Blocks; from a callback it gives -EBUSY. `reply` may be null.
int ulnet_client_call(ulnet_client* client, const ulnet_call* call, ulnet_reply* reply);
// If this returns 0, `done` runs. `ticket` may be null.
int ulnet_client_start(ulnet_client* client, const ulnet_call* call, ulnet_reply_fn done,
                       void* context, ulnet_ticket** ticket);
// Whether the error is the one that the service's handler gave, and not the library's or the
// network's. Ask on the same thread: right after ulnet_client_call(), or first in a ulnet_reply_fn.
int ulnet_call_failed_by_handler(void);
// Ends the ticket's call with -ECANCELED, unless it ends otherwise first, or has.
int ulnet_ticket_cancel(ulnet_ticket* ticket);
// Leaves the call alone.
void ulnet_ticket_destroy(ulnet_ticket* ticket);

typedef struct ulnet_service_options {
  size_t struct_size;
  uint32_t flags;   // None yet.
  uint32_t portal;  // 1 to 62.
  // Runs on the worker that received the request, and must not block. The request is yours, on
  // any thread, until you give it to ulnet_request_reply() or ulnet_request_fail().
  void (*on_request)(void* context, ulnet_request* request);
  void* context;
  size_t max_request_bytes;  // 0 is 8 KiB.
  size_t max_requests;       // Unanswered at once, on each worker; 0 is 2048.
  size_t history_bytes;      // For remembering replies; 0 is 64 MiB.
} ulnet_service_options;

int ulnet_service_create(ulnet_node* node, const ulnet_service_options* options,
                         ulnet_service** service);
// Waits for running handlers, so not from one. Requests that were kept stay valid.
void ulnet_service_destroy(ulnet_service* service);
// "requests", "duplicates", "busy", "rejected" or "in_progress".
int ulnet_service_counter(ulnet_service* service, const char* name, uint64_t* value);

uint32_t ulnet_request_opcode(ulnet_request* request);
// Aligned for any struct, and valid as long as the request. It is the peer's, so check it.
struct iovec ulnet_request_body(ulnet_request* request);
ulnet_process ulnet_request_client(ulnet_request* request);
// The same for each copy of a request, and different for each call.
void ulnet_request_id(ulnet_request* request, uint64_t* client, uint64_t* call);
// An earlier copy may have run, and this service does not remember it.
int ulnet_request_may_be_duplicate(ulnet_request* request);
int ulnet_request_is_cancelled(ulnet_request* request);
// On CLOCK_MONOTONIC.
int64_t ulnet_request_deadline_ns(ulnet_request* request);
unsigned ulnet_request_worker(ulnet_request* request);
uint64_t ulnet_request_bulk_source_bytes(ulnet_request* request);
uint64_t ulnet_request_bulk_sink_bytes(ulnet_request* request);

// Moves all the bytes named, from or to this offset in the client's bulk. If this returns 0, `done`
// runs, and the memory is in use until then.
int ulnet_request_read_bulk(ulnet_request* request, ulnet_bytes to, uint64_t offset,
                            ulnet_done_fn done, void* context);
int ulnet_request_write_bulk(ulnet_request* request, ulnet_bytes from, uint64_t offset,
                             ulnet_done_fn done, void* context);

// Each ends the request, whatever it returns. The body is copied.
int ulnet_request_reply(ulnet_request* request, ulnet_bytes body, int32_t status);
// The client's call fails with this negated errno, from -1 to -4095, unchanged.
int ulnet_request_fail(ulnet_request* request, int status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
