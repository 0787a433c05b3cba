#include "lnd_tcp/system/site.hpp"

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnd_tcp/system/socket.hpp"
#include "lnd_tcp/tls/session.hpp"

namespace ulnet::tcp {

Mailbox::~Mailbox() {
  for (const auto& event : events_) {
    if (event.stream >= 0) close_socket(event.stream, true);
  }
}

bool Mailbox::post(Connector::Event event, std::size_t max_offers) {
  // A link that never heard the end of its dial would not dial again.
  return with_reserve([&] {
    const std::lock_guard lock{mutex_};
    if (event.kind == Connector::Event::offered && events_.size() >= max_offers) {
      close_socket(event.stream, true);
      return false;
    }
    events_.push_back(std::move(event));
    has_events_ = true;
    return true;
  });
}

std::vector<Connector::Event> Mailbox::take_events() {
  const std::lock_guard lock{mutex_};
  has_events_ = false;
  return std::exchange(events_, {});
}

struct AddressCounts::Lease {
  ~Lease() {
    if (owner == nullptr) return;
    const std::lock_guard lock{owner->mutex_};
    const auto count = owner->counts_.find(address);
    if (--count->second == 0) owner->counts_.erase(count);
  }
  AddressCounts* owner = nullptr;
  Nid address;
};

std::shared_ptr<void> AddressCounts::lease(const Nid& address, std::size_t limit) {
  auto lease = std::make_shared<Lease>();
  const std::lock_guard lock{mutex_};
  std::size_t& count = counts_[address];
  if (count >= limit) return nullptr;
  ++count;
  lease->owner = this;
  lease->address = address;
  return lease;
}

void Site::deliver(unsigned worker, Connector::Event event) {
  if (event.tls) {
    ++tls_sessions;
    with_reserve([&] { tls_review.add(event.tls, event.peer, worker); });
  }
  if (event.tls && event.tls->kernel_sends()) ++tls_kernel_sessions;
  const ProcessId peer = event.peer;
  if (mailboxes[worker].post(std::move(event), local.settings.max_connections)) {
    local.node.wake(worker);
  } else {
    turned_away(to_string(peer), "max_connections callers are waiting for a worker");
  }
}

Duration Site::review_certificates() {
  return tls_review.run(
      tls->current(), [&](unsigned worker, const ProcessId& peer, const std::string& problem) {
        if (problem.empty()) return deliver(worker, {.kind = Connector::Event::worn, .peer = peer});
        // To the core it is a lost connection: the peer may have a better certificate by now.
        deliver(worker, {.kind = Connector::Event::distrusted,
                         .peer = peer,
                         .failure = {Errc::connection_lost, lnd::Health::remote_error, problem}});
      });
}

void Site::turned_away(std::string_view caller, std::string_view why) {
  ++handshakes_failed;
  local.node.log(LogLevel::warning,
                 fmt::format("{} refused a connection from {}: {}", local.nid, caller, why));
}

}  // namespace ulnet::tcp
