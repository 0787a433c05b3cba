#include "lnet/rpc/session_table.hpp"

namespace ulnet::rpc {
namespace {

constexpr std::size_t max_sessions = 1 << 18;
// A client without heartbeats shows that it lives by the copies of its requests, 8 s apart.
constexpr std::chrono::seconds patience_without_heartbeats{30};

}  // namespace

SessionTable::SessionTable(WorkOwner& caller, const ServiceOptions& options)
    : WorkOwner(caller.worker),
      caller_(&caller),
      portal_(options.portal),
      patience_(options.client_patience),
      follows_all_(options.on_client),
      instance_(node.draw_secret() | 1),
      on_client_(options.on_client),
      entries_(0, KeyHash{node.draw_secret()}),
      shares_(max_sessions, node.draw_secret()) {}

SessionTable::Entry* SessionTable::find_or_add(const Sender& sender) {
  auto found = entries_.find(sender.key);
  if (found == entries_.end()) {
    if (gate_.is_closed() || !shares_.has_room_for(sender.name.nid)) return nullptr;
    auto session =
        std::make_shared<SessionState>(++latest_id_, node.draw_secret(), sender.name, *caller_);
    session->is_followed = follows_all_;
    found = entries_.emplace(sender.key, Entry{std::move(session)}).first;
    shares_.take(sender.name.nid);
    if (!std::exchange(is_ticking_, true)) {
      post_to(worker, [table = boost::intrusive_ptr{this}] {
        if (!table->gate_.is_closed()) table->worker.arm(*table, table->worker.now());
      });
    }
  }
  found->second.session->sends_heartbeats = sender.sends_heartbeats;
  found->second.session->heard(sender.path);
  return &found->second;
}

std::shared_ptr<SessionState> SessionTable::join(const Sender& sender) {
  const std::lock_guard lock{mutex_};
  if (const Entry* entry = find_or_add(sender)) return entry->session;
  auto session =
      std::make_shared<SessionState>(++latest_id_, node.draw_secret(), sender.name, *caller_);
  session->stage = SessionState::Stage::service_closed;
  return session;
}

void SessionTable::take_heartbeat(Worker& receiver, const Event& event,
                                  std::span<const std::byte> message) {
  if (gate_.is_closed()) return;
  // One that found the inboxes full has lost its payload, but still shows that its client lives.
  const auto heartbeat = wire::decode_heartbeat(message);
  const Sender sender{event.header_data, event.initiator, Path::of(event), true};
  wire::HeartbeatAnswer answer{instance_, 0, heartbeat ? heartbeat->number : 0, patience_};
  {
    const std::lock_guard lock{mutex_};
    const bool is_wanted = follows_all_ || entries_.contains(sender.key);
    if (Entry* entry = is_wanted ? find_or_add(sender) : nullptr) {
      if (entry->session->is_followed) answer.session = entry->session->id;
      if (heartbeat && std::exchange(entry->node_instance, heartbeat->node_instance) == 0) {
        supersede_others(*entry);
      }
    }
  }
  if (!heartbeat) return;
  wire::HeartbeatAnswerBytes bytes = wire::encode(answer);
  const Fragment payload{bytes.data(), bytes.size()};
  // An answer that is left out is made up for by the next.
  (void)receiver.inject(
      {.target = sender.path.client,
       .portal = client_portal,
       .match_bits = wire::heartbeat_answer_bits(sender.key, portal_),
       .fragments = {&payload, 1},
       .offset = static_cast<std::uint32_t>(answer.number % heartbeats_per_patience * bytes.size()),
       .header_data = wire::Answer{wire::Answer::Kind::heartbeat}.bits(),
       .source = sender.path.local,
       .urgent = true});
}

// Only one process can listen on a NID, but any number of clients that do not listen share one.
void SessionTable::supersede_others(const Entry& newcomer) {
  const ProcessId& name = newcomer.session->client;
  if (name.pid != lustre_pid || shares_.taken_by(name.nid) == 1) return;
  for (auto& [key, entry] : entries_) {
    if (entry.session->client == name && entry.node_instance != newcomer.node_instance) {
      entry.is_superseded = true;
    }
  }
}

void SessionTable::take_goodbye(std::uint64_t key) {
  const std::lock_guard lock{mutex_};
  if (const auto found = entries_.find(key); found != entries_.end()) {
    found->second.has_said_goodbye = true;
  }
}

Duration SessionTable::patience_for(const SessionState& session) const {
  return session.sends_heartbeats ? patience_
                                  : std::max<Duration>(patience_, patience_without_heartbeats);
}

// Without a goodbye, no session ends within half the patience after a heartbeat. Client::session()
// relies on that.
std::optional<Presence> SessionTable::verdict(const Entry& entry) const {
  const SessionState& session = *entry.session;
  if (entry.has_said_goodbye) return Presence::gone;
  if (session.silence() < patience_for(session) / 2) return std::nullopt;
  if (entry.is_superseded) return Presence::restarted;
  // The silence of a client that is not followed is judged for each of its requests.
  const bool is_overdue = session.is_followed && session.silence() >= patience_for(session);
  return entry.is_lost || is_overdue ? std::optional{Presence::gone} : std::nullopt;
}

void SessionTable::expire() {
  std::vector<Notice> notices;
  {
    const std::lock_guard lock{mutex_};
    for (auto next = entries_.begin(); next != entries_.end();) {
      auto& [key, entry] = *next;
      SessionState& session = *entry.session;
      const auto notify = [&, &known = entry.session](Presence presence) {
        if (follows_all_) with_reserve([&] { notices.push_back({known, presence}); });
      };
      if (!std::exchange(entry.is_announced, true)) notify(Presence::arrived);
      if (session.quiet_ticks++ == 0) {
        entry.is_superseded = entry.is_lost = false;
        entry.probes = 0;
      }
      const auto ending = verdict(entry);
      const bool is_unused = entry.session.use_count() == 1 && !session.is_followed;
      if (entry.probe && (ending || is_unused || entry.probes == 0)) {
        worker.cancel(*std::exchange(entry.probe, std::nullopt));
      }
      if (!ending && !is_unused) {
        probe_if_due(key, entry);
        ++next;
        continue;
      }
      session.stage = SessionState::Stage::client_gone;
      if (ending) notify(*ending);
      shares_.give(session.client.nid);
      next = entries_.erase(next);
    }
    is_ticking_ = !entries_.empty();
    if (is_ticking_) worker.arm(*this, worker.now() + tick_period);
  }
  for (Notice& notice : notices) {
    gate_.run([&] { on_client_(SessionState::handle(notice.session), notice.presence); });
  }
}

// A probe is an empty PUT to the client's buffer for answers to heartbeats. Its failure tells a
// process that has ended from one that is only silent.
void SessionTable::probe_if_due(std::uint64_t key, Entry& entry) {
  const SessionState& session = *entry.session;
  const unsigned due = (entry.probes + 1) * ticks_between_heartbeats(patience_) + 3;
  if (!session.sends_heartbeats || session.quiet_ticks < due || session.silence() >= patience_) {
    return;
  }
  if (entry.probe) worker.cancel(*std::exchange(entry.probe, std::nullopt));
  ++entry.probes;
  const Path path = session.path().widened(worker);
  const auto probe = worker.put({.target = path.client,
                                 .portal = client_portal,
                                 .match_bits = wire::heartbeat_answer_bits(key, portal_),
                                 .header_data = wire::Answer{wire::Answer::Kind::probe}.bits(),
                                 .ack = true,
                                 .source = path.local,
                                 .handler = this,
                                 .user_data = key,
                                 .urgent = true});
  if (!probe) return;
  entry.probe = *probe;
  intrusive_ptr_add_ref(this);
}

void SessionTable::on_event(const Event& event) {
  const boost::intrusive_ptr<SessionTable> reference_of_probe{event.released ? this : nullptr,
                                                              false};
  if (event.type == EventType::unlink || event.status == Errc::cancelled) return;
  const std::lock_guard lock{mutex_};
  const auto found = entries_.find(event.user_data);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  if (event.status == Errc::ok) return entry.session->heard();
  // A client that does not listen is unreachable without its connection. If that is so from the
  // first probe on, the client has closed it. Later on, this node may have done so in an outage.
  const bool has_hung_up = event.status == Errc::unreachable && entry.probes == 1 &&
                           (entry.session->client.pid & user_pid_flag) != 0;
  if (has_hung_up || event.status == Errc::connection_refused) entry.is_lost = true;
}

void SessionTable::close() {
  if (gate_.close(worker)) on_client_ = nullptr;
  {
    const std::lock_guard lock{mutex_};
    for (auto& [key, entry] : entries_) {
      entry.session->stage = SessionState::Stage::service_closed;
      if (entry.probe) worker.cancel(*entry.probe);
    }
    entries_.clear();
  }
  post_to(worker, [table = boost::intrusive_ptr{this}] { table->disarm(); });
}

std::size_t SessionTable::followed_count() const {
  const std::lock_guard lock{mutex_};
  return static_cast<std::size_t>(
      std::count_if(entries_.begin(), entries_.end(),
                    [](const auto& each) { return each.second.session->is_followed.load(); }));
}

}  // namespace ulnet::rpc
