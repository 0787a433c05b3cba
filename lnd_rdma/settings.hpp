// An interface's tunables, checked against each other and typed.
#pragma once

#include <netinet/in.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <ulnet/lnd/admission.hpp>
#include <ulnet/lnd/driver.hpp>
#include <ulnet/support/counter.hpp>

namespace ulnet::rdma {

inline constexpr unsigned max_batch = 64;  // Of work requests in a post, or completions in a poll.
inline constexpr unsigned max_gather_entries = 32;
inline constexpr unsigned max_dc_initiators = 1024;  // Of one worker.

enum class SendPath : std::uint8_t { automatic, inlined, chain, copy };
enum class SinkKey : std::uint8_t { window, transfer, plain };
// What a caller is that dials from a port which any user of its host can bind.
enum class HighPorts : std::uint8_t { believed, user_processes, rejected };
enum class Scope : std::uint8_t { none, where_needed, all };

std::span<const lnd::Tunable> declared_tunables();

struct Settings {
  static Result<Settings> from(const lnd::Tunables& given, const Nid& nid, unsigned worker_count);

  in_addr address{};
  std::uint16_t service = 0;
  bool listen = false, use_privileged_port = false;
  HighPorts high_ports = HighPorts::believed;
  bool anonymous = false, check_address = false;
  lnd::AdmissionLimits admission;
  unsigned peer_credits = 0, kernel_peer_credits = 0, peer_credits_hiw = 0, conns_per_peer = 0;
  Duration timeout{}, keepalive{};
  std::uint8_t retry_count = 0, rnr_retry_count = 0, min_rnr_timer = 0;
  std::optional<unsigned> ack_timeout, tos, max_inline;
  unsigned send_sge = 0;
  SinkKey sink_key = SinkKey::window;
  Scope expose_gaps = Scope::none;  // Needed by device memory; moot under a plain key.
  Scope clear_sinks = Scope::none;  // Needed by a router. With `none`, no canaries either.
  std::size_t staging_bytes = 0;
  bool extensions = false, remote_invalidation = false, compact_frames = false, batches = false;
  bool scatter_to_cqe = false, scatter_unsignalled = false;
  unsigned cqe_bytes = 0;
  unsigned repost_batch = 0, srq_depth = 0;
  bool shared_receive_queue = false, thread_domains = false, extended_verbs = false;
  bool dc = false;
  unsigned dc_initiators = 0;
  // How long a closing endpoint waits for its peers' devices to take what it has posted.
  Duration linger = std::chrono::milliseconds{250};

  Duration handshake_time() const {
    return std::max<Duration>(std::chrono::seconds{5}, timeout / 4);
  }
};

// Those that change while workers read them.
struct LiveSettings {
  void update(const lnd::Tunables& given);
  unsigned inline_threshold_or(unsigned automatic) const {
    const int threshold = inline_threshold.get();
    return threshold < 0 ? automatic : static_cast<unsigned>(threshold);
  }

  Published<SendPath> send_path;
  Published<int> inline_threshold;  // Negative for `auto`.
  Published<unsigned> chain_threshold, chain_fragment_threshold, register_threshold;
  Published<unsigned> signal_interval, doorbell_batch, poll_batch;
};

}  // namespace ulnet::rdma
