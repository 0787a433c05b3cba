// One side of a reliable connection, on plain verbs and rdma_cm. What a test does not examine
// throws when it fails.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace verbs_test {

using Bytes = std::vector<std::byte>;

// Calls `turn` until it returns true. Throws, naming `what`, after a minute.
void wait_until(const std::string& what, const std::function<bool()>& turn);

struct CmNotice {
  rdma_cm_event_type type;
  int status;
  Bytes private_data;
};

class RawEndpoint {
 public:
  static constexpr size_t slot_bytes = 4096;
  static constexpr size_t slot_count = 64;

  // `while_waiting` drives whatever else has to run for an event to come.
  explicit RawEndpoint(
      std::string address, std::function<void()> while_waiting = [] {});
  ~RawEndpoint();
  RawEndpoint(const RawEndpoint&) = delete;
  RawEndpoint& operator=(const RawEndpoint&) = delete;

  // What the next queue pair asks for; afterwards, what it was granted.
  ibv_qp_cap capacity{.max_send_wr = 32,
                      .max_recv_wr = slot_count,
                      .max_send_sge = 3,
                      .max_recv_sge = 1,
                      .max_inline_data = 0};
  uint8_t rnr_retry_count = 7;
  bool shares_receives = false;

  void listen(uint16_t port);
  // Resolves the route and makes the queue pair.
  void prepare(const std::string& peer, uint16_t port);
  void connect(std::span<const std::byte> private_data = {});
  // Waits for a request and makes the queue pair for it.
  CmNotice await_request();
  void accept(std::span<const std::byte> private_data = {});
  void reject(std::span<const std::byte> private_data);
  CmNotice await_event();
  std::optional<CmNotice> poll_event();
  // Destroys the connection's objects, as the end of its process would. A listener stays.
  void close();

  // Registered for local write and for windows.
  std::span<std::byte> slot(size_t index);
  ibv_sge entry(size_t slot_index, size_t size, size_t offset = 0);
  void post_receive(size_t slot_index, size_t size = slot_bytes);
  // Returns what ibv_post_send does.
  int post(ibv_send_wr request, std::vector<ibv_sge> entries = {});
  ibv_wc await_completion();
  std::optional<ibv_wc> poll_completion();
  // Binds a new window over part of a slot, and waits for that. Returns its key.
  uint32_t expose(size_t slot_index, size_t size);

  rdma_cm_id* id() const { return id_; }
  ibv_pd* domain() const { return domain_; }
  ibv_cq* completion_queue() const { return completion_queue_; }
  ibv_srq* shared_queue() const { return shared_queue_; }

 private:
  void create_queues();

  std::string address_;
  std::function<void()> while_waiting_;
  Bytes memory_;
  rdma_event_channel* channel_;
  rdma_cm_id* listener_ = nullptr;
  rdma_cm_id* id_ = nullptr;
  ibv_pd* domain_ = nullptr;
  ibv_mr* region_ = nullptr;
  ibv_comp_channel* completion_channel_ = nullptr;
  ibv_cq* completion_queue_ = nullptr;
  ibv_srq* shared_queue_ = nullptr;
  std::vector<ibv_mw*> windows_;
};

// Each is signalled.
ibv_send_wr send_request(unsigned flags = 0);
ibv_send_wr write_request(uint64_t address, uint32_t key);
ibv_send_wr invalidating_request(ibv_wr_opcode opcode, uint32_t key);

}  // namespace verbs_test
