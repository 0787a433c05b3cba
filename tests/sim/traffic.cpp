#include "tests/sim/traffic.hpp"

#include "lnet/base/format.hpp"

namespace ulnet::sim {
namespace {

// A worker may be this late, for the turns between a deadline and its event.
constexpr Duration deadline_slack = 1ms;

bool holds_pattern(const Transfer& transfer, const Transfer::Side& side) {
  return side.memory->guards_are_whole() &&
         test::same_bytes(side.memory->read(), test::pattern(transfer.order.size, transfer.number));
}

}  // namespace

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
                 .attach({.portal = lazy ? lazy_portal : portal, .match_bits = transfer.number},
                         {.fragments = transfer.target.memory->fragments(),
                          .accept_put = !transfer.order.get,
                          .accept_get = transfer.order.get,
                          .remote_offset = true,
                          .handler = &transfer.target}));
}

Transfer& Traffic::start(Host& from, Host& to, const Order& order, std::size_t nid_index) {
  Transfer& transfer = transfers.emplace_back();
  transfer.traffic = this;
  transfer.number = transfers.size();
  transfer.order = order;
  transfer.from = &from;
  transfer.to = &to;
  transfer.started = cluster_.world.now();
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
      expect(order.get ? worker.get({.target = {to.nid(nid_index)},
                                     .portal = portal,
                                     .match_bits = transfer.number,
                                     .fragments = fragments,
                                     .exact_size = true,
                                     .at_most_once = order.at_most_once,
                                     .source = order.source,
                                     .timeout = order.timeout,
                                     .handler = &transfer.initiator})
                       : worker.put({.target = {to.nid(nid_index)},
                                     .portal = order.attach_after > 0s ? lazy_portal : portal,
                                     .match_bits = transfer.number,
                                     .fragments = fragments,
                                     .ack = order.ack,
                                     .at_most_once = order.at_most_once,
                                     .source = order.source,
                                     .timeout = order.timeout,
                                     .handler = &transfer.initiator}));
  ++unreleased_operations_;
  return transfer;
}

Transfer& Traffic::run(Host& from, Host& to, const Order& order, std::size_t nid_index) {
  Transfer& transfer = start(from, to, order, nid_index);
  require(cluster_.world.run_until([&] { return transfer.is_done(); }, 1h), transfer,
          "has no result after an hour");
  verify();
  return transfer;
}

void Traffic::cancel(Transfer& transfer) {
  if (!transfer.initiator.released) transfer.from->node().worker().cancel(transfer.operation);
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
  if (side.released) return require(false, transfer, "had an event after its release");
  const bool initiator = &side == &transfer.initiator;
  if (event.type != EventType::unlink) {
    initiator ? on_result(transfer, event) : on_arrival(transfer, event);
  }
  if (!event.released) return;
  require(!initiator || transfer.is_done(), transfer, "was released with no result");
  side.released = true;
  side.memory->write(test::pattern(transfer.order.size, 0));
  side.memory.reset();
  test::Bytes{}.swap(side.room);
  if (initiator) --unreleased_operations_;
}

void Traffic::on_result(Transfer& transfer, const Event& event) {
  const Order& order = transfer.order;
  require(!transfer.is_done(), transfer, "has two results");
  transfer.result = event;
  transfer.ended = cluster_.world.now();
  const Duration timeout =
      order.timeout > 0s ? order.timeout
                         : std::chrono::seconds{transfer.from->config.settings.transaction_timeout};
  require(transfer.ended <= transfer.started + timeout + deadline_slack, transfer,
          "ended after its deadline");
  if (event.status != Errc::ok) return;
  require(event.size_bytes == order.size, transfer, "moved the wrong number of bytes");
  if (order.get) {
    require(holds_pattern(transfer, transfer.initiator), transfer, "fetched wrong data");
  } else if (order.ack) {
    require(!transfer.arrivals.empty(), transfer, "was acknowledged, but never arrived");
  }
}

void Traffic::on_arrival(Transfer& transfer, const Event& event) {
  if (event.status != Errc::ok) return;
  transfer.arrivals.push_back(event);
  require(holds_pattern(transfer, transfer.target), transfer, "delivered wrong data");
  require(!transfer.order.at_most_once || transfer.arrivals.size() == 1, transfer,
          "arrived twice, though it was sent at most once");
}

void Traffic::require(bool holds, const Transfer& transfer, std::string_view what) {
  if (holds || !violation_.empty()) return;
  violation_ = fmt::format("{} {} of {} bytes from {} to {} {}", transfer.order.get ? "GET" : "PUT",
                           transfer.number, transfer.order.size, transfer.from->nid(),
                           transfer.to->nid(), what);
}

void Traffic::verify() const {
  if (!violation_.empty()) throw Violation{violation_};
}

void Traffic::verify_all_ended() const {
  verify();
  for (const Transfer& transfer : transfers) {
    for (const auto* side : {&transfer.initiator, &transfer.target}) {
      if (!side->posted || side->released) continue;
      throw Violation{fmt::format("the {} of transfer {} was never released",
                                  side == &transfer.target ? "buffer" : "operation",
                                  transfer.number)};
    }
  }
}

}  // namespace ulnet::sim
