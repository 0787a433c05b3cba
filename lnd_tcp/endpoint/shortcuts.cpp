#include "lnd_tcp/endpoint/shortcuts.hpp"

#include <fcntl.h>

namespace ulnet::tcp {
namespace {

// Each takes one of the process's memory mappings, of which Linux allows 65,530 by default.
constexpr unsigned max_shortcuts = 4096;
constexpr Duration wait_for_empty_queue = std::chrono::milliseconds{10};

std::string socket_name(std::uint64_t name) { return fmt::format("tcp/{:014x}", name); }

Result<std::uint64_t> draw_name() {
  const auto random = shm::draw_random();
  return random ? Result<std::uint64_t>{argument_of_signal(*random)} : random.error();
}

Result<UniqueFd> unless_among_last(Result<UniqueFd> socket) {
  if (!socket || !shm::is_among_last_descriptors(socket->get())) return socket;
  return fail(Errc::limit_reached, "descriptors are running out; see ulimit -n");
}

}  // namespace

TimePoint Shortcuts::advance(Peer& peer, TimePoint now) {
  // Without a connection for small messages the peer has failed, or is about to get another visit.
  if (peer.small.connection == nullptr) return TimePoint::max();
  const auto is_at = [&](Shortcut::Step step) {
    return peer.shortcut && peer.shortcut->step == step;
  };
  const std::uint64_t heard = std::exchange(peer.shortcut_signal, 0);
  const Signal signal = kind_of_signal(heard);
  Result<void> result;
  if (peer.shortcut_role == Peer::offers) {
    peer.shortcut_role = Peer::no_role;
    result = offer(peer, now);
  } else if (signal == Signal::offer && !peer.shortcut) {
    const bool may = std::exchange(peer.shortcut_role, Peer::no_role) == Peer::joins;
    result = may ? join(peer, argument_of_signal(heard), now) : Errc::not_supported;
  } else if (signal == Signal::joined && is_at(Shortcut::offered)) {
    result = accept(peer, argument_of_signal(heard));
  } else if (signal == Signal::declined && (is_at(Shortcut::offered) || is_at(Shortcut::joined))) {
    peer.shortcut.reset();
  } else if (signal == Signal::moved) {
    take_move(peer);
  }
  if (!result) give_up(peer, result.error(), now);

  if (!is_at(Shortcut::proven) || peer.failure) return TimePoint::max();
  // A signal would pass the messages that are queued.
  if (peer.small.connection->writer.queued_bytes() != 0) return now + wait_for_empty_queue;
  peer.shortcut->step = Shortcut::in_use;
  peer.small.link = peer.shortcut->link.get();
  peer.small.poller = poller_.get();
  this->signal(peer, Signal::moved, 0, now);
  return TimePoint::max();
}

Result<void> Shortcuts::prepare(Peer& peer) {
  peer.shortcut = std::make_unique<Shortcut>(local_.shortcuts);
  if (local_.shortcuts > max_shortcuts) {
    return fail(Errc::limit_reached, "{} peers use shared memory already", max_shortcuts);
  }
  if (poller_) return {};
  const auto timeout_s = local_.settings.sock_timeout / std::chrono::seconds{1};
  auto poller =
      shm::Poller::make({local_.nid, host_, local_.shm_counters[worker_], local_.settings.one_copy,
                         static_cast<unsigned>(timeout_s), local_.recipient.screen});
  if (!poller) return poller.error();
  const StreamId bell = ::fcntl((*poller)->wait_fd(), F_DUPFD_CLOEXEC, 0);
  if (bell < 0) return fail_errno(errno, "cannot copy a descriptor");
  if (auto added = pump_.add_bell(bell); !added) return added;
  bell_ = bell;
  poller_ = *std::move(poller);
  return {};
}

Result<void> Shortcuts::offer(Peer& peer, TimePoint now) {
  if (auto prepared = prepare(peer); !prepared) return prepared;
  const auto name = draw_name();
  if (!name) return name.error();
  auto listener = unless_among_last(shm::listen_as(socket_name(*name)));
  if (!listener) return listener.error();
  peer.shortcut->listener = *std::move(listener);
  signal(peer, Signal::offer, *name, now);
  return {};
}

Result<void> Shortcuts::join(Peer& peer, std::uint64_t name, TimePoint now) {
  if (auto prepared = prepare(peer); !prepared) return prepared;
  const auto own_name = draw_name();
  if (!own_name) return own_name.error();
  auto socket = unless_among_last(shm::connect_as(socket_name(*own_name), socket_name(name)));
  if (!socket) return socket.error();
  auto segment = shm::Segment::make_and_send(socket->get());
  if (auto made = make_link(peer, *std::move(socket), std::move(segment)); !made) return made;
  peer.shortcut->step = Shortcut::joined;
  signal(peer, Signal::joined, *own_name, now);
  return {};
}

// Anyone can connect to the listener. The peer did so before it told its name, so it is in the
// queue, and ahead of whoever may have taken that name since.
Result<void> Shortcuts::accept(Peer& peer, std::uint64_t name) {
  const UniqueFd listener = std::move(peer.shortcut->listener);
  ::shutdown(listener.get(), SHUT_RD);  // So that the queue gets no longer.
  for (;;) {
    auto caller = shm::accept_caller(listener.get());
    if (!caller) return fail(caller.code(), "its socket has not connected to ours");
    if (caller->name != socket_name(name)) continue;
    auto segment = shm::Segment::receive(caller->socket.get());
    if (auto made = make_link(peer, std::move(caller->socket), std::move(segment)); !made)
      return made;
    peer.shortcut->link->receiver.pause(true);
    if (auto added = poller_->add(*peer.shortcut->link); !added) return added;
    peer.shortcut->step = Shortcut::proven;
    return {};
  }
}

Result<void> Shortcuts::make_link(Peer& peer, UniqueFd socket, Result<shm::Segment> segment) {
  if (!segment) return segment.error();
  peer.shortcut->link = std::make_unique<shm::Link>(poller_->context(), peer.id, peer.small,
                                                    std::move(socket), *std::move(segment));
  return {};
}

void Shortcuts::take_move(Peer& peer) {
  if (!peer.shortcut || !peer.shortcut->link) return;
  Shortcut& shortcut = *peer.shortcut;
  if (shortcut.step != Shortcut::joined) return poller_->unpause(*shortcut.link);
  shortcut.step = Shortcut::proven;
  // The peer sends there already, so there is no way back to TCP.
  if (const auto added = poller_->add(*shortcut.link); !added) {
    peers_.condemn(peer, added.code(), lnd::Health::local_error, added.error().message());
  }
}

void Shortcuts::give_up(Peer& peer, const Error& error, TimePoint now) {
  peer.shortcut.reset();
  if (error.code != Errc::not_supported) {
    ++local_.counters[worker_].shm_fallbacks;
    local_.log(LogLevel::info, "cannot share memory with {}, and stays on TCP: {}", peer.id,
               error.message());
  }
  // A peer that keeps offering and never reads must not fill our memory with answers.
  if (peer.small.connection->writer.urgent_bytes() == 0) signal(peer, Signal::declined, 0, now);
}

// It leaves at once, so that a node which stops now has told the peer where its last messages are.
void Shortcuts::signal(Peer& peer, Signal signal, std::uint64_t name, TimePoint now) {
  peer.small.connection->writer.push_signal(signal, name);
  pump_.has_output(*peer.small.connection);
  pump_.write(now);
}

bool Shortcuts::poll(TimePoint now) {
  if (pump_.take_bell()) poller_->collect(now);
  if (!poller_->poll(now)) return false;
  while (const shm::Link* link = poller_->take_broken()) {
    const shm::Fault& fault = link->receiver.fault();
    peers_.broke(peers_.find_or_add(link->peer), fault.status, fault.why);
  }
  return true;
}

void Shortcuts::drain(Peer& peer) {
  if (kind_of_signal(peer.shortcut_signal) == Signal::moved) take_move(peer);
  if (peer.shortcut && peer.shortcut->link) poller_->drain(*peer.shortcut->link);
}

void Shortcuts::end(Peer& peer, Errc status, lnd::Health health) {
  if (peer.shortcut && peer.shortcut->link) poller_->remove(*peer.shortcut->link, status, health);
  peer.small.link = nullptr;
  peer.shortcut.reset();
  peer.shortcut_role = Peer::no_role;
  peer.shortcut_signal = 0;
}

void Shortcuts::close() {
  if (bell_ >= 0) engine_.close(std::exchange(bell_, -1), true);
}

}  // namespace ulnet::tcp
