#include "lnd_rdma/settings.hpp"

#include <arpa/inet.h>
#include <sys/resource.h>

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

constexpr unsigned default_timeout_s = 50;
constexpr unsigned default_peer_credits = 32, tuned_kernel_credits = 128;
constexpr std::size_t mebibyte = 1 << 20;

// clang-format off
constexpr lnd::Tunable rdma_tunables[] = {
    {"service", "987", 1, 65535, {}, false, "the port to listen on and to dial"},
    {"address", "", 0, 0, "*", false, "bind and dial from this IPv4 address, not the NID's"},
    {"accept", "all", 0, 0, "all|none", false, "none does not listen"},
    {"use_privileged_port", "1", 0, 1, {}, false, "dial from a port below 1024 if allowed"},
    {"require_privileged_port", "auto", 0, 1, "auto", false, "1 rejects callers from other ports, and 0 believes them"},
    {"anonymous", "0", 0, 1, {}, false, "do not listen, and be a user process to ulnet peers"},
    {"check_address", "1", 0, 1, "auto", false, "a caller's NID must be its address"},
    lnd::allow_nids_tunable,
    lnd::max_connections_tunable,
    lnd::max_connections_per_address_tunable("1024"),
    lnd::max_handshakes_tunable,
    {"credits", "4096", 1, 1 << 20, {}, false, "sends in progress on the interface"},
    {"peer_credits", "32", 2, 255, {}, false, "queue depth, and sends in progress to one peer NID"},
    {"kernel_peer_credits", "auto", 2, 255, "auto", false, "a deeper queue that a kernel peer may have"},
    {"peer_credits_hiw", "0", 0, 254, {}, false, "credits owed before a NOOP; 0 is half"},
    {"conns_per_peer", "1", 1, 16, {}, false, "connections dialled to each peer, for each link of a bond"},
    {"timeout", "50", 0, 86400, {}, false, "seconds that a transfer may stand still"},
    {"keepalive", "100", 0, 86400, {}, false, "seconds of silence before a NOOP; 0 sends none"},
    {"retry_count", "7", 0, 7, {}, false, "transport retries"},
    {"ack_timeout", "auto", 1, 31, "auto", false, "a retry follows after 4.096 us * 2^n"},
    {"rnr_retry_count", "7", 0, 7, {}, false, "the peer's retries when we have no buffer"},
    {"min_rnr_timer", "12", 0, 31, {}, false, "the pause between those, as InfiniBand encodes it"},
    {"tos", "-1", -1, 255, {}, false, "type of service; -1 leaves it"},
    {"send_path", "auto", 0, 0, "auto|inline|chain|copy", true, "the path of small payloads"},
    {"inline_threshold", "auto", 0, 4096, "auto", true, "inline messages up to this size"},
    {"chain_threshold", "64", 0, 4096, {}, true, "copy smaller payloads"},
    {"chain_fragment_threshold", "64", 0, 4096, {}, true, "copy fragments smaller on average"},
    {"register_threshold", "204800", 0, 2 << 20, {}, true, "bounce smaller unregistered bulk"},
    {"max_inline", "auto", 0, 1024, "auto", false, "the inline size to ask for"},
    {"send_sge", "16", 1, max_gather_entries, {}, false, "the gather entries to ask for"},
    {"sink_key", "window", 0, 0, "window|transfer|plain", false, "how a bulk sink is exposed"},
    {"expose_gaps", "auto", 0, 1, "auto", false, "a sink's key may cover the gaps between its fragments"},
    {"clear_sinks", "auto", 0, 1, "auto", false, "1 zeroes every bulk sink; 0 takes a peer's word that it wrote"},
    {"staging_memory", "auto", 1, 65536, "auto", false, "MiB pinned for transfers, per worker"},
    {"extensions", "1", 0, 1, {}, false, "offer and answer the ulnet extension"},
    {"remote_invalidation", "auto", 0, 1, "auto", false, "the peer's last message revokes a window"},
    {"compact_frames", "auto", 0, 1, "auto", false, "short headers between ulnet peers"},
    {"batch_messages", "auto", 0, 1, "auto", false, "tiny messages to a ulnet peer share a SEND"},
    {"scatter_to_cqe", "auto", 0, 1, "auto", false, "mlx5: small messages arrive in the completion"},
    {"cqe_size", "auto", 0, 0, "auto|64|128", false, "mlx5: bytes in a completion entry"},
    {"scatter_unsignalled", "0", 0, 1, {}, false, "mlx5: allow requester scatter to CQE"},
    {"signal_interval", "64", 1, 1024, {}, true, "work requests for each completion, at most"},
    {"doorbell_batch", "64", 1, max_batch, {}, true, "the most work requests in one post"},
    {"poll_batch", "32", 1, max_batch, {}, true, "the most completions in one poll"},
    {"repost_batch", "8", 1, max_batch, {}, false, "receive buffers reposted together"},
    {"shared_receive_queue", "0", 0, 1, {}, false, "one receive queue for each worker"},
    {"srq_depth", "256", 16, 16384, {}, false, "the buffers of that queue"},
    {"thread_domains", "auto", 0, 1, "auto", false, "lock-free queues for each worker"},
    {"extended_verbs", "auto", 0, 1, "auto", false, "mlx5: ibv_wr_* and extended polling"},
    {"dc", "0", 0, 1, {}, false, "mlx5: no queue pair for each ulnet peer that has this too"},
    {"dc_initiators", "16", 1, max_dc_initiators, {}, false, "DC peers that a worker sends to at once"},
};
// clang-format on

Scope scope_of(const lnd::Tunables& given, std::string_view name) {
  if (given.is(name, "auto")) return Scope::where_needed;
  return given.flag(name) ? Scope::all : Scope::none;
}

// Null if there is none.
const char* contradiction(const lnd::Tunables& given, const Settings& settings) {
  const std::pair<bool, const char*> rules[] = {
      {given.is("send_path", "inline") && given.is("max_inline", "0"),
       "send_path=inline needs max_inline above 0"},
      {given.is("send_path", "chain") && settings.send_sge == 1,
       "send_path=chain needs send_sge above 1"},
      {given.is("remote_invalidation", "1") && !settings.extensions,
       "remote_invalidation=1 needs extensions=1"},
      {given.is("compact_frames", "1") && !settings.extensions,
       "compact_frames=1 needs extensions=1"},
      {given.is("batch_messages", "1") && !settings.compact_frames,
       "batch_messages=1 needs compact_frames"},
      {settings.scatter_unsignalled && !settings.scatter_to_cqe,
       "scatter_unsignalled=1 needs scatter_to_cqe"},
      {given.is("scatter_to_cqe", "1") && settings.cqe_bytes == 64 && !settings.compact_frames,
       "scatter_to_cqe=1 with cqe_size=64 needs compact_frames, since no other message fits"},
      {settings.shared_receive_queue && settings.rnr_retry_count != 7,
       "shared_receive_queue=1 needs rnr_retry_count=7, since a burst can empty the queue"},
      {settings.dc && !(settings.extensions && settings.extended_verbs),
       "dc=1 needs extensions and extended_verbs"},
      {settings.dc && settings.rnr_retry_count != 7,
       "dc=1 needs rnr_retry_count=7, since a burst can empty the shared receive queue"},
      {settings.dc && settings.sink_key == SinkKey::plain,
       "dc=1 rules out sink_key=plain, since nothing could stop a peer's late write"},
      {settings.dc && settings.scatter_to_cqe && settings.cqe_bytes == 64,
       "dc=1 scatters only with cqe_size=128; with 64, set scatter_to_cqe=0"},
      {(settings.shared_receive_queue || settings.dc) &&
           settings.repost_batch > settings.srq_depth / 2,
       "repost_batch must not exceed half of srq_depth"},
      {settings.peer_credits_hiw >= settings.peer_credits,
       "peer_credits_hiw must be below peer_credits"},
      {settings.high_ports == HighPorts::rejected && !settings.listen,
       "require_privileged_port=1 needs accept=all"},
  };
  for (const auto& [broken, rule] : rules) {
    if (broken) return rule;
  }
  return nullptr;
}

std::size_t automatic_staging_bytes(unsigned workers) {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return std::min<std::size_t>(64 * mebibyte, limit.rlim_cur / 8 / workers);
}

}  // namespace

std::span<const lnd::Tunable> declared_tunables() { return rdma_tunables; }

Result<Settings> Settings::from(const lnd::Tunables& given, const Nid& nid, unsigned worker_count) {
  const auto enabled = [&](std::string_view name) { return !given.is(name, "0"); };
  Settings settings;

  if (nid.is_large()) {
    return fail(Errc::invalid_argument, "{}: an o2ib NID must have an IPv4 address", nid);
  }
  settings.address.s_addr = htonl(static_cast<std::uint32_t>(nid.nid4()));
  if (const std::string& text = given.text("address");
      !text.empty() && ::inet_pton(AF_INET, text.c_str(), &settings.address) != 1) {
    return fail(Errc::invalid_argument, "invalid value '{}' for address: expected an IPv4 address",
                text);
  }
  settings.service = given.count("service");
  settings.anonymous = enabled("anonymous");
  settings.listen = given.is("accept", "all") && !settings.anonymous;
  settings.use_privileged_port = enabled("use_privileged_port");
  // Where any user could listen on the service port, a low source port would prove nothing more.
  if (given.is("require_privileged_port", "1")) settings.high_ports = HighPorts::rejected;
  if (given.is("require_privileged_port", "auto") && settings.service < IPPORT_RESERVED) {
    settings.high_ports = HighPorts::user_processes;
  }
  settings.check_address = enabled("check_address");
  auto admission = lnd::AdmissionLimits::from(given);
  if (!admission) return admission.error();
  settings.admission = *std::move(admission);

  settings.peer_credits = given.count("peer_credits");
  const bool untuned = settings.peer_credits == default_peer_credits && enabled("extensions");
  settings.kernel_peer_credits = given.count_unless("kernel_peer_credits", "auto")
                                     .value_or(untuned ? tuned_kernel_credits : 0);
  settings.peer_credits_hiw = given.count("peer_credits_hiw");
  settings.conns_per_peer = given.count("conns_per_peer");
  settings.timeout =
      std::chrono::seconds{given.count_unless("timeout", "0").value_or(default_timeout_s)};
  settings.keepalive = std::chrono::seconds{given.count("keepalive")};
  settings.retry_count = given.count("retry_count");
  settings.rnr_retry_count = given.count("rnr_retry_count");
  settings.min_rnr_timer = given.count("min_rnr_timer");
  settings.ack_timeout = given.count_unless("ack_timeout", "auto");
  settings.tos = given.count_unless("tos", "-1");

  settings.max_inline = given.count_unless("max_inline", "auto");
  settings.send_sge = given.count("send_sge");
  if (given.is("sink_key", "transfer")) settings.sink_key = SinkKey::transfer;
  if (given.is("sink_key", "plain")) settings.sink_key = SinkKey::plain;
  settings.expose_gaps = scope_of(given, "expose_gaps");
  settings.clear_sinks = scope_of(given, "clear_sinks");
  settings.staging_bytes = given.is("staging_memory", "auto")
                               ? automatic_staging_bytes(worker_count)
                               : given.count("staging_memory") * mebibyte;

  settings.extensions = enabled("extensions");
  settings.remote_invalidation = settings.extensions && enabled("remote_invalidation");
  settings.compact_frames = settings.extensions && enabled("compact_frames");
  settings.batches = settings.compact_frames && enabled("batch_messages");
  settings.scatter_to_cqe = enabled("scatter_to_cqe");
  settings.scatter_unsignalled = enabled("scatter_unsignalled");
  settings.cqe_bytes =
      given.count_unless("cqe_size", "auto").value_or(settings.scatter_to_cqe ? 128 : 64);
  settings.repost_batch = given.count("repost_batch");
  settings.shared_receive_queue = enabled("shared_receive_queue");
  settings.srq_depth = given.count("srq_depth");
  settings.thread_domains = enabled("thread_domains");
  settings.extended_verbs = enabled("extended_verbs");
  settings.dc = enabled("dc");
  settings.dc_initiators = given.count("dc_initiators");

  if (const char* rule = contradiction(given, settings)) {
    return fail(Errc::invalid_argument, "contradictory settings for {}: {}", nid, rule);
  }
  return settings;
}

void LiveSettings::update(const lnd::Tunables& given) {
  send_path.set(given.is("send_path", "inline")  ? SendPath::inlined
                : given.is("send_path", "chain") ? SendPath::chain
                : given.is("send_path", "copy")  ? SendPath::copy
                                                 : SendPath::automatic);
  inline_threshold.set(given.is("inline_threshold", "auto")
                           ? -1
                           : static_cast<int>(given.count("inline_threshold")));
  chain_threshold.set(given.count("chain_threshold"));
  chain_fragment_threshold.set(given.count("chain_fragment_threshold"));
  register_threshold.set(given.count("register_threshold"));
  signal_interval.set(given.count("signal_interval"));
  doorbell_batch.set(given.count("doorbell_batch"));
  poll_batch.set(given.count("poll_batch"));
}

}  // namespace ulnet::rdma
