#include "tests/sim/traffic.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::sim {
namespace {

// A worker may be this late, for the turns between a deadline and its event.
constexpr Duration deadline_slack = 1ms;
constexpr Duration longest_release = 1s;

// With decoys, the match bits hold the life of the target above the number of the transfer.
constexpr unsigned life_shift = 32, life_bits = 7;
constexpr std::size_t decoy_bytes = 64 << 10;
constexpr std::byte decoy_filling{0xdc};

bool holds_pattern(const Transfer& transfer, const Transfer::Side& side) {
  return side.memory->guards_are_whole() &&
         test::same_bytes(side.memory->read(), test::pattern(transfer.order.size, transfer.number));
}

bool came_from_decoy(const Transfer& transfer) {
  return transfer.initiator.memory->read() == test::Bytes(transfer.order.size, decoy_filling);
}

}  // namespace

std::string Transfer::describe() const {
  return fmt::format("{} {} of {} bytes from {} to {}", order.get ? "GET" : "PUT", number,
                     order.size, from->nid(), named);
}

void Traffic::post_decoys() {
  decoy_source_.assign(decoy_bytes, decoy_filling);
  cluster_.on_start = [this](Host& host) { attach_decoys(host); };
}

// Any other life differs from this one in some bit, so one entry for each bit matches them all.
void Traffic::attach_decoys(Host& host) {
  if (host.life() >> life_bits != 0) throw Violation{"too many restarts for the match bits"};
  Decoy& decoy = decoys_.emplace_back(*this, host);
  const std::array<std::pair<std::uint32_t, bool>, 3> uses{
      {{portal, true}, {portal, false}, {lazy_portal, false}}};
  for (unsigned place = life_shift; place < life_shift + life_bits; ++place) {
    const std::uint64_t bit = std::uint64_t{1} << place;
    for (const auto& [on_portal, get] : uses) {
      // A decoy keeps nothing of a PUT, since several may be arriving at once.
      const Fragment memory{decoy_source_.data(), get ? decoy_bytes : 0};
      expect(host.node().worker().attach({.portal = on_portal,
                                          .match_bits = ~(host.life() << life_shift) & bit,
                                          .ignore_bits = ~bit},
                                         {.fragments = {&memory, 1},
                                          .accept_put = !get,
                                          .accept_get = get,
                                          .remote_offset = true,
                                          .truncate = true,
                                          .handler = &decoy}));
    }
  }
}

void Traffic::on_decoy_event(Host& host, const Event& event) {
  if (event.type == EventType::unlink) return;
  Transfer& transfer = transfers.at(static_cast<std::uint32_t>(event.match_bits) - 1);
  if (tell) tell(fmt::format("    {} reaches a decoy of {}", transfer.describe(), host.nid()));
  transfer.reached_decoy = true;
  const TimePoint last_had = host.last_had(transfer.named);
  require(&host == transfer.to ||
              (last_had != TimePoint::min() && transfer.started - last_had <= name_lag),
          "named node", transfer, fmt::format("reached {}", fmt::join(host.config.nids, " ")));
  if (event.status == Errc::ok) note_arrival(transfer, event);
}

void Transfer::Side::on_event(const Event& event) {
  transfer->traffic->on_event(*transfer, *this, event);
}

void Traffic::prepare(Transfer& transfer, Transfer::Side& side, bool has_data) {
  const std::size_t size = transfer.order.size, count = 1 + cluster_.world.below(6);
  side.transfer = &transfer;
  side.posted = true;
  side.room.resize(test::Scattered::room_for(size, count));
  side.memory.emplace(side.room, size, count);
  if (has_data) side.memory->write(test::pattern(size, transfer.number));
}

void Traffic::attach(Transfer& transfer) {
  if (!transfer.to->is_running()) return;
  Node& node = transfer.to->node();
  const bool lazy = transfer.order.attach_after > 0s;
  prepare(transfer, transfer.target, transfer.order.get);
  transfer.buffer =
      expect(node.worker(cluster_.world.below(node.worker_count()))
                 .attach({.portal = lazy ? lazy_portal : portal, .match_bits = transfer.match_bits},
                         {.fragments = transfer.target.memory->fragments(),
                          .accept_put = !transfer.order.get,
                          .accept_get = transfer.order.get,
                          .remote_offset = true,
                          .threshold = transfer.order.one_shot ? 1 : unlimited,
                          .handler = &transfer.target}));
}

Transfer& Traffic::start(Host& from, Host& to, const Order& order, std::size_t nid_index) {
  Transfer& transfer = transfers.emplace_back();
  transfer.traffic = this;
  transfer.number = transfers.size();
  transfer.order = order;
  transfer.from = &from;
  transfer.to = &to;
  transfer.named = to.nid(nid_index);
  transfer.match_bits = transfer.number | (decoys_.empty() ? 0 : to.life() << life_shift);
  transfer.started = cluster_.world.now();
  const Duration timeout = order.timeout > 0s
                               ? order.timeout
                               : std::chrono::seconds{from.config.settings.transaction_timeout};
  transfer.given_up = transfer.started + timeout;
  if (tell) tell(fmt::format("    {} starts", transfer.describe()));
  if (order.attach_after > 0s) {
    if (to.is_running()) expect(to.node().set_lazy(lazy_portal, true));
    cluster_.world.after(order.attach_after, [this, &transfer] { attach(transfer); });
  } else {
    attach(transfer);
  }
  prepare(transfer, transfer.initiator, !order.get);
  Worker& worker = from.node().worker(cluster_.world.below(from.node().worker_count()));
  const auto fragments = transfer.initiator.memory->fragments();
  transfer.operation =
      expect(order.get ? worker.get({.target = {transfer.named, order.pid},
                                     .portal = portal,
                                     .match_bits = transfer.match_bits,
                                     .fragments = fragments,
                                     .exact_size = true,
                                     .at_most_once = order.at_most_once,
                                     .source = order.source,
                                     .timeout = order.timeout,
                                     .handler = &transfer.initiator})
                       : worker.put({.target = {transfer.named, order.pid},
                                     .portal = order.attach_after > 0s ? lazy_portal : portal,
                                     .match_bits = transfer.match_bits,
                                     .fragments = fragments,
                                     .ack = order.ack,
                                     .at_most_once = order.at_most_once,
                                     .source = order.source,
                                     .timeout = order.timeout,
                                     .handler = &transfer.initiator,
                                     .allow_repeats = order.allow_repeats}));
  ++unreleased_operations_;
  return transfer;
}

Transfer& Traffic::run(Host& from, Host& to, const Order& order, std::size_t nid_index) {
  Transfer& transfer = start(from, to, order, nid_index);
  require(cluster_.world.run_until([&] { return transfer.is_done(); }, 1h), "one result", transfer,
          "has no result after an hour");
  verify();
  return transfer;
}

void Traffic::cancel(Transfer& transfer) {
  if (transfer.initiator.released) return;
  if (!transfer.is_done()) transfer.given_up = std::min(transfer.given_up, cluster_.world.now());
  transfer.from->node().worker().cancel(transfer.operation);
}

void Traffic::unlink_all() {
  for (Transfer& transfer : transfers) {
    if (transfer.target.posted && !transfer.target.released) {
      expect(transfer.to->node().worker().unlink(transfer.buffer));
    }
  }
}

void Traffic::on_event(Transfer& transfer, Transfer::Side& side, const Event& event) {
  const auto time = static_cast<std::uint64_t>(cluster_.world.now().time_since_epoch().count());
  for (const std::uint64_t word :
       {time, transfer.number, static_cast<std::uint64_t>(event.status)}) {
    fingerprint_ = (fingerprint_ ^ word) * 0x100000001b3U;
  }
  if (side.released)
    return require(false, "one release", transfer, "had an event after its release");
  const bool initiator = &side == &transfer.initiator;
  if (event.type != EventType::unlink) {
    if (tell) {
      tell(fmt::format("    {} {}: {}", transfer.describe(), initiator ? "ends" : "arrives",
                       event.status));
    }
    initiator ? on_result(transfer, event) : on_arrival(transfer, event);
  }
  if (!event.released) return;
  require(!initiator || transfer.is_done(), "one result", transfer, "was released with no result");
  require(!initiator || cluster_.world.now() <= transfer.given_up + longest_release,
          "prompt release", transfer, "was released more than 1 s after its deadline or cancel");
  side.released = true;
  side.memory->write(test::pattern(transfer.order.size, 0));
  side.memory.reset();
  test::Bytes{}.swap(side.room);
  if (initiator) --unreleased_operations_;
}

void Traffic::on_result(Transfer& transfer, const Event& event) {
  const Order& order = transfer.order;
  require(!transfer.is_done(), "one result", transfer, "has two results");
  transfer.result = event;
  transfer.ended = cluster_.world.now();
  const Duration timeout =
      order.timeout > 0s ? order.timeout
                         : std::chrono::seconds{transfer.from->config.settings.transaction_timeout};
  require(transfer.ended <= transfer.started + timeout + deadline_slack, "deadline", transfer,
          "ended after its deadline");
  if (event.status != Errc::ok) return;
  const bool acked_by_decoy =
      !order.get && order.ack && event.size_bytes == 0 && transfer.reached_decoy;
  require(event.size_bytes == order.size || acked_by_decoy, "data", transfer,
          "moved the wrong number of bytes");
  if (order.get) {
    require(holds_pattern(transfer, transfer.initiator) ||
                (!decoys_.empty() && came_from_decoy(transfer)),
            "data", transfer, "fetched wrong data");
  } else if (order.ack) {
    require(!transfer.arrivals.empty(), "true ACK", transfer,
            "was acknowledged, but never arrived");
  }
}

void Traffic::on_arrival(Transfer& transfer, const Event& event) {
  if (event.status != Errc::ok) return;
  require(holds_pattern(transfer, transfer.target), "data", transfer, "delivered wrong data");
  note_arrival(transfer, event);
}

void Traffic::note_arrival(Transfer& transfer, const Event& event) {
  const Order& order = transfer.order;
  const bool may_repeat = order.get ? !order.at_most_once || gets_may_repeat
                                    : order.allow_repeats && !order.at_most_once;
  transfer.arrivals.push_back(event);
  require(may_repeat || transfer.arrivals.size() == 1, "at most once", transfer, "arrived twice");
}

void Traffic::require(bool holds, const char* check, const Transfer& transfer,
                      std::string_view what) {
  if (holds || violation_) return;
  violation_.emplace(check, fmt::format("{} {}", transfer.describe(), what));
  if (tell) tell(violation_->what());
}

void Traffic::verify() const {
  if (violation_) throw Violation{*violation_};
}

void Traffic::verify_all_ended() const {
  verify();
  for (const Transfer& transfer : transfers) {
    for (const auto* side : {&transfer.initiator, &transfer.target}) {
      if (!side->posted || side->released) continue;
      throw Violation{"one release", fmt::format("the {} of transfer {} was never released",
                                                 side == &transfer.target ? "buffer" : "operation",
                                                 transfer.number)};
    }
  }
}

}  // namespace ulnet::sim
