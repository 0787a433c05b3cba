#include "lnet/discovery/recovery.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/discovery/announcer.hpp"
#include "lnet/discovery/discovery.hpp"
#include "lnet/discovery/gateway_checks.hpp"
#include "lnet/loop/loop.hpp"

namespace ulnet::core {
namespace {

using lnd::Health;

// After a failure, and after each answer while health climbs back.
constexpr std::chrono::milliseconds prompt_ping_delay{100};
constexpr std::chrono::seconds recovery_ping_timeout{10};
// A probe that runs out of time costs its connection, so a rail that stays bad is left to hold one.
constexpr std::chrono::seconds full_size_probe_timeout{30};
constexpr std::chrono::seconds local_mend_period{1};
constexpr std::uint32_t pings_for_a_stranger = 3, longest_gateway_pause_seconds = 2;

bool is_local_fault(Health health) {
  return health >= Health::local_interrupt && health <= Health::local_error;
}

// Whatever the driver calls it, a reset or a refusal shows that the local side works.
bool peer_answered(Errc status) {
  return status == Errc::connection_lost || status == Errc::connection_refused;
}

bool is_known_to_exist(const PeerNi& ni) {
  return ni.heard || (ni.peer && (ni.peer->has_answered || PeerTable::is_gateway(*ni.peer)));
}

}  // namespace

bool is_path_failure(const lnd::Outcome& outcome) {
  const Errc status = outcome.status;
  const Health health = outcome.health;
  if (status == Errc::cancelled || status == Errc::no_match) return false;
  return peer_answered(status) || status == Errc::unreachable || status == Errc::no_route ||
         status == Errc::network_down || health == Health::remote_dropped ||
         health == Health::network_timeout ||
         (is_local_fault(health) && health != Health::local_error);
}

int Recovery::step() const { return static_cast<int>(network_.settings.health_sensitivity); }

bool Recovery::is_tracked(const PeerNi& ni) const {
  return ni.peer && (ni.peer->nis.size() > 1 || PeerTable::is_gateway(*ni.peer) ||
                     network_.settings.routing != 0);
}

void Recovery::send_failed(Link& link, const lnd::Outcome& outcome) {
  if (!link.local.active) return;
  const bool local = is_local_fault(outcome.health) && !peer_answered(outcome.status);
  const bool network = outcome.health == Health::network_timeout;
  const auto index = static_cast<std::size_t>(outcome.health);
  if (local || network) ++link.local.health.failures[index];
  if (!local) ++link.remote->health.failures[index];

  // One broken connection fails many messages at once, and costs one step.
  const TimePoint now = network_.runtime.loops[link.worker]->now();
  if (std::exchange(link.last_blamed, now) != now) {
    // A peer that stays dead must not keep wearing down the local NI.
    if (local || (network && !link.suspect.get())) {
      set_health(link.local, link.local.health.get() - step());
    }
    if (!local && link.leads_to_full_node() && is_tracked(*link.remote)) {
      link.remote->health.change(-step());
    }
  }
  if (is_path_failure(outcome)) suspect(link);
  // The driver reports no loss of the peer if it has another connection by then.
  if (outcome.status == Errc::connection_lost && !outcome.never_left) link.last_loss.set(now);
  watch(link);
}

void Recovery::connection_lost(Link& link, Errc status, std::string_view why) {
  if (!link.local.active) return;
  // Peers close connections whenever they exit, and a peer that stays dead is news only once.
  const bool routine = status == Errc::connection_lost || link.last_failure == why;
  network_.runtime.log(routine ? LogLevel::debug : LogLevel::warning, "{}: lost {}: {}",
                       link.local.nid, link.next_hop, why);
  if_memory_allows([&] { link.last_failure = why; });
  retry_siblings(link);
  // A dial that fails loses nothing that had left.
  if (std::exchange(link.heard_since_loss, false) ||
      link.last_sent.get() > std::max(link.last_loss.get(), TimePoint{})) {
    link.last_loss.set(network_.runtime.now());
  }
  // After a reset the peer may well be there, so a router asks before it drops anything.
  if (status == Errc::connection_lost && !link.suspect.get() && !link.report_next_arrival.get()) {
    link.in_doubt.set(true);
  }
  suspect(link);
  watch(link);
  PeerNi& ni = *link.remote;
  if (!ni.peer || link.next_hop.pid != lustre_pid) return;
  Discovery::doubt(ni);  // The next connection may reach another node.
  if (status == Errc::connection_lost) discovery_.question(ni);
  const bool has_choice =
      ni.peer->nis.size() > 1 || ni.links.size() > 1 || PeerTable::is_gateway(*ni.peer);
  if (has_choice && link.recovering && step() != 0) {
    link.unproven.set(true);
    link.used_while_unproven.set(false);
  }

  const bool has_other_link = std::any_of(ni.links.begin(), ni.links.end(), [](const auto& other) {
    return other->local.active && other->next_hop.pid == lustre_pid && !other->suspect.get();
  });
  if (has_other_link || !is_tracked(ni)) return;
  mark_down(ni);
  gateway_checks_.review(*ni.peer);
}

void Recovery::suspect(Link& link) {
  link.suspect.set(step() != 0);
  link.report_next_arrival.set(true);
}

void Recovery::mark_down(PeerNi& ni) {
  ni.up.set(false);
  for (const auto& link : ni.links) {
    if (!link->leads_to_full_node()) continue;
    link->report_next_arrival.set(true);
    watch(*link);
  }
}

void Recovery::reported(PeerNi& ni, bool up, const Nid& messenger) {
  if (up) {
    ni.called_down_in.reset();
    // A link's own evidence is better; a NID behind a router has no other.
    bool suspected = false;
    for (const auto& link : ni.links) {
      if (!link->leads_to_full_node()) continue;
      suspected = suspected || (link->suspect.get() && link->local.active);
      // It may be listed anew.
      if (link->suspect.get() || link->unproven.get() || !ni.health.is_best()) watch(*link);
    }
    if (suspected) return;
    if (ni.links.empty()) ni.health.set(HealthValue::best);
    return ni.up.set(true);
  }
  // If it has been heard since, hearing the same report again must not cost its connections.
  const std::uint32_t sequence = ni.peer->answer.sequence;
  if (std::exchange(ni.called_down_in, sequence) == sequence || !ni.up.get()) return;
  ni.health.change(-step());
  mark_down(ni);
  // Then the report has waited out the fault in a connection that works again, and what a router
  // has forwarded behind it would be lost with that connection.
  if (ni.nid == messenger) return;
  for (const auto& link : ni.links) workers_.fail_over_soon(*link);
}

void Recovery::heard(Link& link) {
  PeerNi& ni = *link.remote;
  link.report_next_arrival.set(false);
  link.suspect.set(false);
  link.heard_since_loss = true;
  link.last_failure.clear();
  if (link.recovering && link.unanswered_pings != 0) {
    link.unanswered_pings = 0;
    schedule_ping(link);
  }
  if (link.next_hop.pid != lustre_pid) return;
  ni.heard = true;
  ni.reached(link.local);
  if (!ni.peer) return;
  discovery_.heard(ni);
  if (link.unproven.get()) watch(link);
  const bool gateway = PeerTable::is_gateway(*ni.peer);
  if (gateway || network_.settings.routing != 0) ni.health.set(HealthValue::best);
  if (ni.up.get()) return;
  ni.up.set(true);
  if (!gateway) return;
  gateway_checks_.review(*ni.peer);
  gateway_checks_.start_all(*ni.peer);
}

void Recovery::watch(Link& link) {
  PeerNi& ni = *link.remote;
  if (link.recovering || !ni.peer || link.next_hop.pid != lustre_pid) return;
  const Peer& peer = *ni.peer;
  // With one path there is nothing to choose, and the next message finds out as well as a ping.
  const bool matters = is_tracked(ni) || (peer.multi_rail && ni.links.size() > 1);
  // A router drops messages for a next hop that is down, so it asks even after one that it has
  // never heard from, for a while.
  if (!matters || !(is_known_to_exist(ni) || network_.settings.routing != 0)) return;
  link.recovering = true;
  link.unanswered_pings = 0;
  ni.silent_since = network_.runtime.now();
  schedule_ping(link);
}

void Recovery::schedule_ping(Link& link) {
  std::uint32_t longest = network_.settings.max_recovery_ping_interval;
  // A gateway that is back cannot tell those who use it, and it may be their only way.
  if (link.remote->peer && PeerTable::is_gateway(*link.remote->peer)) {
    longest = std::min(longest, longest_gateway_pause_seconds);
  }
  const Duration delay =
      link.unanswered_pings == 0
          ? Duration{prompt_ping_delay}
          : std::chrono::seconds{std::min(1U << std::min(link.unanswered_pings - 1, 30U), longest)};
  link.next_ping = network_.runtime.now() + delay;
  network_.schedule(delay, [this, weak = link.weak_from_this(), round = ++link.recovery_round] {
    if (const auto link = weak.lock(); link && link->recovery_round == round) ping(*link);
  });
}

void Recovery::ping(Link& link) {
  PeerNi& ni = *link.remote;
  if (!is_known_to_exist(ni) && link.unanswered_pings >= pings_for_a_stranger) {
    // The next message for it tries afresh.
    link.recovering = false;
    ni.health.set(HealthValue::best);
    return ni.up.set(true);
  }
  const std::chrono::seconds limit{network_.settings.recovery_limit};
  const bool well = !link.suspect.get() && !link.unproven.get() && ni.up.get() &&
                    ni.health.is_best() && (ni.confirmed || !ni.rival.is_any());
  const bool listed =
      ni.peer && std::find(ni.peer->nis.begin(), ni.peer->nis.end(), &ni) != ni.peer->nis.end();
  const bool given_up = limit.count() != 0 && link.unanswered_pings != 0 &&
                        network_.runtime.now() - ni.silent_since > limit;
  if (well || !listed || given_up || !link.local.active || !link.local.link_up.get()) {
    link.recovering = false;
    return;
  }
  const Question question{link.next_hop, link.local.nid, Reach::same_nid, recovery_ping_timeout};

  pinger_.ask(question, [this, held = link.shared_from_this(), round = link.recovery_round](
                            const auto& answer, const Event& event) {
    Link& link = *held;
    if (answer) discovery_.learn(*link.remote, *answer);
    if (link.recovery_round != round) return;
    if (event.status != Errc::ok) {
      ++link.unanswered_pings;
      link.report_next_arrival.set(true);
    } else if (step() == 0) {
      link.remote->health.set(HealthValue::best);
    }
    event.status == Errc::ok&& link.unproven.get() ? prove(link) : schedule_ping(link);
  });
}

// Small pings pass where large frames are dropped, so a link must carry a large message each way.
void Recovery::prove(Link& link) {
  const Question question{.target = link.next_hop,
                          .source = link.local.nid,
                          .reach = Reach::same_nid,
                          .timeout = full_size_probe_timeout,
                          .full_size = true};
  const auto end = [this, held = link.shared_from_this(), round = link.recovery_round,
                    epoch = link.epoch.get()](Errc status) {
    Link& link = *held;
    if (status == Errc::ok && link.epoch.get() == epoch) link.unproven.set(false);
    if (link.recovery_round != round) return;
    if (status != Errc::ok) ++link.unanswered_pings;
    schedule_ping(link);
  };
  pinger_.ask(question, [this, question, end](auto&, const Event& event) {
    const PeerNi* ni = network_.peers.find(question.target.nid);
    if (event.status != Errc::ok || ni == nullptr || !discovery_.takes_pushes(*ni->peer)) {
      return end(event.status);
    }
    pinger_.push(question, announcer_.full_size_bytes(ni->peer->answer.instance != 0), end);
  });
}

void Recovery::link_changed(LocalNi& local, bool up) {
  if (local.link_up.get() == up) return;
  local.link_up.set(up);
  if (!local.active) return;
  network_.runtime.log(up ? LogLevel::info : LogLevel::warning, "{}: the link is {}", local.nid,
                       up ? "up" : "down");
  if (up) {
    retry_links(local);
    // Its peers may have given up their connections meanwhile, or be about to.
    for (Link& link : local.links) link.in_doubt.set(true);
    ++network_.losses;
  } else {
    for (Link& link : local.links) workers_.fail_over_soon(link);
  }
  announcer_.review();
}

void Recovery::retry_siblings(const Link& link) {
  if (!link.remote->peer || link.suspect.get()) return;
  for (PeerNi* ni : link.remote->peer->nis) {
    for (const auto& other : ni->links) {
      if (other.get() == &link ||
          other->next_ping <= network_.runtime.now() + std::chrono::seconds{1})
        continue;
      other->recovering = false;
      watch(*other);
    }
  }
}

void Recovery::retry_links(LocalNi& local) {
  for (Link& link : local.links) {
    link.recovering = false;
    watch(link);
  }
}

void Recovery::set_health(PeerNi& ni, int health) {
  ni.health.set(health);
  for (const auto& link : ni.links) watch(*link);
}

void Recovery::set_health(LocalNi& local, int health) {
  local.health.set(health);
  if (local.health.get() == 0 || local.health.is_best()) {
    if (std::exchange(local.unhealthy, !local.health.is_best()) != local.unhealthy) {
      announcer_.review();
    }
  }
  if (local.health.is_best() || std::exchange(local.recovering, true)) return;
  network_.schedule(local_mend_period,
                    [this, &local, failures = local.health.failures] { mend(local, failures); });
}

// A ping to oneself would prove nothing here, since it never reaches the wire. A local NI mends
// with each period in which its link is up and nothing fails; what keeps traffic off a dead rail
// is its suspect links.
void Recovery::mend(LocalNi& local, const control::HealthCounts& failures_before) {
  local.recovering = false;
  if (!local.active || step() == 0) return;
  const bool sound = local.link_up.get() && local.health.failures == failures_before;
  set_health(local, local.health.get() + (sound ? step() : 0));
}

}  // namespace ulnet::core
