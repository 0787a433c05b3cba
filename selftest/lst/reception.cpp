#include "selftest/lst/reception.hpp"

#include <sys/socket.h>

#include "selftest/lst/channel.hpp"

namespace ulnet::selftest {

std::shared_ptr<UniqueFd> Reception::next_command() {
  const std::lock_guard lock{mutex_};
  accept_waiting();
  if (waiting_.empty()) return nullptr;
  auto socket = std::move(waiting_.front());
  waiting_.pop_front();
  return socket;
}

void Reception::close() {
  const std::lock_guard lock{mutex_};
  listener_.reset();
  waiting_.clear();
}

void Reception::accept_waiting() {
  while (UniqueFd socket = accept_command(listener_)) {
    connected_.push_back(waiting_.emplace_back(std::make_shared<UniqueFd>(std::move(socket))));
  }
}

void Reception::send_heartbeats(const std::stop_token& stop) {
  constexpr auto heartbeat = PacketKind::out;
  std::unique_lock lock{mutex_};
  while (!stopping_.wait_for(lock, stop, channel_patience / 5,
                             [&] { return stop.stop_requested(); })) {
    accept_waiting();
    std::erase_if(connected_, [](const auto& each) { return each.expired(); });
    for (const auto& each : connected_) {
      if (const auto socket = each.lock()) {
        ::send(socket->get(), &heartbeat, sizeof heartbeat, MSG_NOSIGNAL | MSG_DONTWAIT);
      }
    }
  }
}

}  // namespace ulnet::selftest
