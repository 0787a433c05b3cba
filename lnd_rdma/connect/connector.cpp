#include "lnd_rdma/connect/connector.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

constexpr std::chrono::milliseconds reopen_interval{250};

std::uint32_t id_in(const void* context) { return static_cast<std::uint32_t>(address_of(context)); }

}  // namespace

Result<std::unique_ptr<Connector>> Connector::open(Shared& shared, std::uint64_t incarnation) {
  auto channel = open_cm_channel(shared.nid);
  if (!channel) return channel.error();
  auto connector = std::make_unique<Connector>(shared, incarnation, std::move(*channel));
  if (auto opened = connector->port_.open(); !opened) return opened.error();
  return connector;
}

std::array<int, 3> Connector::wait_fds() const {
  return {shared_.connector_wakeup.get(), port_.channel().fd,
          port_.device() != nullptr ? port_.device()->context()->async_fd : -1};
}

TimePoint Connector::step(TimePoint now) {
  contacts_.now = now;
  eventfd_t wakeups = 0;
  ::eventfd_read(shared_.connector_wakeup.get(), &wakeups);

  if (now >= reopen_at_) reopen_device();
  take_device_events();
  for (const Request& request : shared_.requests.take()) serve(request);
  take_cm_events();
  while (Contact* contact = contacts_.next_expired()) {
    if (contact->stage == Contact::Stage::pausing) {
      dialler_.try_again(*contact);
      continue;
    }
    ++tally_.timeouts;
    contacts_.break_off(*contact, {Errc::timed_out, lnd::Health::network_timeout,
                                   "it did not finish the handshake"});
  }
  return std::min(reopen_at_, contacts_.next_deadline());
}

// The contact of a Stop or a Release may have gone with the device. A DestroyInitiator needs no
// more than to be dropped on this thread.
void Connector::serve(const Request& request) {
  const auto tell = [&](const ConnectionQueues& queues, notice::Changed::Change change) {
    shared_.tell(queues.queues()->worker(), notice::Changed{queues.id(), change});
  };
  if (const auto* dial = std::get_if<request::Dial>(&request)) {
    const ProcessId peer{Nid::from_nid4(dial->peer_nid)};
    dial->spreads ? dialler_.spread(peer) : dialler_.dial(peer, shared_.host.worker_of(peer));
  } else if (const auto* stop = std::get_if<request::Stop>(&request)) {
    Contact* const contact = contacts_.find(stop->queues->id());
    if (contact != nullptr) contacts_.stopped(*contact, stop->peer_misbehaved);
    tell(*stop->queues, stop->queues->stop() ? notice::Changed::flushing : notice::Changed::gone);
    // A DC target takes a peer's frames whatever has become of the connection. So the peer is told
    // at once, and its answer says that no more will come.
    if (contact != nullptr && contact->uses_dc) contacts_.disconnect(*contact);
  } else if (const auto* release = std::get_if<request::Release>(&request)) {
    release->queues->dismantle();
    tell(*release->queues, notice::Changed::released);
    if (Contact* contact = contacts_.find(release->queues->id())) contacts_.release(*contact);
  } else if (const auto* windows = std::get_if<request::MakeWindows>(&request)) {
    port_.make_windows(*windows);
  } else if (const auto* initiators = std::get_if<request::MakeInitiators>(&request)) {
    port_.make_initiators(*initiators);
  }
}

// A bounded number, so that a flood of requests does not hold up releases and deadlines.
void Connector::take_cm_events() {
  rdma_cm_event* raw = nullptr;
  for (int left = 64; left != 0 && ::rdma_get_cm_event(&port_.channel(), &raw) == 0; --left) {
    std::array<std::byte, UINT8_MAX> copy;
    const rdma_conn_param& given = raw->param.conn;
    const std::size_t size = given.private_data != nullptr ? given.private_data_len : 0;
    std::copy_n(static_cast<const std::byte*>(given.private_data), size, copy.begin());
    const CmEvent event{raw->event, raw->status, raw->id, {copy.data(), size}};
    ::rdma_ack_cm_event(raw);
    take(event);
  }
}

void Connector::take(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    // Destroying an id that has no answer yet rejects its caller.
    if_memory_allows([&] { acceptor_.answer(Owned<rdma_cm_id>{event.cm_id}, event.private_data); });
    return;
  }
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) return lose_device("it was removed");
  if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) return lose_device("its address has moved");
  Contact* const contact = contacts_.find(id_in(event.cm_id->context));
  if (contact == nullptr) return;
  if (contact->is_dialling()) return dialler_.take(*contact, event);
  if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
    if (contact->stage != Contact::Stage::accepting) return;
    // On iWARP the initiator must send first, and on DC its first message has its address. That
    // message tells the worker.
    return port_.on_iwarp() || contact->uses_dc
               ? contacts_.enter(*contact, Contact::Stage::connected)
               : contacts_.establish(*contact);
  }
  const auto why = [&] {
    return event.type == RDMA_CM_EVENT_DISCONNECTED
               ? "it closed the connection"
               : fmt::format("the connection ended with {}, status {}",
                             ::rdma_event_str(event.type), event.status);
  };
  contacts_.break_off(*contact, {Errc::connection_lost, lnd::Health::remote_dropped, why});
  if (contact->uses_dc) {
    shared_.tell(contact->worker, notice::Changed{contact->id, notice::Changed::last_receive});
  }
}

void Connector::take_device_events() {
  if (port_.device() != nullptr && !std::exchange(link_checked_, true)) {
    set_link(port_.device()->port_is_active());
  }
  ibv_async_event event{};
  while (port_.device() != nullptr &&
         ::ibv_get_async_event(port_.device()->context(), &event) == 0) {
    ++tally_.async_events;
    const ibv_event_type type = event.event_type;
    const bool of_queue_pair = type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                               type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_COMM_EST ||
                               type == IBV_EVENT_QP_LAST_WQE_REACHED;
    // Whoever destroys the queue pair waits for the acknowledgement.
    const std::uint32_t id = of_queue_pair ? id_in(event.element.qp->qp_context) : 0;
    const int port = event.element.port_num;
    ::ibv_ack_async_event(&event);
    if (of_queue_pair) {
      take_queue_pair_event(type, id);
    } else if (type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR) {
      if (port == port_.device()->port()) set_link(type == IBV_EVENT_PORT_ACTIVE);
    } else if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
               type == IBV_EVENT_SRQ_ERR) {
      lose_device(::ibv_event_type_str(type));
    }
  }
}

void Connector::take_queue_pair_event(ibv_event_type type, std::uint32_t connection_id) {
  // Any other error at a DC target is one initiator's, and that has been told.
  if (connection_id == dc_target_id && type == IBV_EVENT_QP_FATAL) {
    return lose_device("a DC target has failed");
  }
  Contact* const contact = contacts_.find(connection_id);
  if (contact == nullptr || contact->is_dialling()) return;
  if (type == IBV_EVENT_COMM_EST) {
    ::rdma_notify(contact->cm_id.get(), type);
    return;
  }
  const auto why = [&] {
    return fmt::format("the queue pair failed: {}", ::ibv_event_type_str(type));
  };
  contacts_.break_off(*contact, {Errc::connection_lost, lnd::Health::remote_dropped, why});
  if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    shared_.tell(contact->worker, notice::Changed{contact->id, notice::Changed::last_receive});
  }
}

void Connector::set_link(bool up) {
  if (up) port_.link_returned();
  if (shared_.link_up.exchange(up) == up) return;
  // First, so that the core does not send the failed messages this way again.
  shared_.host.link_changed(up);
  if (up) return;
  ++tally_.port_downs;
  contacts_.break_off_all(port_.link_down_cause(), false);
}

void Connector::lose_device(std::string_view why) {
  if (port_.device() == nullptr) return;
  ++tally_.device_resets;
  shared_.log(LogLevel::error, [&] {
    return fmt::format("{} has lost {}: {}", shared_.nid, port_.device()->name(), why);
  });
  shared_.device.mark_lost();
  set_link(false);
  // The kernel cannot finish a removal until every id on the device is destroyed.
  contacts_.break_off_all(port_.link_down_cause(), true);
  port_.close();
  reopen_at_ = contacts_.now + reopen_interval;
}

void Connector::reopen_device() {
  reopen_at_ = contacts_.now + reopen_interval;
  if (!shared_.device.is_free()) return;
  if (const auto opened = or_no_memory([&] { return port_.open(); }); !opened) {
    if (opened.code() != Errc::no_device) shared_.log(LogLevel::warning, opened.error());
    return;
  }
  reopen_at_ = TimePoint::max();
  link_checked_ = false;
  shared_.log(LogLevel::info,
              [&] { return fmt::format("{} has {} again", shared_.nid, port_.device()->name()); });
}

}  // namespace ulnet::rdma
