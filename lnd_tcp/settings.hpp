#pragma once

#include <bit>

#include <ulnet/lnd/admission.hpp>
#include <ulnet/portals.hpp>

namespace ulnet::tcp {

std::span<const lnd::Tunable> declared_tunables();

enum class AcceptPolicy : std::uint8_t { secure, all, none };

struct TlsSettings {
  std::string certificate, key, ca;  // Paths: all or none.
  bool kernel;
  lnd::NidRanges routers;
};

// The tunables of an interface that cannot change while it runs, in the form that the code uses.
struct Settings {
  static Result<Settings> from(const lnd::Tunables& tunables, const Nid& nid);

  bool uses_tls() const { return !tls.certificate.empty(); }
  // Peers know the node by its source port, if that is a high one.
  bool goes_by_high_port() const { return privileged_ports || accept == AcceptPolicy::none; }
  bool wants_low_port() const { return privileged_ports || accept == AcceptPolicy::secure; }

  AcceptPolicy accept;
  bool anonymous;  // Peers know the node by a port of its own, even if it dials from a low one.
  bool privileged_ports;  // Only a caller from a port below 1024 is believed about its NID.
  std::uint16_t accept_port, accept_port_bulk;
  int accept_backlog;
  Duration accept_timeout;
  lnd::AdmissionLimits limits;
  bool check_address_on_low_port, check_address_on_high_port;
  bool lenient_on_low_port;  // The subnet suffices, and a NID beyond it is called back.
  TlsSettings tls;

  std::uint32_t offered_version;
  bool typed_connections;
  std::size_t min_bulk_bytes;
  std::size_t bulk_slice_bytes;  // 0 is no limit.
  bool checksums;
  bool shared_memory, one_copy;
  Duration sock_timeout, frame_timeout, min_reconnect, max_reconnect;
  Duration keepalive;  // 0 is never.

  int keepalive_idle_s, keepalive_interval_s, keepalive_count;
  int tx_buffer_bytes, rx_buffer_bytes;
  int tos;
  bool nagle;
  std::optional<bool> bind_device;
  std::string congestion;  // Empty: the system's.
};

// The kernel's rule for `conns_per_peer=0`. An unknown speed is 0.
inline unsigned connections_for_speed(std::uint64_t megabits_per_s) {
  const std::uint64_t gigabits = megabits_per_s / 1000;
  return gigabits == 0 ? 1 : static_cast<unsigned>(std::bit_width(gigabits) - 1) / 2 + 1;
}

}  // namespace ulnet::tcp
