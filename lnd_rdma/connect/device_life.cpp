// Finding the device, following its port, and starting again when it has gone or failed.
#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_rdma/connect/connector.hpp"

namespace ulnet::rdma {
namespace {

constexpr std::chrono::milliseconds reopen_interval{250};
constexpr int listen_backlog = 1024;

}  // namespace

Result<void> Connector::open_device() {
  auto anchor = bind_anchor(*channel_, shared_);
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
  link_checked_ = false;
  shared_.connections_per_peer = settings_.conns_per_peer * device_->capabilities().links;
  if (const std::string& fork = device_->properties().at("fork"); !fork.starts_with("safe")) {
    shared_.log(LogLevel::warning, [&] { return fmt::format("{} is {}", shared_.nid, fork); });
  }
  if (settings_.extensions) {
    identity_.features =
        (device_->capabilities().remote_invalidation ? feature_remote_invalidation : 0) |
        (settings_.compact_frames ? feature_compact_frames : 0);
  }
  return {};
}

void Connector::take_device_events() {
  if (device_ && !std::exchange(link_checked_, true)) set_link(device_->port_is_active());
  ibv_async_event event{};
  while (device_ && ::ibv_get_async_event(device_->context(), &event) == 0) {
    ++tally_.async_events;
    const ibv_event_type type = event.event_type;
    const bool of_queue_pair = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                               type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_COMM_EST ||
                               type == IBV_EVENT_QP_LAST_WQE_REACHED;
    // Whoever destroys the queue pair waits for the acknowledgement.
    const void* context = of_queue_pair ? event.element.qp->qp_context : nullptr;
    const int port = event.element.port_num;
    ::ibv_ack_async_event(&event);
    handle(type, port, context);
  }
}

void Connector::handle(ibv_event_type type, int port, const void* queue_pair_context) {
  switch (type) {
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
      if (port == device_->port()) set_link(type == IBV_EVENT_PORT_ACTIVE);
      return;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
      return lose_device(::ibv_event_type_str(type));
    default:
      break;
  }

  Contact* contact = find_contact(queue_pair_context);
  if (contact == nullptr || contact->is_dialling()) return;
  if (type == IBV_EVENT_COMM_EST) {
    ::rdma_notify(contact->cm_id.get(), type);
    return;
  }
  break_off(*contact,
            {Errc::connection_lost, lnd::Health::remote_dropped,
             [&] { return fmt::format("the queue pair failed: {}", ::ibv_event_type_str(type)); }});
  if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    shared_.tell(contact->worker, notice::LastReceive{contact->id});
  }
}

Cause Connector::link_down_cause() const {
  return {Errc::network_down, lnd::Health::local_dropped,
          [&] { return fmt::format("the link of {} is down", shared_.nid); }};
}

void Connector::set_link(bool up) {
  if (up) awaiting_link_.clear();
  if (shared_.link_up.exchange(up) == up) return;
  // First, so that the core does not send the failed messages this way again.
  shared_.host.link_changed(up);
  if (up) return;
  ++tally_.port_downs;
  for (auto next = contacts_.begin(); next != contacts_.end();) {
    break_off(next++->second, link_down_cause());
  }
}

void Connector::lose_device(std::string_view why) {
  if (!device_) return;
  ++tally_.device_resets;
  shared_.log(LogLevel::error,
              [&] { return fmt::format("{} has lost {}: {}", shared_.nid, device_->name(), why); });
  shared_.device.mark_lost();
  set_link(false);

  // The kernel cannot finish a removal until every id on the device is destroyed.
  while (!contacts_.empty()) {
    Contact& contact = contacts_.begin()->second;
    contact.is_dialling() ? end_dial(contact, link_down_cause()) : release(contact.id);
  }
  awaiting_link_.clear();
  anchor_.reset();
  for (unsigned worker = 0; worker < queues_.size(); ++worker) {
    if (!std::exchange(queues_[worker], nullptr)) continue;
    shared_.tell(worker, notice::DeviceLost{link_down_cause()});
  }
  tally_.receive_buffer_bytes.set(0);
  device_.reset();
  reopen_at_ = now_ + reopen_interval;
}

void Connector::reopen_device() {
  reopen_at_ = now_ + reopen_interval;
  if (!shared_.device.is_free()) return;
  if (const auto opened = or_no_memory([&] { return open_device(); }); !opened) {
    if (opened.code() != Errc::no_device) shared_.log(LogLevel::warning, opened.error());
    return;
  }
  reopen_at_ = TimePoint::max();
  shared_.log(LogLevel::info,
              [&] { return fmt::format("{} has {} again", shared_.nid, device_->name()); });
}

}  // namespace ulnet::rdma
