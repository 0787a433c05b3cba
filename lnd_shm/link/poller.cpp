#include "lnd_shm/link/poller.hpp"

#include <sys/epoll.h>

#include <ulnet/support/format.hpp>

namespace ulnet::shm {
namespace {

// Waking a link costs a few microseconds, which is nothing after this much silence.
constexpr Duration idle_time_to_sleep = std::chrono::milliseconds{1};

// A sleeper sets its alarm and then looks at the rings. Its peer writes the rings and then looks
// at the alarm. With a full fence on both sides, at least one sees what the other has done.
void full_fence() {
#ifdef __SANITIZE_THREAD__
  __sync_synchronize();  // ThreadSanitizer refuses the standard fence.
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace

Result<std::unique_ptr<Poller>> Poller::make(Context context) {
  UniqueFd epoll{::epoll_create1(EPOLL_CLOEXEC)};
  if (!epoll) return fail_errno(errno, "cannot make an epoll instance");
  return std::unique_ptr<Poller>{new Poller{std::move(context), std::move(epoll)}};
}

Result<void> Poller::watch(int fd, Link* link) {
  epoll_event event{EPOLLIN | EPOLLRDHUP | EPOLLET, {link}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0) return {};
  return fail_errno(errno, "cannot add a socket to epoll");
}

void Poller::unwatch(int fd) { ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

Result<void> Poller::add(Link& link) {
  if (auto watched = watch(link.socket.get(), &link); !watched) return watched;
  links_.push_back(link);
  note(link, 0);
  ++context_.counters.connections;
  if (context_.one_copy && !link.memory.is_readable()) ++context_.counters.one_copy_refusals;
  return {};
}

void Poller::drain(Link& link) {
  if (link.in_poller.is_linked()) link.receiver.drain();
}

void Poller::remove(Link& link, Errc status, lnd::Health health) {
  if (!link.in_poller.is_linked()) return;
  unwatch(link.socket.get());
  for (ListHook* hook : {&link.in_poller, &link.awake, &link.to_flush, &link.broken})
    hook->unlink();
  --context_.counters.connections;
  link.receiver.end(status);
  link.sender.end(status, health);
}

Link* Poller::take_broken() {
  if (broken_.empty()) return nullptr;
  Link& link = broken_.front();
  broken_.pop_front();
  return &link;
}

void Poller::note_fault(Link& link) {
  if (link.receiver.fault().status != Errc::ok && !link.broken.is_linked()) broken_.push_back(link);
}

void Poller::send(Link& link, lnd::Send& send) {
  send.scratch[0] = link.tag();
  link.sender.send(send);
  note(link, has_written);
}

void Poller::abort(Link& link, lnd::Send& send, bool expired) {
  link.sender.abort(send, expired);
  note(link, has_written);
}

void Poller::resume(Link& link, lnd::Receive& receive) {
  link.receiver.resume(receive);
  note(link, has_read);
}

void Poller::abort_receive(Link& link, lnd::Receive& receive) {
  link.receiver.abort(receive);
  note(link, has_read);
}

void Poller::unpause(Link& link) {
  link.receiver.pause(false);
  note(link, 0);
}

void Poller::wake(Link& link) {
  if (link.awake.is_linked()) return;
  link.segment.incoming().alarm.store(0, std::memory_order_relaxed);
  awake_.push_back(link);
}

void Poller::flush(TimePoint now) {
  if (to_flush_.empty()) return;
  full_fence();
  to_flush_.clear_and_dispose([&](Link* link) {
    link->last_traffic = now;
    wake(*link);
    Direction::Word& alarm = link->segment.outgoing().alarm;
    const unsigned news = std::exchange(link->news, 0);
    if ((alarm.load(std::memory_order_relaxed) & news) == 0 || alarm.exchange(0) == 0) return;
    ++context_.counters.wake_ups;
    // A socket that is full has woken its reader already.
    if (::send(link->socket.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno != EAGAIN) {
      link->receiver.fail({Errc::connection_lost, "it closed the connection"});
      note_fault(*link);
    }
  });
}

bool Poller::advance(Link& link) {
  unsigned news = link.receiver.advance() ? has_read : 0;
  if (link.sender.is_waiting() && link.sender.advance()) news |= has_written;
  if (news == 0) return false;
  note(link, news);
  note_fault(link);
  return true;
}

bool Poller::poll(TimePoint now) {
  for (auto next = awake_.begin(); next != awake_.end();) {
    Link& link = *next++;
    if (!advance(link) && now - link.last_traffic > idle_time_to_sleep) put_to_sleep(link);
  }
  if (context_.has_asked && now >= next_timing_) time_transfers(now);
  return !to_flush_.empty() || !broken_.empty();
}

// Counts calls and not the clock, so that time for which this process stood still is not held
// against a peer.
void Poller::time_transfers(TimePoint now) {
  next_timing_ = now + std::chrono::seconds{1};
  context_.has_asked = false;
  for (Link& link : links_) {
    context_.has_asked |= link.receiver.time_transfers();
    note_fault(link);
  }
}

[[gnu::noinline]] void Poller::put_to_sleep(Link& link) {
  if (std::exchange(link.has_rung, false)) {
    std::array<std::byte, 64> rings;
    ::recv(link.socket.get(), rings.data(), rings.size(), MSG_DONTWAIT);
  }
  link.awake.unlink();
  link.segment.incoming().alarm.store(has_written | (link.sender.is_waiting() ? has_read : 0),
                                      std::memory_order_relaxed);
  full_fence();
  advance(link);  // If there is work after all, the flush that follows wakes the link again.
}

lnd::Wait Poller::prepare_wait(TimePoint /*now*/) {
  while (!awake_.empty() && to_flush_.empty()) put_to_sleep(awake_.front());
  return {!to_flush_.empty() || !broken_.empty(),
          context_.has_asked ? next_timing_ : TimePoint::max()};
}

bool Poller::collect(TimePoint now) {
  std::array<epoll_event, 64> events;
  bool owner_is_wanted = false;
  // Each socket is reported once in a round, so a peer that keeps ringing cannot hold us here.
  std::size_t left = context_.counters.connections.get() + events.size();
  for (std::size_t count = events.size(); count == events.size() && left >= count; left -= count) {
    count = std::max(::epoll_wait(epoll_.get(), events.data(), events.size(), 0), 0);
    for (const epoll_event& event : std::span{events}.first(count)) {
      auto* link = static_cast<Link*>(event.data.ptr);
      owner_is_wanted |= link == nullptr;
      if (link == nullptr) continue;
      link->has_rung = true;
      link->last_traffic = now;
      wake(*link);
      if ((event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) == 0) continue;
      link->receiver.fail({Errc::connection_lost, "it closed the connection"});
      note_fault(*link);
    }
  }
  return owner_is_wanted;
}

}  // namespace ulnet::shm
