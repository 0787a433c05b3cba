#include "lnet/match/portals.hpp"

#include "lnet/peer/records.hpp"

namespace ulnet::core {
namespace {

bool came_by_device_capable_link(const Message& request) {
  return request.arrival->link.local.carries_device_memory.get();
}

void end_lazy_wait(Message& request, Match match, ReadyQueue& resumed) {
  request.wait_hook.unlink();
  request.sender_nids.reset();
  if (match != Match::matched) request.discard(DropCause::no_match);
  request.stage = Stage::resume;
  resumed.push_back(request);
}

}  // namespace

Portals::Portals(unsigned workers) {
  for (unsigned i = 0; i < workers; ++i) tables_.push_back(std::make_unique<MatchTable>(i));
}

Result<BufferId> Portals::attach(unsigned worker, const MatchEntry& entry,
                                 const MemoryDescriptor& descriptor, bool on_device,
                                 ReadyQueue& resumed) {
  if (entry.portal >= portal_count || descriptor.handler == nullptr ||
      !(descriptor.accept_put || descriptor.accept_get) || descriptor.threshold == 0 ||
      descriptor.threshold < unlimited) {
    return Errc::invalid_argument;
  }
  Portal& portal = portals_[entry.portal];
  const bool unique =
      !entry.from.nid.is_any() && entry.from.pid != any_pid && entry.ignore_bits == 0;
  const Kind kind = unique ? Kind::unique : Kind::wildcard;
  const Kind fixed = portal.kind.load(std::memory_order_relaxed);
  if (fixed != Kind::unused && fixed != kind) return Errc::not_permitted;

  // Locking first keeps new arrivals from passing those that wait.
  std::unique_lock lock{lazy_mutex_, std::defer_lock};
  if (portal.lazy) lock.lock();
  auto id = tables_[worker]->insert(entry, descriptor, on_device);
  if (!id) return id;
  if (fixed == Kind::unused) portal.kind = kind;
  if (!lock && portal.lazy) lock.lock();
  if (lock) offer(portal, worker, *id, resumed);
  return id;
}

void Portals::offer(Portal& portal, unsigned worker, BufferId buffer, ReadyQueue& resumed) {
  MatchTable& own = table(worker);
  for (auto each = portal.waiting.begin(); each != portal.waiting.end() && own.is_linked(buffer);) {
    Message& request = *each++;
    const Match match =
        own.match(request, *request.sender_nids, came_by_device_capable_link(request));
    if (match != Match::none) end_lazy_wait(request, match, resumed);
  }
}

void Portals::set_lazy(std::uint32_t index, bool lazy, ReadyQueue& resumed) {
  Portal& portal = portals_[index];
  const std::lock_guard lock{lazy_mutex_};
  portal.lazy = lazy;
  while (!lazy && !portal.waiting.empty()) {
    end_lazy_wait(portal.waiting.front(), Match::refused, resumed);
  }
}

Match Portals::search(Message& request, const NidList& sender_nids) {
  const bool device = came_by_device_capable_link(request);
  std::size_t index = request.home;
  do {
    const Match match = tables_[index]->match(request, sender_nids, device);
    if (match != Match::none) return match;
    if (++index == tables_.size()) index = 0;
  } while (index != request.home);
  return Match::none;
}

Match Portals::match(Message& request, const std::shared_ptr<const NidList>& sender_nids) {
  if (request.header.portal >= portal_count) return Match::refused;
  const Match match = search(request, *sender_nids);
  const bool may_wait = match == Match::none && request.header.type == MessageType::put &&
                        portals_[request.header.portal].lazy;
  return may_wait ? wait_for_buffer(request, sender_nids) : match;
}

Match Portals::wait_for_buffer(Message& request,
                               const std::shared_ptr<const NidList>& sender_nids) {
  Portal& portal = portals_[request.header.portal];
  const std::lock_guard lock{lazy_mutex_};
  const Match match = search(request, *sender_nids);  // A buffer may have come in between.
  if (match == Match::none && portal.lazy) {
    request.held = true;
    request.sender_nids = sender_nids;
    portal.waiting.push_back(request);
  }
  return match;
}

bool Portals::stop_waiting(Message& request) {
  const std::lock_guard lock{lazy_mutex_};
  if (!request.wait_hook.is_linked()) return false;
  request.wait_hook.unlink();
  request.sender_nids.reset();
  return true;
}

}  // namespace ulnet::core
