#include "lnet/discovery/announcer.hpp"

#include "lnet/discovery/discovery.hpp"
#include "lnet/loop/loop.hpp"
#include "lnet/match/portals.hpp"

namespace ulnet::core {
namespace {

constexpr std::chrono::seconds net_watch_period{5};

// The buffer of one incoming ping or push. It owns itself until the release.
class PortalZeroBuffer final : public EventHandler {
 public:
  PortalZeroBuffer(Network& network, Discovery& discovery, SharedBytes bytes)
      : network_(network), discovery_(discovery), bytes_(std::move(bytes)) {}

  void on_event(const Event& event) override {
    if (event.type == EventType::put && event.status == Errc::ok) {
      const std::lock_guard lock{network_.mutex};
      with_reserve([&] { discovery_.pushed(event.source, *bytes_); });
    }
    if (event.released) delete this;
  }

 private:
  Network& network_;
  Discovery& discovery_;
  SharedBytes bytes_;
};

wire::PingReport report_for(const Network& network, const wire::Header& ping) {
  const Nid& asker = ping.source.nid;
  const auto routes = network.routes.to(asker.net());
  wire::PingReport report{network.is_local(asker.net()) ||
                          std::any_of(routes.begin(), routes.end(),
                                      [](const auto& route) { return route->alive.get(); })};
  for (const auto& loop : network.runtime.loops) report.dropped += loop->counters.dropped.get();
  report.asked_at = ping.destination.nid;
  return report;
}

}  // namespace

// A router that hears nothing on a net has probably lost that net, whatever its link says.
bool Announcer::is_quiet(Net net) const {
  const auto& settings = network_.settings;
  if (settings.routing == 0 || settings.alive_router_check_interval == 0) return false;
  const TimePoint since = network_.runtime.now() -
                          std::chrono::seconds{settings.alive_router_check_interval} -
                          std::chrono::seconds{settings.router_ping_timeout};
  return std::none_of(
      network_.interfaces.begin(), network_.interfaces.end(),
      [&](const LocalNi* local) { return local->nid.net() == net && local->last_pinged > since; });
}

bool Announcer::is_announced_up(const LocalNi& local) const {
  return local.nid == Nid::loopback() ||
         (local.link_up.get() && !local.unhealthy && !is_quiet(local.nid.net()));
}

void Announcer::review() {
  if (with_reserve([&] { return rebuild(); })) with_reserve([&] { discovery_.push_to_all(); });
}

bool Announcer::rebuild() {
  namespace feature = wire::ping_feature;
  wire::PingBuffer buffer{.features = feature::ni_status | feature::multi_rail,
                          .sequence = buffer_.sequence};
  if (network_.settings.routing == 0) buffer.features |= feature::routing_disabled;
  if (network_.settings.discovery != 0) buffer.features |= feature::discovery;
  for (const LocalNi* local : network_.interfaces) {
    if (local->nid == Nid::loopback()) continue;
    buffer.entries.push_back(
        {local->nid, is_announced_up(*local) ? wire::NiStatus::up : wire::NiStatus::down});
  }
  if (buffer == buffer_) return false;
  ++buffer.sequence;
  bytes_ = std::make_shared<std::vector<std::byte>>(wire::encode_ping_buffer(buffer));
  wire::PingBuffer with_trailer = buffer;
  with_trailer.instance = network_.runtime.instance;
  bytes_with_trailer_ =
      std::make_shared<std::vector<std::byte>>(wire::encode_ping_buffer(with_trailer));
  buffer_ = std::move(buffer);
  return true;
}

SharedBytes Announcer::bytes_without_discovery() const {
  return with_reserve([&] {
    wire::PingBuffer buffer = buffer_;
    buffer.features &= ~wire::ping_feature::discovery;
    return std::make_shared<std::vector<std::byte>>(wire::encode_ping_buffer(buffer));
  });
}

SharedBytes Announcer::full_size_bytes(bool for_ulnet) const {
  auto padded = std::make_shared<std::vector<std::byte>>(*bytes(for_ulnet));
  padded->resize(std::max(padded->size(), wire::full_size_probe_bytes));
  return padded;
}

void Announcer::start_watching_nets() {
  for (LocalNi* local : network_.interfaces) local->last_pinged = network_.runtime.now();
  if (!std::exchange(watching_, true)) watch_nets();
}

void Announcer::watch_nets() {
  // Up to Lustre 2.12, a node pings its routers rarely or never, so any message counts as a ping.
  for (LocalNi* local : network_.interfaces) {
    std::uint64_t received = 0;
    for (const auto& port : local->ports) {
      for (const auto& count : port->traffic.received) received += count.get();
    }
    if (std::exchange(local->received_when_watched, received) != received) {
      local->last_pinged = network_.runtime.now();
    }
  }
  review();
  watching_ = network_.settings.routing != 0;
  if (watching_) network_.schedule(net_watch_period, [this] { watch_nets(); });
}

void Announcer::expect(unsigned worker, const wire::Header& header, LocalNi& local) {
  if (header.match_bits != wire::ping_match_bits) return;
  const bool ping = header.type == MessageType::get;
  SharedBytes bytes;
  {
    const std::lock_guard lock{network_.mutex};
    if (ping) {
      const bool was_quiet = is_quiet(local.nid.net());
      local.last_pinged = network_.runtime.now();
      if (was_quiet) review();
      if (header.offset > bytes_->size()) return;
      const bool from_ulnet = wire::is_from_ulnet(header.handle);
      const bool full_size = from_ulnet && header.length_bytes == wire::full_size_probe_bytes;
      bytes = full_size ? full_size_bytes(true) : this->bytes(from_ulnet);
      if (full_size) wire::add_ping_report(*bytes, report_for(network_, header));
    } else {
      const std::size_t room =
          std::max(wire::full_size_probe_bytes,
                   wire::ping_buffer_capacity(network_.settings.max_interfaces));
      bytes = std::make_shared<std::vector<std::byte>>(
          std::min<std::size_t>(header.payload_bytes, room));
    }
  }
  const Fragment fragment{bytes->data(), bytes->size()};
  auto owner = std::make_unique<PortalZeroBuffer>(network_, discovery_, std::move(bytes));
  const MatchEntry entry{wire::ping_portal, header.source, wire::ping_match_bits, 0, true};
  const MemoryDescriptor descriptor{.fragments = {&fragment, 1},
                                    .accept_put = !ping,
                                    .accept_get = ping,
                                    .remote_offset = ping,
                                    .truncate = true,
                                    .threshold = 1,
                                    .handler = owner.get()};
  if (portals_.table(worker).insert(entry, descriptor, false)) {
    static_cast<void>(owner.release());
  }
}

}  // namespace ulnet::core
