#include "lnd_tcp/system/site.hpp"

#include "lnd_tcp/system/socket.hpp"
#include "lnet/base/format.hpp"

namespace ulnet::tcp {

Mailbox::~Mailbox() {
  for (const auto& event : events_) {
    if (event.stream >= 0) close_socket(event.stream, true);
  }
}

bool Mailbox::post(Connector::Event event, std::size_t max_offers) {
  const std::lock_guard lock{mutex_};
  if (event.kind == Connector::Event::offered && events_.size() >= max_offers) {
    close_socket(event.stream, true);
    return false;
  }
  events_.push_back(std::move(event));
  has_events_ = true;
  return true;
}

std::vector<Connector::Event> Mailbox::take_events() {
  const std::lock_guard lock{mutex_};
  has_events_ = false;
  return std::exchange(events_, {});
}

void Site::deliver(unsigned worker, Connector::Event event) {
  const ProcessId peer = event.peer;
  if (mailboxes[worker].post(std::move(event), local.settings.max_connections)) {
    local.node.wake(worker);
  } else {
    turned_away(to_string(peer), "max_connections callers are waiting for a worker");
  }
}

void Site::turned_away(std::string_view caller, std::string_view why) {
  ++handshakes_failed;
  local.node.log(LogLevel::warning,
                 fmt::format("{} refused a connection from {}: {}", local.nid, caller, why));
}

}  // namespace ulnet::tcp
