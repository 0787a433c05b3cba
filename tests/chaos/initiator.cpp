#include <fmt/format.h>

#include <bit>

#include "tests/chaos/traffic.hpp"

namespace ulnet::chaos {
namespace {

constexpr unsigned slot_bits = 16;
// The core gives a result in the turn after the deadline, and the release within a second. Twice
// that leaves room for the node's other threads, which a tick does not wait for.
constexpr unsigned most_overdue_ticks = 4, most_unreleased_ticks = 100;
// Under a promise no operation may end for lack of patience.
constexpr std::chrono::seconds promised_timeout{40};

// Each power of two is as likely as the next, and sizes at which a driver changes its ways more so.
std::size_t pick_size(Random& random) {
  constexpr std::array<std::size_t, 9> edges{
      0, 64, 512, 3976, 4096, 17312, 32768, 204800, max_message_bytes};
  if (one_in(random, 8)) {
    const std::size_t near_edge = edges[below(random, edges.size())] + below(random, 3);
    return std::clamp<std::size_t>(near_edge, 1, max_message_bytes + 1) - 1;
  }
  return 1 + below(random, std::size_t{1} << below(random, 21));
}

}  // namespace

Initiator::Initiator(const Site& site, unsigned worker, std::uint64_t seed)
    : site_(site),
      worker_(site.node.worker(worker)),
      random_(seed),
      client_(value_of(rpc::Client::create(site.node, {.worker = worker}))) {
  constexpr std::array<std::size_t, size_classes.size()> slots{12, 4, 2};
  for (std::size_t target = 0; target < site.board.node_count; ++target) {
    if (target == site.index || !site.board.nodes[target].has_traffic) continue;
    for (std::size_t size_class = 0; size_class < slots.size(); ++size_class) {
      for (std::size_t i = 0; i < slots[size_class]; ++i) {
        slots_.push_back({{site.node, size_classes[size_class], i % 2 == 0}, target, size_class});
      }
    }
  }
}

void Initiator::tick() {
  const TimePoint now = std::chrono::steady_clock::now();
  for (Slot& slot : slots_) {
    if (slot.entry.serial != 0) watch(slot, now);
  }
  if (site_.record().only_serves || site_.board.promise.draining) return;
  const std::size_t burst = one_in(random_, 16) ? 16 : below(random_, 3);
  for (std::size_t i = 0; i < burst; ++i) start_one();
}

void Initiator::watch(Slot& slot, TimePoint now) {
  Entry& entry = slot.entry;
  // The core's own clock for it has started by now.
  if (entry.age_ticks++ == 0) entry.deadline = now + entry.timeout;
  if (!entry.has_result && entry.allowed != Duration{} &&
      entry.age_ticks == entry.allowed / site_.tick_period + 2) {
    report(Violation::slow_recovery, slot);
  }
  if (entry.has_result) {
    if (++entry.unreleased_ticks == most_unreleased_ticks) report(Violation::never_released, slot);
  } else if (now > entry.deadline) {
    // A call's result is its release too.
    const unsigned most = entry.cancel_call ? most_unreleased_ticks : most_overdue_ticks;
    if (++entry.overdue_ticks == most) report(Violation::late_result, slot);
  } else if (entry.allowed == Duration{} && one_in(random_, 200)) {
    entry.meant_to_fail = true;
    entry.cancel_call ? entry.cancel_call() : worker_.cancel(entry.id);
  }
}

void Initiator::start_one() {
  const std::size_t size = pick_size(random_);
  const std::size_t target = slots_[below(random_, slots_.size())].target;
  const std::size_t first = below(random_, slots_.size());
  for (std::size_t step = 0; step < slots_.size(); ++step) {
    const std::size_t index = (first + step) % slots_.size();
    Slot& slot = slots_[index];
    if (slot.entry.serial != 0 || slot.target != target || slot.size_class != size_class_of(size)) {
      continue;
    }
    const Duration allowed = take_promise();
    const bool hasty = allowed == Duration{} && one_in(random_, 50);
    const Duration longest = hasty ? site_.longest_timeout / 1000 : site_.longest_timeout;
    slot.entry = {.serial = ++site_.record().serial,
                  .size_bytes = size,
                  .timeout = longest / 2 + Duration(below(random_, longest.count() / 2)),
                  .meant_to_fail = hasty,
                  .allowed = allowed};
    if (allowed != Duration{} && !site_.plants_bugs) slot.entry.timeout = promised_timeout;
    const auto id = post(slot, slot.entry.serial << slot_bits | index);
    if (id) {
      slot.entry.id = *id;
      ++site_.record().started;
    } else if (id.code() == Errc::shut_down) {
      slot.entry = {};
    } else {
      give_up("cannot post: " + id.error().message());
    }
    return;
  }
}

// The count comes first, so that the script cannot miss an operation as it ends its promise.
Duration Initiator::take_promise() {
  Promise& promise = site_.board.promise;
  if (promise.allowed_ms == 0) return {};
  ++promise.in_flight;
  const std::chrono::milliseconds allowed{promise.allowed_ms};
  if (allowed == Duration{}) --promise.in_flight;
  return allowed;
}

void Initiator::check_promise(const Slot& slot, Errc status) {
  const Entry& entry = slot.entry;
  if (entry.allowed == Duration{}) return;
  const bool server_is_full = entry.cancel_call && status == Errc::busy;
  const bool excused =
      server_is_full || (entry.may_fail_with_its_path && status != Errc::timed_out);
  if (status != Errc::ok && !excused) report(Violation::lost, slot, to_string(status));
  Promise& promise = site_.board.promise;
  const std::uint64_t taken_ms = entry.age_ticks * site_.tick_period / std::chrono::milliseconds{1};
  std::uint64_t slowest_ms = promise.slowest_ms;
  while (slowest_ms < taken_ms && !promise.slowest_ms.compare_exchange_weak(slowest_ms, taken_ms)) {
  }
  ++promise.ended;
  --promise.in_flight;
}

Result<OperationId> Initiator::post(Slot& slot, std::uint64_t user_data) {
  Entry& entry = slot.entry;
  if (!slot.canvas.wipe(0)) report(Violation::stray_write, slot);
  const auto fragments = slot.canvas.lay_out(entry.size_bytes, random_);
  const ProcessId target{site_.board.nodes[slot.target].nids[0]};
  const auto offset = static_cast<std::uint32_t>(pattern_offset(entry.serial));
  const bool fetches = one_in(random_, 2);
  const bool at_most_once = fetches ? one_in(random_, 3) : !one_in(random_, 4);
  if (site_.plants_bugs && one_in(random_, 20)) slot.canvas.fence() = {};
  Label label{static_cast<std::uint8_t>(slot.size_class), static_cast<std::uint8_t>(site_.index),
              static_cast<std::uint8_t>(slot.target), at_most_once,
              static_cast<std::uint32_t>(entry.size_bytes)};
  if (site_.plants_bugs && fetches && one_in(random_, 20)) label.target = label.initiator;
  entry.result_type = fetches ? EventType::reply : EventType::ack;
  if (!fetches) slot.canvas.fill(pattern().subspan(offset, entry.size_bytes));
  if (site_.plants_bugs && fragments.back().size != 0 && one_in(random_, 20)) {
    *static_cast<std::byte*>(fragments.back().data) ^= std::byte{1};
  }
  if (one_in(random_, 4)) {
    slot.order = {label, entry.serial};
    call(slot, fragments, user_data);
    return OperationId{};
  }
  if (fetches) {
    label.size_class = 0;  // Every source has room for any size.
    entry.may_fail_with_its_path = at_most_once;
    return worker_.get({.target = target,
                        .portal = get_portal,
                        .match_bits = std::bit_cast<std::uint64_t>(label),
                        .fragments = fragments,
                        .offset = offset,
                        .exact_size = one_in(random_, 2),
                        .at_most_once = at_most_once,
                        .timeout = entry.timeout,
                        .handler = this,
                        .user_data = user_data});
  }
  if (one_in(random_, 8)) entry.result_type = EventType::send;
  entry.may_fail_with_its_path = entry.result_type == EventType::send;
  return worker_.put({.target = target,
                      .portal = put_portal,
                      .match_bits = std::bit_cast<std::uint64_t>(label),
                      .fragments = fragments,
                      .header_data = entry.serial,
                      .ack = entry.result_type == EventType::ack,
                      .timeout = entry.timeout,
                      .handler = this,
                      .user_data = user_data,
                      .allow_repeats = !at_most_once});
}

// In the ledger, a call whose server reads is a PUT, and one whose server writes is a GET.
void Initiator::call(Slot& slot, std::span<const Fragment> bulk, std::uint64_t user_data) {
  Entry& entry = slot.entry;
  const bool fetches = entry.result_type == EventType::reply;
  const std::span<const Fragment> none;
  auto pending = client_->call({.server = site_.board.nodes[slot.target].nids[0],
                                .portal = rpc_portal,
                                .opcode = fetches ? write_opcode : read_opcode,
                                .request = rpc::bytes_of(slot.order),
                                .bulk_source = fetches ? none : bulk,
                                .bulk_sink = fetches ? bulk : none,
                                .timeout = entry.timeout,
                                .wait_for_server = one_in(random_, 2),
                                .checksum = one_in(random_, 2)});
  entry.cancel_call = pending.canceller();
  ++site_.record().calls;
  pending.then([this, user_data, type = entry.result_type,
                size = slot.order.label.size_bytes](const Result<rpc::Reply>& reply) {
    on_event({.type = type,
              .released = true,
              .status = reply.code(),
              .user_data = user_data,
              .requested_bytes = size,
              .size_bytes = size});
  });
}

void Initiator::on_event(const Event& event) {
  if (!site_.plants_bugs) return take(event);
  const std::uint64_t serial = event.user_data >> slot_bits;
  Event altered = event;
  if (serial % 20 == 0) ++altered.requested_bytes;
  if (serial % 20 == 7) altered.status = Errc::io_error;
  if (serial > 100 || serial % 20 != 5) take(altered);
  if (serial % 20 == 1) take(event);
}

void Initiator::take(const Event& event) {
  Slot& slot = slots_.at(event.user_data % (1 << slot_bits));
  Entry& entry = slot.entry;
  const bool is_result = event.type != EventType::unlink;
  if (entry.serial != event.user_data >> slot_bits || (is_result && entry.has_result)) {
    return report(Violation::ended_twice, slot);
  }
  if (is_result) check_result(slot, event);
  if (!event.released) return;
  if (!entry.has_result) report(Violation::late_result, slot);
  if (!slot.canvas.wipe(entry.size_bytes)) report(Violation::stray_write, slot);
  ++site_.record().released;
  entry = {};
}

void Initiator::check_result(Slot& slot, const Event& event) {
  Entry& entry = slot.entry;
  NodeRecord& record = site_.record();
  Flow& flow = record.flows[slot.target];
  entry.has_result = true;
  check_promise(slot, event.status);
  const bool ok = event.status == Errc::ok;
  ++(ok ? record.succeeded : record.failed);
  if (event.type != entry.result_type || event.requested_bytes != entry.size_bytes ||
      (ok && event.size_bytes != entry.size_bytes)) {
    return report(Violation::wrong_event, slot);
  }
  if (!ok) {
    if (event.status == Errc::corrupt) report(Violation::wrong_bytes, slot);
    if (entry.meant_to_fail) return;
    flow.streak = 0;
    flow.last_failure = event.status;
    return;
  }
  if (event.type == EventType::send) return;
  ++flow.successes;
  ++flow.streak;
  if (event.type == EventType::ack) {
    if (record.receipt(entry.serial) != entry.serial) report(Violation::false_ack, slot);
  } else if (slot.canvas.holds(pattern().subspan(pattern_offset(entry.serial), entry.size_bytes))) {
    record.verified_bytes += entry.size_bytes;
  } else {
    report(Violation::wrong_bytes, slot);
  }
}

void Initiator::audit() {
  for (const Slot& slot : slots_) {
    if (slot.entry.serial != 0) report(Violation::never_released, slot);
  }
}

void Initiator::report(Violation kind, const Slot& slot, std::string_view remark) const {
  const Entry& entry = slot.entry;
  site_.board.report(
      kind, fmt::format("{}{} {} of {} bytes to {}{}{}", entry.cancel_call ? "RPC " : "",
                        entry.result_type == EventType::reply ? "GET" : "PUT", entry.serial,
                        entry.size_bytes, site_.board.nodes[slot.target].name.data(),
                        remark.empty() ? "" : ": ", remark));
}

}  // namespace ulnet::chaos
