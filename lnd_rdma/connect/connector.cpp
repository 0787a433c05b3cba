// The connector's loop, and what dialled and accepted connections have in common.
#include "lnd_rdma/connect/connector.hpp"

#include <algorithm>
#include <cerrno>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {

Connector::Connector(Shared& shared, std::uint64_t incarnation)
    : shared_(shared),
      settings_(shared.settings),
      tally_(shared.connector_tally),
      identity_{shared.nid.nid4(),
                incarnation,
                {static_cast<std::uint16_t>(settings_.peer_credits), max_descriptor_fragments},
                std::nullopt,
                settings_.anonymous ? Role::anonymous
                : settings_.listen  ? Role::node
                                    : Role::caller,
                static_cast<std::uint16_t>(settings_.kernel_peer_credits)},
      may_bind_privileged_(settings_.use_privileged_port),
      queues_(shared.workers.size()) {}

Result<std::unique_ptr<Connector>> Connector::open(Shared& shared, std::uint64_t incarnation) {
  std::unique_ptr<Connector> connector{new Connector{shared, incarnation}};
  (void)prepare_for_fork();  // The device reports the result.
  connector->channel_.reset(::rdma_create_event_channel());
  if (!connector->channel_) {
    const int cause = errno;
    if (cause != ENODEV && cause != ENOENT) return fail_errno(cause, "cannot open rdma_cm");
    return fail(Errc::no_device, "{}: this host has no RDMA device, or rdma_ucm is not loaded",
                shared.nid);
  }
  make_nonblocking(connector->channel_->fd);
  if (auto opened = connector->open_device(); !opened) return opened.error();
  return connector;
}

Connector::~Connector() {
  for (auto& [id, contact] : contacts_) {
    if (!contact.is_dialling()) ::rdma_disconnect(contact.cm_id.get());
  }
}

std::array<int, 3> Connector::wait_fds() const {
  return {shared_.connector_wakeup.get(), channel_->fd,
          device_ ? device_->context()->async_fd : -1};
}

TimePoint Connector::step(TimePoint now) {
  now_ = now;
  eventfd_t wakeups = 0;
  ::eventfd_read(shared_.connector_wakeup.get(), &wakeups);

  if (now >= reopen_at_) reopen_device();
  take_device_events();
  for (const Request& request : shared_.requests.take()) {
    std::visit([this](const auto& wanted) { serve(wanted); }, request);
  }
  take_cm_events();
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    expire(contacts_.at(deadlines_.begin()->second));
  }
  return deadlines_.empty() ? reopen_at_ : std::min(reopen_at_, deadlines_.begin()->first);
}

// A bounded number, so that a flood of requests does not hold up releases and deadlines.
void Connector::take_cm_events() {
  rdma_cm_event* raw = nullptr;
  for (int left = 64; left != 0 && ::rdma_get_cm_event(channel_.get(), &raw) == 0; --left) {
    std::array<std::byte, UINT8_MAX> copy;
    const rdma_conn_param& given = raw->param.conn;
    const std::size_t size = given.private_data != nullptr ? given.private_data_len : 0;
    std::copy_n(static_cast<const std::byte*>(given.private_data), size, copy.begin());
    const CmEvent event{raw->event, raw->status, raw->id, {copy.data(), size}};
    ::rdma_ack_cm_event(raw);
    handle(event);
  }
}

void Connector::handle(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
    // Destroying an id that has no answer yet rejects its caller.
    if_memory_allows([&] { answer_request(Owned<rdma_cm_id>{event.cm_id}, event.private_data); });
    return;
  }
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) return lose_device("it was removed");
  if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) return lose_device("its address has moved");
  if (Contact* contact = find_contact(event.cm_id->context)) handle(*contact, event);
}

void Connector::handle(Contact& contact, const CmEvent& event) {
  if (contact.is_dialling()) {
    if (event.type == RDMA_CM_EVENT_REJECTED) return take_reject(contact, event);
    const auto advanced = or_no_memory([&] { return advance_dial(contact, event); });
    if (advanced) return;
    // A peer that goes away takes back its answer, and the kernel then calls every step invalid.
    if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE && advanced.code() == Errc::invalid_argument) {
      return break_off(contact,
                       {Errc::connection_lost, lnd::Health::remote_dropped, advanced.error()});
    }
    const lnd::Health health = advanced.code() == Errc::unreachable ? lnd::Health::network_timeout
                               : advanced.code() == Errc::protocol_error
                                   ? lnd::Health::remote_dropped
                                   : lnd::Health::local_dropped;
    return break_off(contact, {advanced.code(), health, advanced.error()});
  }
  if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
    if (contact.stage != Stage::accepting) return;
    // On iWARP the initiator must send first; its message tells the worker.
    return on_iwarp() ? enter(contact, Stage::connected) : establish(contact);
  }
  break_off(contact, {Errc::connection_lost, lnd::Health::remote_dropped, [&] {
                        return event.type == RDMA_CM_EVENT_DISCONNECTED
                                   ? "it closed the connection"
                                   : fmt::format("the connection ended with {}, status {}",
                                                 ::rdma_event_str(event.type), event.status);
                      }});
}

void Connector::expire(Contact& contact) {
  if (contact.stage == Stage::pausing) return try_dial(contact);
  ++tally_.timeouts;
  break_off(contact,
            {Errc::timed_out, lnd::Health::network_timeout, "it did not finish the handshake"});
}

Connector::Contact& Connector::add_contact(const ProcessId& peer, unsigned worker) {
  do {
    ++last_id_;
  } while (last_id_ == 0 || contacts_.contains(last_id_));
  return with_reserve([&]() -> Contact& {
    Contact& contact = contacts_[last_id_] = {last_id_, peer, worker};
    peers_[peer].contacts.push_back(&contact);
    return contact;
  });
}

Connector::Contact* Connector::find_contact(const void* context) {
  const auto found = contacts_.find(static_cast<std::uint32_t>(address_of(context)));
  return found == contacts_.end() ? nullptr : &found->second;
}

// A goodbye sent while the port is down reaches nobody, and it stops Soft-RoCE's connection manager
// for good. The port is asked, since a failed send can be reported before the port's event.
void Connector::remove_contact(Contact& contact) {
  if (contact.cm_id && device_ && !device_->port_is_active()) {
    with_reserve([&] { awaiting_link_.push_back(std::move(contact.cm_id)); });
  }
  contact.link.reset();
  enter(contact, Stage::broken);
  if (contact.admitted_from) admission_.remove(*contact.admitted_from);
  auto& others = peers_.at(contact.peer).contacts;
  std::erase(others, &contact);
  if (others.empty()) peers_.erase(contact.peer);
  contacts_.erase(std::uint32_t{contact.id});
}

void Connector::enter(Contact& contact, Stage stage, TimePoint deadline) {
  deadlines_.erase({contact.deadline, contact.id});
  if (contact.admitted_from && contact.stage == Stage::accepting) {
    admission_.end_handshake(*contact.admitted_from);
  }
  contact.stage = stage;
  contact.deadline = deadline;
  if (deadline != TimePoint::max()) with_reserve([&] { deadlines_.emplace(deadline, contact.id); });
}

Result<void> Connector::make_link(Contact& contact, unsigned queue_depth) {
  std::shared_ptr<WorkerQueues>& queues = queues_[contact.worker];
  if (!queues) {
    auto made = WorkerQueues::create(device_, contact.worker);
    if (!made) return made.error();
    queues = std::move(*made);
    if (queues->shared_receives() != nullptr) {
      tally_.receive_buffer_bytes += queues->shared_receives()->size_bytes();
    }
  }
  auto link = Link::create(queues, contact.id, queue_depth);
  if (!link) return link.error();
  contact.link = std::move(*link);
  return {};
}

void Connector::hand_over(Contact& contact, const Terms& terms) {
  if (!terms.alias) known_limits_.learn(terms);
  contact.peer_incarnation = terms.outgoing.destination_stamp;
  enter(contact, Stage::accepting, now_ + settings_.handshake_time());
  shared_.tell(contact.worker, notice::Opened{std::move(contact.link), terms});
}

void Connector::establish(Contact& contact) {
  enter(contact, Stage::connected);
  shared_.tell(contact.worker, notice::Established{contact.id});
}

// Removes a contact that is still dialling.
void Connector::break_off(Contact& contact, Cause cause) {
  if (contact.is_dialling()) return end_dial(contact, std::move(cause));
  if (contact.stage == Stage::broken) return;
  enter(contact, Stage::broken);
  shared_.tell(contact.worker, notice::Broken{contact.id, std::move(cause)});
}

void Connector::break_off_earlier_incarnations(const ProcessId& peer, std::uint64_t incarnation) {
  for (Contact* contact : peers_.at(peer).contacts) {
    if (!contact->is_open() || contact->peer_incarnation == incarnation) continue;
    break_off(*contact, {Errc::connection_lost, lnd::Health::remote_dropped, "it has restarted"});
  }
}

void Connector::serve(const request::Stop& request) {
  shared_.tell(request.worker, notice::Stopped{request.link->id(), request.link->stop()});
}

void Connector::serve(const request::Release& request) {
  request.link->dismantle();
  shared_.tell(request.worker, notice::Released{request.link->id()});
  release(request.link->id());
}

// A worker whose queues are gone has been told so, and waits for nothing.
void Connector::serve(const request::MakeWindows& request) {
  if (const auto& queues = queues_[request.worker]) {
    shared_.tell(request.worker, notice::MadeWindows{queues, device_->make_windows(request.count)});
  }
}

void Connector::release(std::uint32_t link_id) {
  const auto found = contacts_.find(link_id);
  if (found == contacts_.end()) return;  // It went with the device.
  if (device_->port_is_active()) ::rdma_disconnect(found->second.cm_id.get());
  remove_contact(found->second);
}

rdma_conn_param Connector::parameters(Link& link,
                                      const std::vector<std::byte>& private_data) const {
  rdma_conn_param parameters{};
  parameters.private_data = private_data.data();
  parameters.private_data_len = static_cast<std::uint8_t>(private_data.size());
  parameters.flow_control = 1;
  parameters.retry_count = settings_.retry_count;
  parameters.rnr_retry_count = settings_.rnr_retry_count;
  parameters.srq = link.queues()->shared_queue() != nullptr;
  parameters.qp_num = link.queue_pair().number();
  return parameters;
}

}  // namespace ulnet::rdma
