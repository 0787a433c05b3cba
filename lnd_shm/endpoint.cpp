#include "lnd_shm/endpoint.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::shm {
namespace {

// While some links are awake, this is the longest that a sleeping one goes unnoticed.
constexpr Duration max_blind_time = std::chrono::microseconds{20};
// For a dial that found the peer's queue full, and for callers that could not all be accepted.
constexpr Duration retry_interval = std::chrono::milliseconds{10};

}  // namespace

Result<std::unique_ptr<lnd::Endpoint>> Endpoint::open(Site& site, unsigned worker,
                                                      lnd::Host& host) {
  auto poller = Poller::make({site.nid, host, site.link_counters[worker], site.settings.one_copy,
                              site.settings.timeout_s});
  if (!poller) return poller.error();
  if (worker == 0) {
    if (const auto watched = (*poller)->watch(site.listener.get()); !watched)
      return watched.error();
  }
  return std::unique_ptr<lnd::Endpoint>{new Endpoint{site, worker, host, *std::move(poller)}};
}

Endpoint::Endpoint(Site& site, unsigned worker, lnd::Host& host, std::unique_ptr<Poller> poller)
    : site_(site),
      worker_(worker),
      host_(host),
      admitted_(site.admitted[worker]),
      counters_(site.net_counters[worker]),
      poller_(std::move(poller)) {}

[[gnu::flatten]] bool Endpoint::Peer::send_copy(const wire::Header& header,
                                                const lnd::Payload& payload) {
  return sends_by != nullptr && poller.send_copy(*sends_by, header, payload);
}

void Endpoint::send(lnd::Send& send) {
  Peer* peer = nullptr;
  if (!if_memory_allows([&] { peer = &peer_of(send.next_hop); })) {
    return host_.sent(send, {Errc::no_memory, lnd::Health::local_error, true});
  }
  if (peer->sends_by != nullptr) return poller_->send(*peer->sends_by, send);
  peer->waiting.push(send);
  if (peer->dialling.is_linked()) return;
  dialling_.push_back(*peer);
  ++counters_.dials;
  has_new_dial_ = true;
  next_look_ = {};
}

bool Endpoint::poll(TimePoint now) {
  bool worked = poller_->poll(now);
  // After a message the worker has better things to do than a system call, for a while.
  if (now >= next_look_ + (worked ? max_blind_time : Duration{}) || !admitted_.empty()) {
    worked |= look_around(now);
    worked |= poller_->poll(now);
  }
  if (worked) drop_broken();
  return worked;
}

bool Endpoint::look_around(TimePoint now) {
  auto callers = admitted_.empty() ? std::vector<Admitted>{} : admitted_.take();
  const bool has_news = poller_->collect(now) || has_new_dial_;
  has_new_dial_ = false;
  next_look_ = poller_->is_any_awake() ? now + max_blind_time : now;
  const bool is_check = now >= next_check_ && (has_callers_ || !dialling_.empty());
  if (!has_news && !is_check && callers.empty()) return false;
  if (is_check) next_check_ = now + retry_interval;
  // A peer that has restarted closed its old link before it called again.
  drop_broken();
  for (Admitted& caller : callers) adopt(caller);
  if (worker_ == 0) has_callers_ = !site_.accept_callers();
  advance_dials(is_check);
  return has_news || !callers.empty();
}

void Endpoint::advance_dials(bool is_check) {
  for (auto next = dialling_.begin(); next != dialling_.end();) {
    Peer& peer = *next++;
    Result<void> result = advance_dial(peer);
    if (result.code() == Errc::busy) {
      peer.dial_checks += is_check ? 1 : 0;
      if (peer.dial_checks * retry_interval <= std::chrono::seconds{site_.settings.timeout_s})
        continue;
      result = fail(Errc::timed_out, "it did not answer within the timeout; it may be stopped");
    }
    peer.dialling.unlink();
    if (result) continue;
    ++counters_.dials_failed;
    const bool refused = result.code() == Errc::connection_refused;
    drop(peer, {result.code(), refused ? lnd::Health::remote_dropped : lnd::Health::remote_error,
                fmt::format("cannot connect to {}: {}", peer.id.nid, result.error().message())});
  }
}

// Fails with `busy` while it has to wait.
Result<void> Endpoint::advance_dial(Peer& peer) {
  if (peer.id.pid != lustre_pid) return fail(Errc::unreachable, "it has only PID {}", lustre_pid);
  if (!peer.dial) {
    if (peer.sends_by != nullptr) return {};
    auto socket = Site::dial(site_.nid, peer.id.nid, site_.settings);
    if (!socket) return socket.error();
    if (auto watched = poller_->watch(socket->get()); !watched) return watched;
    peer.dial = *std::move(socket);
  }
  auto segment = Segment::receive(peer.dial.get());
  if (!segment) return segment.error();
  poller_->unwatch(peer.dial.get());
  return add_link(peer, peer.dialled, std::move(peer.dial), *std::move(segment));
}

void Endpoint::adopt(Admitted& caller) {
  if (const auto known = peers_.find(caller.peer);
      known != peers_.end() && known->second.accepted) {
    return site_.refuse(worker_, caller.socket.get(),
                        fmt::format("{} is connected already", caller.peer.nid));
  }
  auto segment = Segment::make_and_send(caller.socket.get());
  if (segment.code() == Errc::connection_lost) return;  // The caller has given up.
  if (!segment) return site_.refuse(worker_, caller.socket.get(), segment.error().message());
  Peer& peer = peer_of(caller.peer);
  peer.permit = std::move(caller.permit);
  const auto added = add_link(peer, peer.accepted, std::move(caller.socket), *std::move(segment));
  if (!added) drop(peer, {added.code(), lnd::Health::local_error, added.error().message()});
}

Result<void> Endpoint::add_link(Peer& peer, std::unique_ptr<Link>& place, UniqueFd socket,
                                Segment segment) {
  place = std::make_unique<Link>(poller_->context(), peer.id, peer, std::move(socket),
                                 std::move(segment));
  if (auto added = poller_->add(*place); !added) return added;
  if (peer.sends_by == nullptr) peer.sends_by = place.get();
  peer.waiting.release([&](lnd::Send& send) { poller_->send(*peer.sends_by, send); });
  return {};
}

void Endpoint::drop_broken() {
  while (const Link* link = poller_->take_broken()) {
    const Fault fault = link->receiver.fault();
    if (fault.status == Errc::protocol_error) {
      ++counters_.protocol_errors;
      site_.node.log(LogLevel::error, fmt::format("{} closes its connection to {}: {}", site_.nid,
                                                  link->peer.nid, fault.why));
    }
    const bool late = fault.status == Errc::timed_out;
    drop(peer_of(link->peer),
         {fault.status, late ? lnd::Health::remote_timeout : lnd::Health::remote_error,
          fmt::format("lost the connection to {}: {}", link->peer.nid, fault.why)});
  }
}

void Endpoint::end_messages(Peer& peer, bool delivers, Errc status, lnd::Health health) {
  for (Link* link : {peer.dialled.get(), peer.accepted.get()}) {
    if (link == nullptr) continue;
    if (delivers) poller_->drain(*link);
    poller_->remove(*link, status, health);
  }
  if (peer.dial) poller_->unwatch(peer.dial.get());
  peer.waiting.fail_all(status, health, host_);
}

void Endpoint::drop(Peer& peer, const lnd::Failure& failure) {
  const ProcessId id = peer.id;
  if (peer.sends_by != nullptr) ++counters_.links_lost;
  end_messages(peer, true, failure.status, failure.health);
  peers_.erase(id);
  host_.peer_lost(id, failure.status, failure.why);
}

void Endpoint::resume(lnd::Receive& receive) {
  poller_->resume(*Link::from_tag(receive.scratch[0]), receive);
}

void Endpoint::abort(lnd::Send& send, bool expired) {
  if (Link* link = Link::from_tag(send.scratch[0])) return poller_->abort(*link, send, expired);
  peer_of(send.next_hop).waiting.abort(send, expired, host_);
}

void Endpoint::abort_receive(lnd::Receive& receive) {
  poller_->abort_receive(*Link::from_tag(receive.scratch[0]), receive);
}

lnd::Channel* Endpoint::channel_to(const ProcessId& id) {
  const auto found = peers_.find(id);
  return found != peers_.end() && found->second.sends_by != nullptr ? &found->second : nullptr;
}

void Endpoint::disconnect(const ProcessId& id) {
  drop(peer_of(id), {Errc::timed_out, lnd::Health::network_timeout,
                     fmt::format("lost the connection to {}: it stopped working", id.nid)});
}

lnd::Wait Endpoint::prepare_wait(TimePoint now) {
  next_look_ = {};
  lnd::Wait wait = poller_->prepare_wait(now);
  wait.busy |= has_new_dial_ || !admitted_.empty();
  if (has_callers_ || !dialling_.empty()) wait.deadline = std::min(wait.deadline, next_check_);
  return wait;
}

void Endpoint::close() {
  for (auto& [id, peer] : peers_) {
    end_messages(peer, false, Errc::network_down, lnd::Health::local_aborted);
  }
  peers_.clear();
}

}  // namespace ulnet::shm
