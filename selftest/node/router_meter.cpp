#include "selftest/node/router_meter.hpp"

#include <ulnet/control/control.hpp>

#include "selftest/wire/control.hpp"

namespace ulnet::selftest {

RouterMeter::RouterMeter(Node& node)
    : context_(node, 0), inbox_(context_, control::router_portal, 1, *this), outbox_(context_) {}

void RouterMeter::on_request(const Event& event, std::span<const std::byte> /*bytes*/) {
  const bool routes = ulnet::control::Control::of(context_.node).settings().routing != 0;
  std::string text = "it is not a router";
  if (routes) {
    Counters counters = context_.node.statistics().counters;
    text = control::encode(
        control::RouterUsage{counters["route_length"], process_cpu_ns(), counters["idle_poll_ns"]});
  }
  outbox_.reply(ReturnAddress::of(event), event.header_data, std::as_bytes(std::span{text}),
                static_cast<std::uint64_t>(routes ? Errc::ok : Errc::not_supported));
}

}  // namespace ulnet::selftest
