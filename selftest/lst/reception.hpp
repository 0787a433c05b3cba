#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include <ulnet/support/unique_fd.hpp>

namespace ulnet::selftest {

// Takes the connections of commands for the console. A step of the console may wait long for a
// node, so a thread tells every command each second that the console lives.
class Reception {
 public:
  explicit Reception(UniqueFd listener) : listener_(std::move(listener)) {}

  // Null if no command is waiting.
  std::shared_ptr<UniqueFd> next_command();
  // Frees the console's name.
  void close();

 private:
  void accept_waiting();
  void send_heartbeats(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any stopping_;
  UniqueFd listener_;
  std::deque<std::shared_ptr<UniqueFd>> waiting_;
  std::vector<std::weak_ptr<UniqueFd>> connected_;
  std::jthread thread_{[this](const std::stop_token& stop) { send_heartbeats(stop); }};
};

}  // namespace ulnet::selftest
