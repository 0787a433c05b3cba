#include <fmt/format.h>

#include <cstring>

#include "tests/chaos/traffic.hpp"

namespace ulnet::chaos {

BulkServer::BulkServer(const Site& site, std::uint64_t seed) : site_(site), random_(seed) {
  constexpr std::size_t rooms_of_each_size = 6;
  for (std::size_t size_class = 0; size_class < size_classes.size(); ++size_class) {
    for (std::size_t i = 0; i < rooms_of_each_size; ++i) {
      rooms_.push_back({{site.node, size_classes[size_class], i % 2 == 0}, size_class});
    }
  }
  service_ =
      value_of(rpc::Service::create(site.node, {.portal = rpc_portal, .history_bytes = 1 << 16},
                                    [this](rpc::Request call) { serve(std::move(call)); }));
}

// A service must remember what it has run lately. Across its restarts one copy of a call is
// unmarked, but that one may come last.
bool BulkServer::is_forbidden_copy(const Order& order, bool is_marked) {
  auto& unmarked_runs = site_.board.nodes.at(order.label.initiator).unmarked_runs;
  Count& unmarked = unmarked_runs[order.serial % unmarked_runs.size()];
  if (!is_marked && unmarked.exchange(order.serial) == order.serial) return true;
  const std::lock_guard lock{mutex_};
  auto& runs = runs_.at(order.label.initiator);
  const Run now{order.serial, std::chrono::steady_clock::now()};
  const Run before = std::exchange(runs[order.serial % runs.size()], now);
  return before.serial == now.serial && now.time - before.time < 2 * site_.longest_timeout;
}

BulkServer::Room* BulkServer::take_room(std::size_t size_bytes) {
  const std::lock_guard lock{mutex_};
  for (Room& room : rooms_) {
    if (room.size_class != size_class_of(size_bytes) || room.is_taken) continue;
    room.is_taken = true;
    room.fragments = room.canvas.lay_out(size_bytes, random_);
    return &room;
  }
  return nullptr;
}

void BulkServer::serve(rpc::Request request) {
  Order order{};
  if (request.body().size() == sizeof order)
    std::memcpy(&order, request.body().data(), sizeof order);
  const std::size_t size = order.label.size_bytes;
  const bool reads = request.opcode() == read_opcode;
  if (order.serial != 0 && order.label.target != site_.index) {
    return site_.board.report(Violation::wrong_node,
                              fmt::format("call {} of node {} for node {}", order.serial,
                                          order.label.initiator, order.label.target));
  }
  if (order.serial == 0 ||
      size != (reads ? request.bulk_source_bytes() : request.bulk_sink_bytes())) {
    return site_.board.report(Violation::wrong_event, "a request");
  }
  site_.board.nodes.at(order.label.initiator).receipt(order.serial) = order.serial;
  if (is_forbidden_copy(order, request.may_be_duplicate())) {
    site_.board.report(Violation::arrived_twice,
                       fmt::format("call {} of node {}", order.serial, order.label.initiator));
  }
  Room* room = take_room(size);
  if (room == nullptr) return request.fail(Errc::busy);
  const Bytes expected = pattern().subspan(pattern_offset(order.serial), size);
  if (!reads) room->canvas.fill(expected);
  rpc::Request& kept = room->request.emplace(std::move(request));
  (reads ? kept.read_bulk(room->fragments) : kept.write_bulk(room->fragments))
      .then(
          [this, room, expected](const Result<>& moved) { finish(*room, expected, moved.code()); });
}

void BulkServer::finish(Room& room, Bytes expected, Errc status) {
  if (status == Errc::corrupt || (status == Errc::ok && !room.canvas.holds(expected))) {
    site_.board.report(Violation::wrong_bytes, fmt::format("{} bytes of bulk", expected.size()));
  }
  if (!room.canvas.wipe(expected.size())) site_.board.report(Violation::stray_write, "around bulk");
  if (status == Errc::ok && room.request->opcode() == read_opcode) {
    site_.record().verified_bytes += expected.size();
  }
  status == Errc::ok ? room.request->reply() : room.request->fail(status);
  room.request.reset();
  const std::lock_guard lock{mutex_};
  room.is_taken = false;
}

void BulkServer::audit() {
  for (const Room& room : rooms_) {
    if (room.is_taken) site_.board.report(Violation::never_released, "a bulk transfer");
  }
}

}  // namespace ulnet::chaos
