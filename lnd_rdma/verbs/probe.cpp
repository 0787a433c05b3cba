// Finds what a device can do by trying it, since capability flags mislead.
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/verbs/completion_queue.hpp"
#include "lnd_rdma/verbs/dc.hpp"
#include "lnd_rdma/verbs/device.hpp"
#include "lnd_rdma/verbs/newer_calls.hpp"
#include "lnd_rdma/verbs/queue_pair.hpp"
#include "lnd_rdma/verbs/sysfs.hpp"

namespace ulnet::rdma {
namespace {

constexpr std::uint32_t soft_roce_vendor = 0xffffff, broadcom_vendor = 0x14e4,
                        intel_vendor = 0x8086;
constexpr unsigned soft_roce_max_inline = 512;
constexpr unsigned blue_flame_bytes = 236;  // What mlx5 can write to the device with the doorbell.
constexpr unsigned min_cqe_bytes = 64;

int numa_node_of(const ibv_device& device) {
  int node = -1;
  std::ifstream{std::string{device.ibdev_path} + "/device/numa_node"} >> node;
  return node;
}

std::string refusal_unless(bool made, std::string_view what) {
  return made ? std::string{} : fail_errno(errno, "the device cannot make {}", what).detail;
}

}  // namespace

class Probe {
 public:
  explicit Probe(Device& device) : device_(device) {}
  Result<void> run();

 private:
  void try_windows(const ibv_device_attr& limits);
  void try_thread_domains();
  void try_dmabuf();
  void try_shared_receive_queue(const ibv_device_attr& limits);
  Result<void> try_queues();
  void try_dc(ibv_cq* completions);
  bool decide(const std::string& technique, bool wanted, const std::string& obstacle);

  Device& device_;
  const Settings& settings_ = device_.settings();
  Capabilities& capabilities_ = device_.capabilities_;
  Properties& properties_ = device_.properties_;
};

Result<void> probe(Device& device) { return Probe{device}.run(); }

bool Probe::decide(const std::string& technique, bool wanted, const std::string& obstacle) {
  properties_[technique] = !obstacle.empty() ? "unavailable: " + obstacle : wanted ? "on" : "off";
  return wanted && obstacle.empty();
}

Result<void> Probe::run() {
  ibv_device_attr limits{};
  ibv_port_attr port{};
  int cause = ::ibv_query_device(device_.context(), &limits);
  if (cause == 0) cause = ibv_query_port(device_.context(), device_.port(), &port);
  if (cause != 0) return fail_errno(cause, "cannot query {}", device_.name());

  Capabilities& can = capabilities_;
  ibv_device* device = device_.context()->device;
  can.transport = device->transport_type == IBV_TRANSPORT_IWARP ? Transport::iwarp
                  : port.link_layer == IBV_LINK_LAYER_ETHERNET  ? Transport::roce
                                                                : Transport::infiniband;
  can.mlx5 = ::mlx5dv_is_supported(device);
  can.soft_roce = limits.vendor_id == soft_roce_vendor;
  // Other providers take such a list without complaint, and some send other bytes: bnxt_re before
  // rdma-core 47 overlaps the entries, and irdma before 44 sends only the first.
  can.gathers_inline = can.mlx5 || can.soft_roce;
  can.flushes_by_firmware = limits.vendor_id == intel_vendor;
  can.numa_node = numa_node_of(*device);
  can.max_completions = limits.max_cqe;
  can.max_work_requests = limits.max_qp_wr;
  can.send_sge = std::min<unsigned>(settings_.send_sge, limits.max_sge);
  can.max_inline =
      settings_.max_inline.value_or(can.soft_roce ? soft_roce_max_inline : blue_flame_bytes);

  try_windows(limits);
  try_thread_domains();
  try_dmabuf();
  try_shared_receive_queue(limits);
  if (auto probed = try_queues(); !probed) return probed;

  can.inline_threshold =
      can.soft_roce ? can.max_inline : std::min(can.max_inline, blue_flame_bytes);
  decide(
      "inline", can.max_inline != 0,
      can.max_inline == 0 && settings_.max_inline != 0U ? "the device grants no inline space" : "");
  decide("chain", can.send_sge > 1, limits.max_sge > 1 ? "" : "the device has one gather entry");
  decide("compact_frames", settings_.compact_frames, "");
  decide("batch_messages", settings_.batches, "");
  decide("repost_batching", settings_.repost_batch > 1, "");

  constexpr const char* transports[] = {"InfiniBand", "RoCE", "iWARP"};
  constexpr const char* sink_keys[] = {"window", "transfer", "plain"};
  can.links = links_of_port(device_.name(), device_.port());
  properties_["device"] = device_.name();
  properties_["links"] = std::to_string(can.links);
  properties_["port"] = std::to_string(device_.port());
  properties_["transport"] = transports[static_cast<int>(can.transport)];
  properties_["numa_node"] = std::to_string(can.numa_node);
  properties_["max_inline"] = std::to_string(can.max_inline);
  properties_["send_sge"] = std::to_string(can.send_sge);
  properties_["sink_key"] = sink_keys[static_cast<int>(can.sink_key)];
  properties_["cqe_size"] = can.cqe_bytes != 0 ? std::to_string(can.cqe_bytes) : "default";
  return {};
}

// No query says whether a provider can post SEND_WITH_INV. Those with type 2 windows can.
// The flag alone misleads on bnxt_re, and the allocation alone on irdma from rdma-core 64.
void Probe::try_windows(const ibv_device_attr& limits) {
  constexpr unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  const Owned<ibv_mw> window{::ibv_alloc_mw(device_.domain(), IBV_MW_TYPE_2)};
  const std::string obstacle = (limits.device_cap_flags & type_2) == 0
                                   ? "the device has no type 2 memory windows"
                                   : refusal_unless(window != nullptr, "a type 2 memory window");
  // Only a shared queue can run out of buffers, and so make the peer retry.
  const bool binds_can_stall = capabilities_.soft_roce && settings_.shared_receive_queue;
  if (decide("memory_windows", settings_.sink_key == SinkKey::window,
             binds_can_stall ? "Soft-RoCE stalls on a bind behind a retried send, which a shared "
                               "receive queue makes likely"
                             : obstacle)) {
    capabilities_.sink_key = SinkKey::window;
  } else if (settings_.sink_key == SinkKey::plain) {
    capabilities_.sink_key = SinkKey::plain;
  } else {
    capabilities_.bounces_keep_keys = settings_.sink_key == SinkKey::window;
  }
  capabilities_.remote_invalidation =
      decide("remote_invalidation", settings_.remote_invalidation, obstacle);
}

void Probe::try_thread_domains() {
  ibv_td_init_attr attributes{};
  const Owned<ibv_td> thread_domain{::ibv_alloc_td(device_.context(), &attributes)};
  capabilities_.thread_domains =
      decide("thread_domains", settings_.thread_domains,
             refusal_unless(thread_domain != nullptr, "a thread domain"));
}

// A provider that has the call gets as far as objecting to the descriptor.
void Probe::try_dmabuf() {
  if (::ibv_reg_dmabuf_mr == nullptr) {
    capabilities_.dmabuf = decide("dmabuf", true, "it needs rdma-core 34");
    return;
  }
  const Owned<ibv_mr> region{::ibv_reg_dmabuf_mr(device_.domain(), 0, 4096, 0, -1, 0)};
  const bool missing = errno == EOPNOTSUPP || errno == EPROTONOSUPPORT || errno == ENOTTY;
  capabilities_.dmabuf = decide("dmabuf", true, missing ? "the device cannot register one" : "");
}

void Probe::try_shared_receive_queue(const ibv_device_attr& limits) {
  std::string obstacle;
  if (limits.max_srq == 0) {
    obstacle = "the device has none";
  } else if (capabilities_.transport == Transport::iwarp) {
    obstacle = "iWARP cannot make a sender wait when it is empty";
  } else if (limits.vendor_id == broadcom_vendor) {  // No query gives a provider's version.
    obstacle = "bnxt_re before rdma-core 64 crashes when a queue pair on one fails";
  }
  if (decide("shared_receive_queue", settings_.shared_receive_queue, obstacle)) {
    capabilities_.srq_depth = std::min<unsigned>(settings_.srq_depth, limits.max_srq_wr);
  }
}

Result<void> Probe::try_queues() {
  Capabilities& can = capabilities_;
  const auto make_queue = [&] { return CompletionQueue::create(device_, nullptr, 1023, 0); };
  std::string obstacle = can.mlx5 ? "" : "it needs an mlx5 device";
  can.extended_verbs = can.mlx5 && settings_.extended_verbs;
  can.cqe_bytes = can.mlx5 ? settings_.cqe_bytes : 0;

  auto completions = make_queue();
  if (!completions && can.cqe_bytes > min_cqe_bytes) {
    can.cqe_bytes = min_cqe_bytes;
    completions = make_queue();
  }
  if (!completions && can.mlx5) {
    obstacle = completions.error().message();
    can.mlx5 = can.extended_verbs = false;
    can.cqe_bytes = 0;
    completions = make_queue();
  }
  if (!completions) return completions.error();
  decide("extended_verbs", settings_.extended_verbs, obstacle);
  if (decide("scatter_to_cqe", settings_.scatter_to_cqe, obstacle)) {
    can.scatter_bytes = can.cqe_bytes / 2;
  }

  const auto queue_pair = QueuePair::create(device_, {.domain = device_.domain(),
                                                      .completions = (*completions)->handle(),
                                                      .queue_depth = settings_.peer_credits});
  if (!queue_pair) return queue_pair.error();
  can.max_inline = queue_pair->max_inline();
  can.send_sge = queue_pair->max_gather();
  try_dc((*completions)->handle());
  return {};
}

// Unlike the others this is tried only if it is wanted, since few have run it.
void Probe::try_dc(ibv_cq* completions) {
  std::string obstacle;
  if (settings_.dc && !capabilities_.extended_verbs) {
    obstacle = "it needs an mlx5 device";
  } else if (settings_.dc) {
    const auto tried = DcTarget::try_on(device_, completions);
    if (!tried) obstacle = tried.error().message();
  }
  capabilities_.dc = decide("dc", settings_.dc, obstacle);
}

}  // namespace ulnet::rdma
