#pragma once

#include <unordered_map>

#include "lnet/path/path_chooser.hpp"

namespace ulnet::core {

// While a router is cut off, its neighbours give up their connections to it, and it cannot see
// that. What it then forwards into one is lost, and the sender cannot tell. So once the node has
// lost any link or connection, a next hop that has been silent, or that is behind that link, is
// pinged first, and messages for it wait. The ping breaks a dead connection, and a second one makes
// a new one.
class HopChecks {
 public:
  // Shorter than a neighbour takes to give up.
  static constexpr std::chrono::seconds trusted_silence{1};
  static constexpr std::chrono::seconds ping_timeout{5};

  HopChecks(Loop& loop, Pinger& pinger, PathChooser& chooser, std::function<void(Message&)> send_on)
      : loop_(loop), pinger_(pinger), chooser_(chooser), send_on_(std::move(send_on)) {}

  // Whether the message must wait. It then returns through `send_on`.
  bool holds(Message& message, Link& link, TimePoint now) {
    return (link.in_doubt.get() || now - link.last_sign_of_life.get() >= trusted_silence) &&
           hold_if_in_doubt(message, link);
  }

 private:
  bool hold_if_in_doubt(Message& message, Link& link);
  void trust(Link& link);  // Under the lock, so that it erases no newer doubt.
  void ping(Link& link, bool is_first);
  void release(Link& link);

  Loop& loop_;
  Pinger& pinger_;
  PathChooser& chooser_;
  const std::function<void(Message&)> send_on_;
  std::unordered_map<const Link*, WaitList> waiting_;
};

}  // namespace ulnet::core
