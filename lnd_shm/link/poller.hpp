#pragma once

#include "lnd_shm/link/link.hpp"

namespace ulnet::shm {

// Runs one worker's links. It polls only those that are awake, which costs no system call. A link
// that falls idle asks its peer for a byte on the socket, and costs nothing until that comes.
class Poller {
 public:
  static Result<std::unique_ptr<Poller>> make(Context context);

  Context& context() { return context_; }
  // Readable when collect() has something to find.
  int wait_fd() const { return epoll_.get(); }
  // For a descriptor of the owner's. It is edge-triggered.
  Result<void> watch(int fd) { return watch(fd, nullptr); }
  void unwatch(int fd);

  Result<void> add(Link& link);
  // Delivers what has arrived on a link that is about to be removed. Like remove(), it ignores a
  // link that was never added.
  void drain(Link& link);
  // Gives back all the link's sends and receives. The owner then destroys the link.
  void remove(Link& link, Errc status, lnd::Health health);
  // A link whose receiver has a fault, which the owner must remove. Null if there is none.
  Link* take_broken();

  // As those of lnd::Channel and lnd::Endpoint.
  bool send_copy(Link& link, const wire::Header& header, const lnd::Payload& payload) {
    if (!link.sender.send_copy(header, payload)) return false;
    note(link, has_written);
    return true;
  }
  void send(Link& link, lnd::Send& send);
  void abort(Link& link, lnd::Send& send, bool expired);
  void resume(Link& link, lnd::Receive& receive);
  void abort_receive(Link& link, lnd::Receive& receive);
  void unpause(Link& link);
  void flush(TimePoint now);
  bool poll(TimePoint now);
  lnd::Wait prepare_wait(TimePoint now);

  // Asks the kernel which links were woken or have ended. Returns whether a descriptor of the
  // owner's was ready.
  bool collect(TimePoint now);
  bool is_any_awake() const { return !awake_.empty(); }

 private:
  Poller(Context context, UniqueFd epoll)
      : context_(std::move(context)), epoll_(std::move(epoll)) {}

  Result<void> watch(int fd, Link* link);
  void note(Link& link, unsigned news) {
    link.news |= news;
    if (!link.to_flush.is_linked()) to_flush_.push_back(link);
  }
  void wake(Link& link);
  bool advance(Link& link);
  void put_to_sleep(Link& link);
  void note_fault(Link& link);
  [[gnu::noinline]] void time_transfers(TimePoint now);

  Context context_;
  UniqueFd epoll_;
  List<Link, &Link::in_poller> links_;
  List<Link, &Link::awake> awake_;
  List<Link, &Link::to_flush> to_flush_;
  List<Link, &Link::broken> broken_;
  TimePoint next_timing_{};
};

}  // namespace ulnet::shm
