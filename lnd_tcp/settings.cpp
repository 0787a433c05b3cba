#include "lnd_tcp/settings.hpp"

#include <bit>

#include "lnd_tcp/protocol/wire.hpp"
#include "lnet/base/format.hpp"

namespace ulnet::tcp {
namespace {

// clang-format off
constexpr lnd::Tunable tcp_tunables[] = {
    {"peer_credits", "256", 1, 65535, {}, false, "sends in progress to one peer NID; the largest batch"},
    {"credits", "4096", 1, 1 << 20, {}, false, "sends in progress on the interface"},
    {"conns_per_peer", "0", 0, 127, {}, true, "bulk connections each way; 0 goes by link speed"},
    {"tos", "-1", -1, 255, {}, false, "IP type of service; -1 leaves it unset"},
    {"engine", "auto", 0, 0, "auto|uring|epoll", false, "how workers move data"},
    {"congestion", "default", 0, 0, "*", false, "TCP congestion control, such as cubic"},
    {"accept", "auto", 0, 0, "auto|secure|all|none", false, "source ports admitted; auto is secure on a low port, else all"},
    {"accept_port", "988", 1, 65535, {}, false, "where every node of the net listens"},
    {"accept_port_bulk", "0", 0, 65535, {}, false, "the same for bulk connections; 0 is accept_port"},
    {"accept_backlog", "4096", 1, 65535, {}, false, "connections that wait to be accepted"},
    {"accept_timeout", "5", 1, 3600, {}, false, "seconds for a caller to finish its handshake"},
    {"max_handshakes", "1024", 1, 1 << 20, {}, false, "callers in their handshake; one more evicts the oldest"},
    {"max_connections", "262144", 1, 1 << 24, {}, false, "connections of a worker, above which callers are turned away"},
    {"check_address", "auto", 0, 1, "auto", false, "a caller's NID must be its address"},
    {"bind_device", "auto", 0, 1, "auto", false, "tie sockets to the interface's device"},
    {"protocol", "auto", 2, 4, "auto", false, "socklnd version to offer; auto is 3, or 4 over IPv6"},
    {"typed_conns", "1", 0, 1, {}, false, "0 dials one connection for all traffic"},
    {"min_bulk", "17408", 0, 1 << 21, {}, false, "frames of this many bytes prefer a bulk connection"},
    {"enable_csum", "0", 0, 1, {}, false, "send checksums, which only version 2 has"},
    {"sock_timeout", "50", 0, 86400, {}, false, "seconds without progress that end a connection; 0 is 49"},
    {"min_reconnectms", "20", 1, 3600000, {}, false, "first pause after a failed or refused dial"},
    {"max_reconnectms", "1000", 1, 3600000, {}, false, "longest such pause"},
    {"keepalive", "0", 0, 86400, {}, false, "idle seconds before a keepalive frame; 0 is never"},
    {"keepalive_idle", "30", 0, 32767, {}, false, "idle seconds before TCP probes; 0 is never"},
    {"keepalive_intvl", "5", 0, 32767, {}, false, "seconds between TCP probes"},
    {"keepalive_count", "5", 0, 127, {}, false, "unanswered TCP probes that end a connection"},
    {"nagle", "0", 0, 1, {}, false, "let TCP delay small segments"},
    {"tx_buffer_size", "0", 0, 1 << 30, {}, false, "socket send buffer; 0 is automatic"},
    {"rx_buffer_size", "0", 0, 1 << 30, {}, false, "socket receive buffer; 0 is automatic"},
};
// clang-format on

AcceptPolicy accept_policy(const std::string& word, std::uint16_t port) {
  if (word == "none") return AcceptPolicy::none;
  const bool secure = word == "secure" || (word == "auto" && port <= last_privileged_port);
  return secure ? AcceptPolicy::secure : AcceptPolicy::all;
}

}  // namespace

std::span<const lnd::Tunable> declared_tunables() { return tcp_tunables; }

Result<Settings> Settings::from(const lnd::Tunables& tunables, const Nid& nid) {
  using std::chrono::milliseconds;
  using std::chrono::seconds;
  const auto number = [&](std::string_view name) {
    return static_cast<int>(tunables.number(name));
  };
  Settings settings{};
  settings.accept_port = number("accept_port");
  const int bulk_port = number("accept_port_bulk");
  settings.accept_port_bulk = bulk_port != 0 ? bulk_port : settings.accept_port;
  settings.accept = accept_policy(tunables.text("accept"), settings.accept_port);
  settings.accept_backlog = number("accept_backlog");
  settings.accept_timeout = seconds{number("accept_timeout")};
  settings.max_handshakes = number("max_handshakes");
  settings.max_connections = number("max_connections");
  // A kernel whose interface has several addresses dials from the last, whichever its NID has.
  settings.check_address_on_low_port = tunables.text("check_address") == "1";
  settings.check_address_on_high_port = tunables.text("check_address") != "0";
  settings.offered_version =
      tunables.text("protocol") == "auto" ? default_version(nid) : number("protocol");
  settings.typed_connections = tunables.flag("typed_conns");
  settings.min_bulk_bytes = number("min_bulk");
  settings.checksums = tunables.flag("enable_csum");
  settings.sock_timeout = seconds{tunables.flag("sock_timeout") ? number("sock_timeout") : 49};
  settings.min_reconnect = milliseconds{number("min_reconnectms")};
  settings.max_reconnect =
      std::max<Duration>(settings.min_reconnect, milliseconds{number("max_reconnectms")});
  settings.keepalive = seconds{number("keepalive")};
  settings.keepalive_idle_s = number("keepalive_idle");
  settings.keepalive_interval_s = number("keepalive_intvl");
  settings.keepalive_count = number("keepalive_count");
  settings.tx_buffer_bytes = number("tx_buffer_size");
  settings.rx_buffer_bytes = number("rx_buffer_size");
  settings.tos = number("tos");
  settings.nagle = tunables.flag("nagle");
  if (tunables.text("congestion") != "default") settings.congestion = tunables.text("congestion");

  if (nid.is_large() && settings.offered_version != 4) {
    return fail(Errc::invalid_argument, "protocol={} cannot carry {}: IPv6 needs version 4",
                settings.offered_version, nid);
  }
  if ((settings.accept_port <= last_privileged_port) !=
      (settings.accept_port_bulk <= last_privileged_port)) {
    return fail(Errc::invalid_argument,
                "accept_port {} and accept_port_bulk {} must both be below 1024, or neither",
                settings.accept_port, settings.accept_port_bulk);
  }
  return settings;
}

unsigned connections_for_speed(std::uint64_t megabits_per_s) {
  const std::uint64_t gigabits = megabits_per_s / 1000;
  return gigabits == 0 ? 1 : static_cast<unsigned>(std::bit_width(gigabits) - 1) / 2 + 1;
}

}  // namespace ulnet::tcp
