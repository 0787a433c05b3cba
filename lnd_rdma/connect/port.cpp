#include "lnd_rdma/connect/port.hpp"

#include <arpa/inet.h>

#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/verbs/sysfs.hpp"

namespace ulnet::rdma {
namespace {

constexpr int listen_backlog = 1024;
constexpr std::string_view own_address_remedy =
    "Peers close the kernel's connections when another claims its NID, which breaks this host's "
    "Lustre mounts: give ulnet an address of its own";

Error cannot_listen(int cause, const Shared& shared) {
  const Settings& settings = shared.settings;
  const std::string where = to_text(socket_address(settings.address, settings.service));
  const bool beside_kernel = kernel_lnet_service() == settings.service;
  if (cause == EACCES) {
    return fail(Errc::permission_denied,
                "cannot listen on {} for RDMA: ports below 1024 need CAP_NET_BIND_SERVICE; or set "
                "another `service` on every node{}",
                where,
                beside_kernel ? fmt::format(". ko2iblnd is loaded, and may have this NID. {}",
                                            own_address_remedy)
                              : "");
  }
  if (beside_kernel) {
    return fail(Errc::address_in_use,
                "{} cannot listen on {} for RDMA: the port is in use, and ko2iblnd is loaded. {}",
                shared.nid, where, own_address_remedy);
  }
  return fail(Errc::address_in_use,
              "{} cannot listen on {} for RDMA: another interface or process does. One address "
              "and port serve one o2ib net; give each net its own address, or its own `service` "
              "on every node",
              shared.nid, where);
}

Result<void> judge_bind(int cause, const rdma_cm_id& cm_id, in_addr address, std::uint16_t port) {
  if (cause == ENODEV || cause == EADDRNOTAVAIL || (cause == 0 && cm_id.verbs == nullptr)) {
    return fail(Errc::no_device, "no RDMA device has the address {}",
                to_text(socket_address(address, 0)));
  }
  if (cause == 0) return {};
  return fail_errno(cause, "cannot bind to {} for RDMA", to_text(socket_address(address, port)));
}

Result<Owned<rdma_cm_id>> make_id_on(rdma_event_channel& channel, std::uintptr_t context) {
  rdma_cm_id* made = nullptr;
  if (::rdma_create_id(&channel, &made, reinterpret_cast<void*>(context), RDMA_PS_TCP) != 0) {
    return fail_errno(errno, "cannot make an rdma_cm id");
  }
  return Owned<rdma_cm_id>{made};
}

}  // namespace

sockaddr_in socket_address(in_addr address, std::uint16_t port) {
  return {AF_INET, htons(port), address, {}};
}

std::string to_text(const sockaddr_in& address) {
  char text[INET_ADDRSTRLEN];
  ::inet_ntop(AF_INET, &address.sin_addr, text, sizeof text);
  return address.sin_port == 0 ? text : fmt::format("{}:{}", text, ntohs(address.sin_port));
}

int bind_to(rdma_cm_id& cm_id, in_addr address, std::uint16_t port) {
  sockaddr_in source = socket_address(address, port);
  return ::rdma_bind_addr(&cm_id, reinterpret_cast<sockaddr*>(&source)) == 0 ? 0 : errno;
}

Result<void> set_type_of_service(rdma_cm_id& cm_id, std::optional<unsigned> tos) {
  auto value = static_cast<std::uint8_t>(tos.value_or(0));
  if (tos && ::rdma_set_option(&cm_id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, 1) != 0) {
    return fail_errno(errno, "cannot set the type of service");
  }
  return {};
}

Result<Owned<rdma_event_channel>> open_cm_channel(const Nid& nid) {
  (void)prepare_for_fork();  // The device reports the result.
  Owned<rdma_event_channel> channel{::rdma_create_event_channel()};
  if (!channel) {
    const int cause = errno;
    if (cause != ENODEV && cause != ENOENT) return fail_errno(cause, "cannot open rdma_cm");
    return fail(Errc::no_device, "{}: this host has no RDMA device, or rdma_ucm is not loaded",
                nid);
  }
  make_nonblocking(channel->fd);
  return channel;
}

Result<void> find_device(const Nid& nid, in_addr address) {
  const auto channel = open_cm_channel(nid);
  if (!channel) return channel.error();
  const auto trial = make_id_on(**channel, 0);
  return trial ? judge_bind(bind_to(**trial, address, 0), **trial, address, 0) : trial.error();
}

Port::Port(Shared& shared, std::uint64_t incarnation, Owned<rdma_event_channel> channel)
    : shared_(shared),
      settings_(shared.settings),
      identity_{shared.nid.nid4(),
                incarnation,
                {static_cast<std::uint16_t>(settings_.peer_credits), max_descriptor_fragments},
                std::nullopt,
                settings_.anonymous ? Role::anonymous
                : settings_.listen  ? Role::node
                                    : Role::caller,
                static_cast<std::uint16_t>(settings_.kernel_peer_credits)},
      channel_(std::move(channel)),
      queues_(shared.workers.size()) {}

// An interface that only dials would not otherwise notice that its NID is the kernel's. Without
// privilege there is no telling which addresses the kernel has.
Result<void> Port::keep_off_kernels_nid() const {
  const bool nid_is_address =
      ntohl(settings_.address.s_addr) == static_cast<std::uint32_t>(shared_.nid.nid4());
  if (!nid_is_address || kernel_lnet_service() != settings_.service) return {};
  const auto trial = make_id();
  if (!trial) return trial.error();
  const int cause = bind_to(**trial, settings_.address, settings_.service);
  if (cause == EADDRINUSE && !settings_.anonymous) {
    return fail(Errc::address_in_use,
                "{} is taken: ko2iblnd is loaded, and port {} of that address is in use. {}",
                shared_.nid, settings_.service, own_address_remedy);
  }
  if (cause == EADDRINUSE || cause == EACCES) {
    shared_.host.log(LogLevel::warning,
                     fmt::format("ko2iblnd is loaded, and may have {} too. {}, or dial no kernel",
                                 shared_.nid, own_address_remedy));
  }
  return {};
}

Result<Owned<rdma_cm_id>> Port::bind_anchor() const {
  if (!settings_.listen) {
    if (auto apart = keep_off_kernels_nid(); !apart) return apart.error();
  }
  auto anchor = make_id();
  if (!anchor) return anchor;
  // On iWARP, accepted connections inherit it.
  if (auto set = set_type_of_service(**anchor, settings_.tos); !set) return set.error();

  const std::uint16_t port = settings_.listen ? settings_.service : 0;
  const int cause = bind_to(**anchor, settings_.address, port);
  if (port != 0 && (cause == EACCES || cause == EADDRINUSE)) return cannot_listen(cause, shared_);
  if (auto bound = judge_bind(cause, **anchor, settings_.address, port); !bound)
    return bound.error();
  return anchor;
}

Result<void> Port::open() {
  auto anchor = bind_anchor();
  if (!anchor) return anchor.error();
  auto device = Device::open(**anchor, settings_);
  if (!device) return device.error();
  if (settings_.listen && ::rdma_listen(anchor->get(), listen_backlog) != 0) {
    const int cause = errno;
    return fail_errno(cause, "cannot listen on {} for RDMA",
                      to_text(socket_address(settings_.address, settings_.service)));
  }
  if (auto attached = shared_.device.attach(*device); !attached) return attached;

  anchor_ = std::move(*anchor);
  device_ = std::move(*device);
  shared_.connections_per_peer = settings_.conns_per_peer * device_->capabilities().links;
  if (const std::string& fork = device_->properties().at("fork"); !fork.starts_with("safe")) {
    shared_.log(LogLevel::warning, [&] { return fmt::format("{} is {}", shared_.nid, fork); });
  }
  if (settings_.extensions) {
    identity_.features =
        (device_->capabilities().remote_invalidation ? feature_remote_invalidation : 0) |
        (settings_.compact_frames ? feature_compact_frames : 0) |
        (settings_.batches ? feature_batches : 0);
    identity_.offers_dc = device_->capabilities().dc;
  }
  return {};
}

void Port::close() {
  awaiting_link_.clear();
  anchor_.reset();
  for (unsigned worker = 0; worker < queues_.size(); ++worker) {
    if (!std::exchange(queues_[worker], nullptr)) continue;
    shared_.tell(worker, notice::DeviceLost{link_down_cause()});
  }
  shared_.connector_tally.receive_buffer_bytes.set(0);
  dc_link_.reset();
  device_.reset();
}

Cause Port::link_down_cause() const {
  return {Errc::network_down, lnd::Health::local_dropped,
          [&] { return fmt::format("the link of {} is down", shared_.nid); }};
}

Result<Owned<rdma_cm_id>> Port::make_id(std::uint32_t context) const {
  return make_id_on(*channel_, context);
}

// A goodbye sent while the port is down reaches nobody, and it stops Soft-RoCE's connection manager
// for good. The port is asked, since a failed send can be reported before the port's event.
void Port::end_id(Owned<rdma_cm_id> cm_id) {
  if (!device_ || device_->port_is_active()) return;
  with_reserve([&] { awaiting_link_.push_back(std::move(cm_id)); });
}

Result<void> Port::make_worker_queues(unsigned worker) {
  if (queues_[worker]) return {};
  auto made = WorkerQueues::create(device_, worker);
  if (!made) return made.error();
  queues_[worker] = std::move(*made);
  if (const ReceiveQueue* shared = queues_[worker]->shared_receives()) {
    shared_.connector_tally.receive_buffer_bytes += shared->size_bytes();
  }
  return {};
}

Result<std::unique_ptr<ConnectionQueues>> Port::make_queues(unsigned worker, std::uint32_t id,
                                                            unsigned queue_depth) {
  if (auto made = make_worker_queues(worker); !made) return made.error();
  return ConnectionQueues::create(queues_[worker], id, queue_depth);
}

// An initiator and a target must have the same MTU, and each has one for all of its peers.
bool Port::suits_dc(const rdma_cm_id& cm_id) const {
  return device_->capabilities().dc && cm_id.route.num_paths > 0 &&
         (!dc_link_ || dc_link_->mtu == cm_id.route.path_rec->mtu);
}

Result<std::unique_ptr<ConnectionQueues>> Port::make_dc_queues(unsigned worker, std::uint32_t id,
                                                               rdma_cm_id& cm_id) {
  if (!suits_dc(cm_id)) {  // Another handshake has ended since this one began.
    return fail(Errc::not_supported, "its path has another MTU than the DC connections have");
  }
  if (!dc_link_) {
    const auto link = DcLink::of(cm_id, *device_);
    if (!link) return link.error();
    dc_link_ = *link;
  }
  if (auto made = make_worker_queues(worker); !made) return made.error();
  WorkerQueues& queues = *queues_[worker];
  if (queues.dc_target() == nullptr) {
    if (auto made = queues.make_dc_target(*dc_link_); !made) return made.error();
    shared_.connector_tally.receive_buffer_bytes += queues.dc_target()->receives().size_bytes();
  }
  return ConnectionQueues::create_dc(queues_[worker], id, cm_id);
}

// A worker whose queues are gone has been told so, and waits for nothing.
void Port::make_windows(const request::MakeWindows& request) {
  if (const auto& queues = queues_[request.worker]) {
    shared_.tell(request.worker, notice::MadeWindows{queues, device_->make_windows(request.count)});
  }
}

// The request may be from before the device was lost and opened again.
void Port::make_initiators(const request::MakeInitiators& request) {
  const auto& queues = queues_[request.worker];
  if (!queues || queues->dc_target() == nullptr) return;
  notice::MadeInitiators answer{queues, {}};
  const auto made = or_no_memory([&]() -> Result<void> {
    while (answer.initiators.size() < request.count) {
      auto initiator = Initiator::create(queues);
      if (!initiator) return initiator.error();
      answer.initiators.push_back(std::move(*initiator));
    }
    return {};
  });
  if (!made) shared_.log(LogLevel::warning, made.error());
  shared_.tell(request.worker, std::move(answer));
}

rdma_conn_param Port::parameters(std::uint32_t queue_pair_number, Bytes private_data) const {
  rdma_conn_param parameters{};
  parameters.private_data = private_data.data();
  parameters.private_data_len = static_cast<std::uint8_t>(private_data.size());
  parameters.flow_control = 1;
  parameters.retry_count = settings_.retry_count;
  parameters.rnr_retry_count = settings_.rnr_retry_count;
  parameters.srq = device_->capabilities().srq_depth != 0;
  parameters.qp_num = queue_pair_number;
  return parameters;
}

}  // namespace ulnet::rdma
