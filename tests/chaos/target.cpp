#include <fmt/format.h>

#include <bit>
#include <mutex>

#include "tests/chaos/traffic.hpp"

namespace ulnet::chaos {

Target::Target(const Site& site, Worker& worker, std::uint64_t seed)
    : site_(site), worker_(worker), random_(seed) {
  // Few enough that a burst has to wait on the lazy portal.
  constexpr std::array<std::size_t, size_classes.size()> inboxes{8, 6, 4};
  constexpr std::size_t sources = 4;
  for (std::size_t size_class = 0; size_class < inboxes.size(); ++size_class) {
    for (std::size_t i = 0; i < inboxes[size_class]; ++i) {
      buffers_.push_back({{site.node, size_classes[size_class], i % 2 == 0}, false, size_class});
    }
  }
  for (std::size_t i = 0; i < sources; ++i) {
    buffers_.push_back({{site.node, pattern().size(), i % 2 == 0}, true, 0});
  }
  for (std::size_t index = 0; index < buffers_.size(); ++index) offer(index);
}

void Target::offer(std::size_t index) {
  constexpr int gets_per_layout = 200;
  constexpr std::uint64_t all_but_size_class = ~std::uint64_t{0xff};
  Buffer& buffer = buffers_[index];
  const bool source = buffer.is_source;
  buffer.size_bytes = source ? pattern().size() : size_classes[buffer.size_class];
  buffer.dirty_bytes = source ? buffer.size_bytes : 0;
  const auto fragments = buffer.canvas.lay_out(buffer.size_bytes, random_);
  if (source) buffer.canvas.fill(pattern());
  buffer.attached = true;
  const auto id = worker_.attach({.portal = source ? get_portal : put_portal,
                                  .match_bits = buffer.size_class,
                                  .ignore_bits = all_but_size_class},
                                 {.fragments = fragments,
                                  .accept_put = !source,
                                  .accept_get = source,
                                  .remote_offset = source,
                                  .threshold = source ? gets_per_layout : 1,
                                  .handler = this,
                                  .user_data = index});
  if (id) return;
  if (id.code() != Errc::shut_down) give_up("cannot attach: " + id.error().message());
  buffer.attached = false;
}

void Target::on_event(const Event& event) {
  Buffer& buffer = buffers_.at(event.user_data);
  if (!buffer.attached) return site_.board.report(Violation::ended_twice, "a buffer");
  if (event.type == EventType::put) buffer.dirty_bytes = event.size_bytes;
  if (event.type != EventType::unlink && is_for_this_node(event) && event.status == Errc::ok) {
    if (event.type == EventType::put) check_put(buffer, event);
    count_arrival(event);
  }
  if (!event.released) return;
  buffer.attached = false;
  if ((buffer.is_source && !buffer.canvas.holds(pattern())) ||
      !buffer.canvas.wipe(buffer.dirty_bytes)) {
    site_.board.report(Violation::stray_write, "in or around a buffer");
  }
  offer(event.user_data);
}

bool Target::is_for_this_node(const Event& event) {
  const auto label = std::bit_cast<Label>(event.match_bits);
  if (label.target == site_.index) return true;
  site_.board.report(Violation::wrong_node,
                     fmt::format("a request of node {} for node {} came to {}", label.initiator,
                                 label.target, to_string(event.target.nid)));
  return false;
}

void Target::check_put(Buffer& buffer, const Event& event) {
  const auto label = std::bit_cast<Label>(event.match_bits);
  const std::uint64_t serial = event.header_data;
  const auto report = [&](Violation kind) {
    site_.board.report(kind, fmt::format("PUT {} of {} bytes from {}", serial, event.size_bytes,
                                         to_string(event.source.nid)));
  };
  if (label.initiator >= site_.board.node_count || label.size_bytes != event.size_bytes ||
      event.offset != 0) {
    return report(Violation::wrong_event);
  }
  if (!buffer.canvas.holds(pattern().subspan(pattern_offset(serial), event.size_bytes))) {
    return report(Violation::wrong_bytes);
  }
  site_.record().verified_bytes += event.size_bytes;
  if (site_.plants_bugs && one_in(random_, 20)) return;
  Count& receipt = site_.board.nodes[label.initiator].receipt(serial);
  if (site_.plants_bugs && one_in(random_, 5)) receipt = serial;
  if (receipt.exchange(serial) == serial && label.at_most_once != 0) {
    report(Violation::arrived_twice);
  }
}

void Target::count_arrival(const Event& event) {
  // A path to or from an address that has moved is not one to which traffic must return.
  if (!site_.record().owns(event.target.nid) || site_.record().owns(event.sender)) return;
  static std::mutex among_workers;
  const std::lock_guard lock{among_workers};
  for (Cable& cable : site_.record().cables) {
    if (!cable.in_use) {
      cable.from = event.sender;
      cable.to = event.target.nid;
      cable.in_use = true;
    }
    if (cable.from != event.sender || cable.to != event.target.nid) continue;
    ++cable.arrivals;
    return;
  }
}

void Target::audit() {
  for (const Buffer& buffer : buffers_) {
    if (buffer.attached) site_.board.report(Violation::never_released, "a buffer");
  }
}

}  // namespace ulnet::chaos
