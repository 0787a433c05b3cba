// Controls a test double of libibverbs, librdmacm and mlx5dv. See README.md in this folder.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace verbs_double {

enum class Support { absent, broken, sound };

// How a provider answers the sizes that a new queue pair asks for.
enum class Sizing {
  exact,     // Grants what was asked, and refuses more than the limits.
  clamping,  // As `exact`, but lowers the inline size to the limit in silence.
  mlx5,      // Rounds to 64-byte blocks and to a ring of a power of two.
  rxe,       // Gather entries and inline bytes share one area.
};

struct Profile {
  std::string name;
  std::string device_prefix;
  uint32_t vendor_id = 0;
  Sizing sizing = Sizing::exact;
  uint32_t max_sge = 0;
  uint32_t max_inline_bytes = 0;
  uint32_t max_queue_wrs = 16384;
  uint32_t max_cq_entries = 4194303;
  bool windows = true;
  bool advertises_windows = true;
  bool send_with_invalidate = true;
  bool shared_receive_queue = true;
  // As Soft-RoCE in Linux 6.1: no event for a queue pair's error or its last request, no flush of a
  // receive posted after the error, the kernel's bit in place of IBV_WC_WITH_INV, and a window
  // that opens its whole region.
  bool soft_roce_quirks = false;
  bool thread_domains = false;
  bool dmabuf = false;
  bool mlx5dv = false;
  bool pins_queues = true;  // Queues count towards the locked-memory limit.
  Support work_request_api = Support::absent;
  Support extended_polling = Support::absent;

  static Profile mlx5();
  static Profile rxe();
  static Profile three_sge();
  static Profile no_inline();
  static Profile no_windows();
  static std::vector<Profile> all();
  // Throws if no profile has the name.
  static Profile named(const std::string& name);
};

// What a device has been asked to do since it was added.
struct Counters {
  uint64_t doorbells = 0;  // Calls of ibv_post_send or ibv_wr_complete that posted something.
  uint64_t work_requests = 0;
  uint64_t signalled = 0;
  uint64_t sends = 0;  // Of every kind, the next three included.
  uint64_t inline_sends = 0;
  uint64_t gathered_sends = 0;  // By reference, with more than one entry.
  uint64_t sends_with_invalidate = 0;
  uint64_t writes = 0;
  uint64_t binds = 0;
  uint64_t local_invalidates = 0;
  uint64_t builder_requests = 0;  // Made with ibv_wr_*.
  uint64_t receive_posts = 0;     // Calls, not buffers.
  uint64_t receive_buffers = 0;
  uint64_t received = 0;
  uint64_t extended_polls = 0;  // Completions taken with ibv_start_poll or ibv_next_poll.
  uint64_t rnr_waits = 0;       // Sends that found no receive buffer at the peer.
  uint64_t registrations = 0;
  uint64_t relaxed_registrations = 0;
  uint64_t refused_queue_pairs = 0;
  uint64_t connects = 0;
  uint64_t rejects = 0;

  Counters operator-(const Counters& earlier) const;
};

// What a device holds now.
struct Usage {
  size_t queue_pairs = 0;
  size_t thread_domain_queue_pairs = 0;
  size_t shared_receive_queues = 0;
  size_t regions = 0;
  size_t registered_bytes = 0;
  size_t remotely_writable_bytes = 0;  // Through a region's own key or a bound window.
  size_t bound_windows = 0;
  size_t posted_receive_bytes = 0;
};

struct Adapter;

// A handle to a device with one port. Valid while its Fabric lives; any thread may call.
class Device {
 public:
  explicit Device(Adapter& adapter) : adapter_(&adapter) {}

  void add_address(const std::string& ipv4);
  // Only the name changes: it connects as before.
  void claim_to_be_iwarp();
  Counters counters() const;
  Usage usage() const;

  // A paused device executes its send queues only in step(). It still receives.
  void set_paused(bool paused);
  void step();
  // Executes sends but withholds their completions, as when acknowledgements are late.
  void set_completions_held(bool held);

  void set_port_up(bool up);
  // Nothing passes between the two, and neither is told. Requests wait for expire_retries(), and a
  // connection request is lost.
  void set_parted(const Device& other, bool parted);
  // Fails each request that waits because its peer is parted from this device.
  void expire_retries();
  // Nothing is flushed after removal. The old contexts stay dead after restore().
  void remove();
  void restore();
  void fail_queue_pairs();
  void fail_completion_queues();
  void fail_shared_receive_queues();
  void announce_address_change();
  // As bnxt_re before rdma-core 47: ibv_post_send fails on a queue pair in the error state.
  void refuse_posts_after_error();
  // Lets `successes` more objects be made, then refuses one with ENOMEM.
  void fail_creation_after(unsigned successes);
  bool creation_failure_pending() const;

 private:
  Adapter* adapter_;
};

// Whether this thread is inside the double, whose own allocations a test must not fail.
bool is_running_here();

// The devices and the network between them. The C interfaces have no handle to hang it on, so
// there is one at a time.
class Fabric {
 public:
  Fabric();
  ~Fabric();
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;

  Device add_device(const Profile& profile, const std::string& ipv4);

  // Each misuse of the interfaces since the last call, in words.
  std::vector<std::string> take_violations();
  // The objects that have not been destroyed, as "2 queue pairs".
  std::vector<std::string> live_objects() const;

  void set_memlock_limit(size_t bytes);
  size_t locked_bytes() const;
  // Whether ports below 1024 can be bound. They can at first.
  void set_privileged(bool privileged);
  // Fails each send that waits for a receive buffer, unless its retry count is unlimited.
  void expire_rnr_retries();

  // From now on, counts each call that can fail, by the name of the double's function for it.
  // Counting allocates.
  void count_calls();
  std::map<std::string, unsigned> counted_calls() const;
  // Lets `successes` more such calls pass, then fails one. A call that destroys its object still
  // does so, as when the device has gone.
  void fail_call(const std::string& call, unsigned successes, int error);
  bool call_failure_pending() const;

  // For measuring the caller's CPU cost. A post executes at once, with no lock and no check of
  // keys. Of data sent by reference, only a SEND's first entry
  // moves. While it is on, one thread makes all posts and polls, and no object comes or goes.
  void set_instant(bool instant);
};

}  // namespace verbs_double
