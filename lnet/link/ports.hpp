#pragma once

#include "lnet/loop/loop.hpp"
#include "lnet/path/network_copy.hpp"

namespace ulnet::core {

// One worker's open ports. Every call into a driver's endpoint passes through here.
class Ports {
 public:
  class Owner {
   public:
    virtual std::shared_ptr<lnd::Host> make_host(Port& port) = 0;
    // Ends the operations that await a response by the link, each on its own worker.
    virtual void end_operations_soon(Link& link) = 0;

   protected:
    ~Owner() = default;
  };

  Ports(Loop& loop, Network& network, NetworkCopy& copy, Owner& owner)
      : loop_(loop), network_(network), copy_(copy), owner_(owner) {}

  // Opens and closes ports until they are those of the node's interfaces.
  void follow_interfaces();
  void close_all();

  // A driver that runs out of memory is closed, which ends its messages, and then opened again.
  // Returns whether the port is still open.
  template <class Call>
  bool call(Port& port, Call call) {
    if (if_memory_allows([&] { call(*port.endpoint); })) [[likely]] {
      return true;
    }
    restart(port);
    return false;
  }
  // The same for a call that gives the driver something to flush.
  template <class Call>
  bool give(Port& port, Call action) {
    need_flush(port);
    return call(port, action);
  }

  void need_flush(Port& port) {
    if (!std::exchange(port.needs_flush, true)) unflushed_.push_back(port);
  }
  bool needs_flush() const { return !unflushed_.empty(); }
  [[gnu::always_inline]] void flush() {
    ++flushes_;
    while (Port* port = unflushed_.pop_front()) {
      port->needs_flush = false;
      if (port->is_open()) call(*port, [&](lnd::Endpoint& driver) { driver.flush(loop_.now()); });
    }
  }
  // Counts the calls of flush(), and so names the batch that the next one sends.
  std::uint64_t batch() const { return flushes_; }

  void poll() {
    for (Port* port : polled_) {
      bool worked = false;
      if (!call(*port, [&](lnd::Endpoint& driver) { worked = driver.poll(loop_.now()); })) break;
      if (worked) need_flush(*port);
    }
  }
  lnd::Wait prepare_wait();
  // Returns false unless the only driver has slept in the worker's place.
  bool sleep_in_driver(TimePoint deadline);

 private:
  void open(Port& port, lnd::Interface& driver);
  void close(Port& port);
  [[gnu::noinline]] void restart(Port& port);

  Loop& loop_;
  Network& network_;
  NetworkCopy& copy_;
  Owner& owner_;
  std::vector<Port*> open_;
  std::vector<Port*> polled_;  // Without loopback, which does all its work in flush().
  Queue<Port> unflushed_;
  std::uint64_t flushes_ = 1;
};

}  // namespace ulnet::core
