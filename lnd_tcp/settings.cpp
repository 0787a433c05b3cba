#include "lnd_tcp/settings.hpp"

#include <ulnet/support/format.hpp>

#include "lnd_shm/link/context.hpp"
#include "lnd_tcp/protocol/wire.hpp"

namespace ulnet::tcp {
namespace {

constexpr std::size_t least_bulk_slice_bytes = 32 << 10;

// clang-format off
constexpr lnd::Tunable tcp_tunables[] = {
    {"peer_credits", "256", 1, 65535, {}, false, "sends in progress to one peer NID; the largest batch"},
    {"credits", "1048576", 1, 1 << 20, {}, false, "sends in progress on the interface; a peer that does not read pins peer_credits of them"},
    {"conns_per_peer", "0", 0, 127, {}, true, "bulk connections each way; 0 goes by link speed and workers"},
    {"tos", "-1", -1, 255, {}, false, "IP type of service; -1 leaves it unset"},
    {"engine", "auto", 0, 0, "auto|uring|epoll", false, "how workers move data"},
    {"congestion", "default", 0, 0, "*", false, "TCP congestion control, such as cubic"},
    {"accept", "auto", 0, 0, "auto|secure|all|none", false, "source ports admitted; auto is secure with privileged_ports, else all"},
    {"anonymous", "0", 0, 1, {}, false, "do not listen, and be a user process to ulnet peers, even with privilege"},
    {"privileged_ports", "auto", 0, 1, "auto", false, "only a source port below 1024 proves a NID, as for a kernel; auto is 1 on a low accept_port"},
    {"accept_port", "988", 1, 65535, {}, false, "where every node of the net listens"},
    {"accept_port_bulk", "0", 0, 65535, {}, false, "the same for bulk connections; 0 is accept_port"},
    {"accept_backlog", "4096", 1, 65535, {}, false, "connections that wait to be accepted"},
    {"accept_timeout", "5", 1, 3600, {}, false, "seconds for a caller to finish its handshake"},
    lnd::max_handshakes_tunable,
    // A peer has three connections.
    lnd::with_default(lnd::max_connections_tunable, "786432"), lnd::max_connections_per_address_tunable("12288"),
    {"check_address", "auto", 0, 1, "auto|high_ports", false, "a caller's NID must be its address; auto lets a low port use another of its subnet, or calls the NID back"},
    lnd::allow_nids_tunable,
    {"tls_certificate", "none", 0, 0, "*", false, "PEM file with the certificate that names this NID; turns TLS on"},
    {"tls_key", "none", 0, 0, "*", false, "PEM file with its private key"},
    {"tls_ca", "none", 0, 0, "*", false, "PEM file with the CAs that sign peers' certificates, and any CRLs"},
    {"tls_routers", "none", 0, 0, "*", false, "NID ranges of the peers that may bring messages from other nets"},
    {"tls_kernel", "1", 0, 1, {}, false, "let the kernel encrypt, where it can"},
    {"shared_memory", "1", 0, 1, {}, false, "move the messages of a ulnet peer in this network namespace to shared memory"},
    shm::one_copy_tunable,
    {"bind_device", "auto", 0, 1, "auto", false, "tie sockets to the interface's device"},
    {"protocol", "auto", 2, 4, "auto", false, "socklnd version to offer; auto is 3, or 4 over IPv6"},
    {"typed_conns", "1", 0, 1, {}, false, "0 dials one connection for all traffic"},
    {"min_bulk", "17408", 0, 1 << 21, {}, false, "frames of this many bytes prefer a bulk connection"},
    {"bulk_slice", "262144", 0, 1 << 20, {}, false, "bytes of bulk that a turn moves each way while small messages flow: 32768 or more, or 0 for no limit"},
    {"enable_csum", "0", 0, 1, {}, false, "send checksums, which only version 2 has"},
    {"sock_timeout", "50", 0, 86400, {}, false, "seconds without progress that end a connection; 0 is 49"},
    {"frame_timeout", "120", 1, 86400, {}, false, "seconds for a frame that has begun to end, or to grow by 64 KiB"},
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

Result<TlsSettings> tls_settings(const lnd::Tunables& tunables) {
  auto routers = lnd::NidRanges::parse("tls_routers", tunables.text("tls_routers"));
  if (!routers) return routers.error();
  TlsSettings tls{{}, {}, {}, tunables.flag("tls_kernel"), *std::move(routers)};
  std::string_view given, missing;
  for (const auto& [name, path] : {std::pair{"tls_certificate", &tls.certificate},
                                   std::pair{"tls_key", &tls.key}, std::pair{"tls_ca", &tls.ca}}) {
    const std::string& text = tunables.text(name);
    // An empty value, as from a variable that was not set, must not turn TLS off.
    if (text.empty() || text.find("-----BEGIN") != text.npos) {
      return fail(Errc::invalid_argument, "{} takes the path of a PEM file", name);
    }
    (text == "none" ? missing : given) = name;
    if (text != "none") *path = text;
  }
  if (given.empty() && tunables.text("tls_routers") != "none") given = "tls_routers";
  if (given.empty() || missing.empty()) return tls;
  return fail(Errc::invalid_argument,
              "{} is set but {} is not: TLS needs tls_certificate, tls_key and tls_ca", given,
              missing);
}

}  // namespace

std::span<const lnd::Tunable> declared_tunables() { return tcp_tunables; }

Result<Settings> Settings::from(const lnd::Tunables& tunables, const Nid& nid) {
  using std::chrono::milliseconds, std::chrono::seconds;
  const auto number = [&](std::string_view name) {
    return static_cast<int>(tunables.number(name));
  };
  Settings settings{};
  settings.accept_port = number("accept_port");
  const int bulk_port = number("accept_port_bulk");
  settings.accept_port_bulk = bulk_port != 0 ? bulk_port : settings.accept_port;
  const bool low_port = settings.accept_port <= last_privileged_port;
  settings.privileged_ports =
      tunables.count_unless("privileged_ports", "auto").value_or(low_port) != 0;
  const bool secure =
      tunables.is("accept", "auto") ? settings.privileged_ports : tunables.is("accept", "secure");
  settings.accept = secure ? AcceptPolicy::secure : AcceptPolicy::all;
  settings.anonymous = number("anonymous") != 0;
  if (tunables.is("accept", "none") || settings.anonymous) settings.accept = AcceptPolicy::none;
  settings.accept_backlog = number("accept_backlog");
  settings.accept_timeout = seconds{number("accept_timeout")};
  auto limits = lnd::AdmissionLimits::from(tunables);
  auto tls = tls_settings(tunables);
  if (!limits || !tls) return limits ? tls.error() : limits.error();
  settings.limits = *std::move(limits);
  settings.tls = *std::move(tls);
  const std::string& check = tunables.text("check_address");
  // A certificate is better proof than an address.
  settings.check_address_on_high_port = check == "auto" ? !settings.uses_tls() : check != "0";
  settings.check_address_on_low_port = settings.check_address_on_high_port && check != "high_ports";
  // A kernel whose interface has several addresses dials from the last, whichever its NID has.
  settings.lenient_on_low_port = check == "auto";
  settings.offered_version =
      tunables.count_unless("protocol", "auto").value_or(default_version(nid));
  settings.typed_connections = tunables.flag("typed_conns");
  settings.min_bulk_bytes = number("min_bulk");
  settings.bulk_slice_bytes = number("bulk_slice");
  settings.checksums = tunables.flag("enable_csum");
  settings.shared_memory = tunables.flag("shared_memory");
  settings.one_copy = tunables.flag("one_copy");
  settings.sock_timeout = seconds{tunables.flag("sock_timeout") ? number("sock_timeout") : 49};
  settings.frame_timeout = seconds{number("frame_timeout")};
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
  if (!tunables.is("bind_device", "auto")) settings.bind_device = tunables.flag("bind_device");
  settings.nagle = tunables.flag("nagle");
  if (tunables.text("congestion") != "default") settings.congestion = tunables.text("congestion");

  if (settings.bulk_slice_bytes != 0 && settings.bulk_slice_bytes < least_bulk_slice_bytes) {
    return fail(Errc::invalid_argument,
                "bulk_slice {} is too small: it takes 0, or {} bytes or more",
                settings.bulk_slice_bytes, least_bulk_slice_bytes);
  }
  if (nid.is_large() && settings.offered_version != 4) {
    return fail(Errc::invalid_argument, "protocol={} cannot carry {}: IPv6 needs version 4",
                settings.offered_version, nid);
  }
  if (low_port && !settings.privileged_ports) {
    return fail(Errc::invalid_argument,
                "privileged_ports=0 needs an accept_port above 1023, not {}", settings.accept_port);
  }
  if (low_port != (settings.accept_port_bulk <= last_privileged_port)) {
    return fail(Errc::invalid_argument,
                "accept_port {} and accept_port_bulk {} must both be below 1024, or neither",
                settings.accept_port, settings.accept_port_bulk);
  }
  return settings;
}

}  // namespace ulnet::tcp
