#include "tests/sim/kernel_router.hpp"

#include "lnet/wire/ping_buffer.hpp"

namespace ulnet::sim {
namespace {

// The kernel's defaults: `retry_count`, and about the time after which its drivers give a send up.
constexpr unsigned kernel_retry_count = 2;
constexpr Duration kernel_send_timeout = 50s;

// Without the members that its type does not carry.
wire::Header as_on_the_wire(const wire::Header& header) {
  std::array<std::byte, wire::header16_bytes> bytes{};
  wire::encode_header(header, bytes);
  wire::Header decoded;
  return wire::decode_header(bytes, decoded) == Errc::ok ? decoded : wire::Header{};
}

}  // namespace

KernelRouter::KernelRouter(World& world, Fabric& fabric, std::vector<Nid> nids)
    : nids(std::move(nids)), world_(world), drivers_(fabric.drivers([this] { wake(); })) {
  for (const Nid& nid : this->nids) {
    lnd::Driver& driver = **std::ranges::find(drivers_, nid.net().type, &lnd::Driver::net_type);
    InterfaceConfig config{.nid = nid};
    fabric.complete(config);
    Port& port = ports_.emplace_back(*this, nid);
    port.interface = expect(
        driver.open({nid,
                     {},
                     expect(lnd::Tunables::resolve(lnd::tunables_of(driver), config.tunables)),
                     port}));
    port.endpoint = expect(port.interface->open_endpoint(0, port));
  }
  wake();
}

void KernelRouter::stop() {
  if (std::exchange(stopped_, true)) return;
  for (Port& port : ports_) {
    port.endpoint->close();
    port.endpoint.reset();
    port.interface.reset();
  }
}

KernelRouter::Port* KernelRouter::port_on(Net net) {
  const auto found = std::ranges::find(ports_, net, [](Port& port) { return port.nid.net(); });
  return found == ports_.end() ? nullptr : &*found;
}

std::vector<std::byte> KernelRouter::ping_buffer() const {
  namespace feature = wire::ping_feature;
  wire::PingBuffer buffer{.features =
                              feature::ni_status | feature::multi_rail | feature::discovery};
  for (const Port& port : ports_) {
    buffer.entries.push_back({port.nid, port.up ? wire::NiStatus::up : wire::NiStatus::down});
  }
  return wire::encode_ping_buffer(buffer);
}

lnd::Verdict KernelRouter::admit(Port& port, const wire::Header& header, const ProcessId& last_hop,
                                 bool direct_get) {
  const bool get = header.type == wire::MessageType::get;
  const bool forwarded = std::ranges::count(nids, header.destination.nid) == 0;
  const bool wanted = forwarded
                          ? !drops_everything && port_on(header.destination.nid.net()) != nullptr
                          : (get || header.type == wire::MessageType::put) &&
                                header.portal == wire::ping_portal &&
                                header.match_bits == wire::ping_match_bits;
  if (!wanted) return {lnd::Verdict::drop};
  auto owned = std::make_unique<Parcel>();
  Parcel& parcel = *owned;
  parcels_.emplace(&parcel, std::move(owned));
  parcel.header = as_on_the_wire(header);
  parcel.next_hop = forwarded ? header.destination : last_hop;
  parcel.arrival = &port;
  parcel.is_direct_get = direct_get;
  parcel.is_forwarded = forwarded;
  parcel.bytes.resize(header.payload_bytes);
  if (get && !forwarded) {
    parcel.bytes = ping_buffer();
    parcel.bytes.resize(std::min<std::size_t>(parcel.bytes.size(), header.length_bytes));
  }
  parcel.Receive::payload = parcel.view(direct_get ? parcel.bytes.size() : header.payload_bytes);
  return {lnd::Verdict::place, &parcel};
}

void KernelRouter::received(Parcel& parcel, Errc status) {
  const bool wants_response = !parcel.is_direct_get && !parcel.header.handle.is_none();
  if (status == Errc::ok && parcel.is_forwarded) return send_soon(parcel);
  if (status == Errc::ok && wants_response) return respond(parcel);
  parcels_.erase(&parcel);
}

void KernelRouter::respond(Parcel& parcel) {
  wire::Header& header = parcel.header;
  const bool get = header.type == wire::MessageType::get;
  const auto size = static_cast<std::uint32_t>(parcel.bytes.size());
  std::swap(header.source, header.destination);
  header.type = get ? wire::MessageType::reply : wire::MessageType::ack;
  header.payload_bytes = get ? size : 0;
  header.length_bytes = get ? 0 : size;
  header = as_on_the_wire(header);
  send_soon(parcel);
}

void KernelRouter::sent(Parcel& parcel, const lnd::Outcome& outcome) {
  const bool may_resend = parcel.is_forwarded && parcel.resends++ < kernel_retry_count;
  if (may_resend && outcome.status != Errc::ok) return send_soon(parcel);
  if (may_resend && duplicates_one_in != 0 && world_.one_in(duplicates_one_in)) {
    ++duplicates;
    constexpr std::array<Duration, 3> lags{100us, 1s, kernel_send_timeout};
    return world_.after(world_.between(0us, lags[world_.below(lags.size())]),
                        [this, &parcel] { send_soon(parcel); });
  }
  parcels_.erase(&parcel);
}

void KernelRouter::send_soon(Parcel& parcel) {
  outbox_.push_back(&parcel);
  wake();
}

void KernelRouter::wake() {
  if (std::exchange(turn_due_, true)) return;
  world_.after(world_.between(1us, 10us), [this] {
    turn_due_ = false;
    if (!stopped_) turn();
  });
}

void KernelRouter::turn() {
  const TimePoint now = world_.now();
  bool busy = false;
  for (Port& port : ports_) busy |= port.endpoint->poll(now);
  for (Parcel* parcel : std::exchange(outbox_, {})) {
    parcel->Send::payload = parcel->view(parcel->header.payload_bytes);
    port_on(parcel->next_hop.nid.net())->endpoint->send(*parcel);
    busy = true;
  }
  if (busy) {
    for (Port& port : ports_) port.endpoint->flush(now);
    return wake();
  }
  TimePoint due = TimePoint::max();
  for (Port& port : ports_) {
    const lnd::Wait wait = port.endpoint->prepare_wait(now);
    due = std::min(due, wait.busy ? now : wait.deadline);
  }
  if (due <= now) return wake();
  if (due >= timer_) return;
  timer_ = due;
  world_.after(due - now, [this, due] {
    if (timer_ != due) return;
    timer_ = TimePoint::max();
    wake();
  });
}

}  // namespace ulnet::sim
