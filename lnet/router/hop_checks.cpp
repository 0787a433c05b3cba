#include "lnet/router/hop_checks.hpp"

namespace ulnet::core {

bool HopChecks::hold_if_in_doubt(Message& message, Link& link) {
  if (link.losses_at_check.get() == pinger_.network.losses) return false;
  if (!waiting_.contains(&link)) {
    const std::lock_guard lock{pinger_.network.mutex};
    // There is no old connection to a stranger, nor to a node that recovery has found dead; and
    // only a full node can be dialled again.
    if (!link.remote->heard || link.unanswered_pings != 0 || !link.local.link_up.get() ||
        link.next_hop.pid != lustre_pid) {
      trust(link);
      return false;
    }
    link.in_doubt.set(true);
    ping(link, true);
  }
  with_reserve([&] { waiting_[&link].push_back(message); });
  return true;
}

void HopChecks::trust(Link& link) {
  link.losses_at_check.set(pinger_.network.losses);
  link.in_doubt.set(false);
}

void HopChecks::ping(Link& link, bool is_first) {
  const Question question{.target = link.next_hop,
                          .source = link.local.nid,
                          .reach = Reach::same_nid,
                          .timeout = ping_timeout,
                          .repeat = true};
  pinger_.ask(question, [this, &link, is_first](auto&, const Event& event) {
    loop_.post_task([this, &link, may_retry = is_first && event.status == Errc::connection_lost] {
      // The rail may be dead, so a new connection is waited for only if no other rail would do.
      if (may_retry && !chooser_.has_alternative(link)) {
        const std::lock_guard lock{pinger_.network.mutex};
        return ping(link, false);
      }
      trust(link);
      release(link);
    });
  });
}

void HopChecks::release(Link& link) {
  link.last_sign_of_life.set(loop_.now());
  auto entry = waiting_.extract(&link);
  for (WaitList& messages = entry.mapped(); !messages.empty();) {
    Message& message = messages.front();
    messages.pop_front();
    send_on_(message);
  }
}

}  // namespace ulnet::core
