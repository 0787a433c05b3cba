// ulnet for C (C99 and later): nodes, configuration, memory, portals and RPC. Each call behaves as
// the C++ call of the same name; docs/api.md has the thread and lifetime rules of both.
//
// - A call that returns int gives 0, or a negated errno and a text in ulnet_last_error(). A status
//   in an event is 0 or a negated errno too. Running out of memory is -ENOMEM.
// - A struct that you fill starts with `struct_size`, which must be its sizeof. Zero is the default
//   of every other member. Later releases append members; one that is set and that the library
//   does not know gives -ENOTSUP. Of the other structs, only ulnet_event, ulnet_call_record and
//   ulnet_opcode_statistics can grow.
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
// The same, or a host's name: "store1", "store1@o2ib". Blocks while the system's resolver works.
int ulnet_resolve(const char* host, ulnet_nid* nid);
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
// Stops the node too. Its memory, clients, services, requests, sessions, tickets and timers may be
// destroyed before or after it; what is asked of them afterwards fails with -ESHUTDOWN.
void ulnet_node_destroy(ulnet_node* node);

// `tunables` is null, or a list of "name=value" that ends in null.
int ulnet_node_add_interface(ulnet_node* node, const char* nid, const char* const* tunables);
int ulnet_node_remove_interface(ulnet_node* node, const char* nid);
// Resolves "HOST[:PORT][@NET]". If the node has no way to that net, it gets an interface there that
// does not listen. Blocks.
int ulnet_node_reach(ulnet_node* node, const char* server, ulnet_nid* nid);
// The interfaces without 0@lo; 0 is the primary NID. -ENOENT past the last.
int ulnet_node_nid(ulnet_node* node, size_t index, ulnet_nid* nid);
// As far as the node has discovered; a NID that it has not used is its own primary.
int ulnet_node_primary_nid(ulnet_node* node, const ulnet_nid* peer, ulnet_nid* primary);
// An error, or else 0 for this node, 1 on a local net, and 1 more for each router.
int ulnet_node_distance(ulnet_node* node, const ulnet_nid* peer);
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
  ULNET_OPERATION_ALLOW_REPEATS = 1 << 3,
  ULNET_OPERATION_URGENT = 1 << 4  // It passes the other messages that wait for credits.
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
// A PUT of at most 1024 bytes, with no ACK and no event; `on_event` is not used. The payload is
// copied. -EBUSY: too many are waiting; try after a turn.
int ulnet_inject(ulnet_worker* worker, const ulnet_operation* operation);
int ulnet_unlink(ulnet_worker* worker, uint64_t buffer_id);
int ulnet_cancel(ulnet_worker* worker, uint64_t operation_id);
// Runs a task in the worker's next turn.
int ulnet_post(ulnet_worker* worker, void (*task)(void* context), void* context);

typedef struct ulnet_timer ulnet_timer;

// `expired` runs on the worker, and must not block. Only a callback of that worker, or the thread
// that drives it, may arm or disarm the timer, or destroy it while it is armed and the node runs.
int ulnet_timer_create(ulnet_worker* worker, void (*expired)(void* context), void* context,
                       ulnet_timer** timer);
// A timer that is armed moves.
int ulnet_timer_arm(ulnet_timer* timer, int64_t delay_ns);
int ulnet_timer_disarm(ulnet_timer* timer);
void ulnet_timer_destroy(ulnet_timer* timer);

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
typedef struct ulnet_session ulnet_session;

// The list is copied; the memory is not.
typedef struct ulnet_bytes {
  const struct iovec* fragments;
  size_t count;
} ulnet_bytes;

enum {
  ULNET_CALL_WAIT_FOR_SERVER = 1 << 0,  // Go on trying to reach it until the deadline.
  ULNET_CALL_CHECKSUM = 1 << 1,         // CRC32C from end to end.
  ULNET_CALL_HIGH_PRIORITY = 1 << 2,
  ULNET_CALL_LOW_PRIORITY = 1 << 3
};

// The status of a call to a portal that has no service. It is -EUNATCH.
#define ULNET_NO_SERVICE (-49)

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
  int64_t timeout_ns;       // 0 is 30 s, ULNET_NO_TIMEOUT is none, and below 0 is -EINVAL.
  uint64_t trace_id;        // The application's. It is in the records of both ends.
} ulnet_call;

typedef struct ulnet_reply {
  int32_t status;     // The application's.
  size_t size_bytes;  // How much of the call's `reply` was filled.
} ulnet_reply;

// These run once: on the worker, or inside the call that starts the work if that has ended by
// then. They must not block. `reply` is all zero unless `status` is 0.
typedef void (*ulnet_reply_fn)(void* context, int status, const ulnet_reply* reply);
typedef void (*ulnet_done_fn)(void* context, int status);

enum { ULNET_SIDE_CLIENT, ULNET_SIDE_SERVER };
enum { ULNET_PRIORITY_NORMAL, ULNET_PRIORITY_HIGH, ULNET_PRIORITY_LOW };
enum { ULNET_ARRIVED, ULNET_GONE, ULNET_RESTARTED, ULNET_EVICTED };

// One call, as one of its ends has seen it. Valid during the callback.
typedef struct ulnet_call_record {
  uint32_t side;
  uint32_t portal;
  uint32_t opcode;
  uint32_t priority;
  uint32_t copies;  // Of the request.
  int32_t status;
  ulnet_process peer;
  uint64_t trace_id;
  uint64_t bulk_bytes;
  int64_t started_ns;  // On CLOCK_MONOTONIC.
  int64_t total_ns;
  int64_t queued_ns, handler_ns, bulk_ns, network_ns;  // They add up to the total.
} ulnet_call_record;

typedef void (*ulnet_record_fn)(void* context, const ulnet_call_record* record);

enum { ULNET_RPC_NO_HISTOGRAMS = 1 << 0 };  // A flag of a client or a service.

// The callbacks may be null. They run on the worker, and must not block.
typedef struct ulnet_client_options {
  size_t struct_size;
  uint32_t flags;
  uint32_t worker;  // Where its calls run and end.
  // With this set, each service that is called is watched. `presence` is ULNET_GONE or the like.
  void (*on_server)(void* context, const ulnet_nid* server, uint32_t portal, int presence);
  ulnet_record_fn trace;  // As each call ends.
  void* context;
  int64_t server_patience_ns;  // The silence after which a service is gone; 0 is 4 s.
  int64_t slow_call_ns;        // 0 is 1 s.
} ulnet_client_options;

// Its calls run and end on this worker.
int ulnet_client_create(ulnet_node* node, unsigned worker, ulnet_client** client);
int ulnet_client_create_with(ulnet_node* node, const ulnet_client_options* options,
                             ulnet_client** client);
// Starts or stops the heartbeats that tell `on_server` whether the service is there.
int ulnet_client_watch(ulnet_client* client, const ulnet_nid* server, uint32_t portal);
int ulnet_client_unwatch(ulnet_client* client, const ulnet_nid* server, uint32_t portal);
// A lease is good only while this gives the same number, other than 0, as it did before the call
// that obtained the lease.
int ulnet_client_session(ulnet_client* client, const ulnet_nid* server, uint32_t portal,
                         uint64_t* number);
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
  uint32_t flags;
  uint32_t portal;  // 1 to 62.
  // Runs on the worker that received the request, and must not block, unless there are `threads` or
  // an `executor`. The request is yours, on any thread, until you give it to ulnet_request_reply()
  // or ulnet_request_fail().
  void (*on_request)(void* context, ulnet_request* request);
  void* context;
  size_t max_request_bytes;  // 0 is 8 KiB.
  size_t max_requests;       // Unanswered at once, on each worker; 0 is 2048.
  size_t history_bytes;      // For remembering replies; 0 is 64 MiB.
  size_t threads;            // The service starts so many to run `on_request`.
  // Or else this is called on a worker for each request. It must not block, and must have some
  // thread call run(task) exactly once, even after the service is destroyed.
  void (*executor)(void* context, void (*run)(void* task), void* task);
  // Runs on worker 0, and must not block. With this set, the service follows every client. The
  // session is valid during the callback.
  void (*on_client)(void* context, ulnet_session* session, int presence);
  ulnet_record_fn trace;       // On the worker, as each call ends.
  int64_t client_patience_ns;  // The silence after which a client is gone; 0 is 4 s.
  int64_t slow_call_ns;        // 0 is 1 s.
} ulnet_service_options;

int ulnet_service_create(ulnet_node* node, const ulnet_service_options* options,
                         ulnet_service** service);
// Waits for handlers that run on other threads. Requests that were kept stay valid.
void ulnet_service_destroy(ulnet_service* service);
// Takes no new calls, and ends once the earlier ones are answered, or with -ETIMEDOUT. A timeout of
// 0 is 30 s. If `done` is null it blocks, and returns the result.
int ulnet_service_drain(ulnet_service* service, int64_t timeout_ns, ulnet_done_fn done,
                        void* context);
// "requests", "duplicates", "busy", "rejected", "in_progress", "abandoned" or "sessions".
int ulnet_service_counter(ulnet_service* service, const char* name, uint64_t* value);

// A request that has been answered is stale. A call that returns a status gives -EINVAL for it, and
// any other aborts the program with a message.
uint32_t ulnet_request_opcode(ulnet_request* request);
uint32_t ulnet_request_priority(ulnet_request* request);
uint64_t ulnet_request_trace_id(ulnet_request* request);
// Aligned for any struct, and valid as long as the request. It is the peer's, so check it.
struct iovec ulnet_request_body(ulnet_request* request);
ulnet_process ulnet_request_client(ulnet_request* request);
// The same for each copy of a request, and different for each call.
void ulnet_request_id(ulnet_request* request, uint64_t* client, uint64_t* call);
// An earlier copy may have run, and this service does not remember it.
int ulnet_request_may_be_duplicate(ulnet_request* request);
// The client has given up or has gone.
int ulnet_request_is_cancelled(ulnet_request* request);
// Runs `cancelled` once, on the request's worker and never inside this call, if the request is or
// becomes cancelled before it is answered. An answer from another thread does not wait for it, so
// the context must outlive the request, and the request may be stale by then.
int ulnet_request_on_cancel(ulnet_request* request,
                            void (*cancelled)(void* context, ulnet_request* request),
                            void* context);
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

// Reads the client's bulk into the buffer, and at the same time makes the call `next` with the
// buffer as its bulk source. If this returns 0, both callbacks run, in either order, and the buffer
// is in use until then.
int ulnet_request_forward(ulnet_request* request, ulnet_client* client, const ulnet_call* next,
                          ulnet_bytes buffer, uint64_t offset, ulnet_done_fn received,
                          ulnet_reply_fn replied, void* context);

// Each ends the request, whatever it returns. The body is copied.
int ulnet_request_reply(ulnet_request* request, ulnet_bytes body, int32_t status);
// The client's call fails with this negated errno, from -1 to -4095, unchanged.
int ulnet_request_fail(ulnet_request* request, int status);

// ---- Sessions: a service's clients, and calls to them. Any thread may use a session.

// From now on the service follows the request's client. Destroy the handle when you are done.
int ulnet_request_session(ulnet_request* request, ulnet_session** session);
int ulnet_session_copy(ulnet_session* session, ulnet_session** copy);
// Leaves the session itself alone.
void ulnet_session_destroy(ulnet_session* session);
// Never 0, the same for all handles of one session, and different for each session of a service.
uint64_t ulnet_session_id(ulnet_session* session);
ulnet_process ulnet_session_client(ulnet_session* session);
int ulnet_session_has_ended(ulnet_session* session);
// As for a client, but to a service of the session's client; `server` is not used. They fail with
// -ECONNRESET once the session has ended.
int ulnet_session_call(ulnet_session* session, const ulnet_call* call, ulnet_reply* reply);
int ulnet_session_start(ulnet_session* session, const ulnet_call* call, ulnet_reply_fn done,
                        void* context, ulnet_ticket** ticket);

// ---- Seeing calls. Each of these calls `visit` for each entry, before it returns.

// Valid during the callback.
typedef struct ulnet_opcode_statistics {
  uint32_t side;
  uint32_t portal;
  uint32_t opcode;
  uint32_t other_opcodes;  // This entry has all opcodes beyond a worker's first 256.
  uint64_t calls;
  uint64_t errors;
  int64_t total_ns;
  uint64_t histogram[28];  // Entry i: below 2^i microseconds, and in no earlier entry.
} ulnet_opcode_statistics;

int ulnet_rpc_statistics(ulnet_node* node,
                         void (*visit)(void* context, const ulnet_opcode_statistics* entry),
                         void* context);
// Blocks.
int ulnet_rpc_calls_in_flight(ulnet_node* node, ulnet_record_fn visit, void* context);
// The latest 256.
int ulnet_rpc_slow_calls(ulnet_node* node, ulnet_record_fn visit, void* context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
