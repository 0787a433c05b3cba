#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <string>

#include <ulnet/lnd/tunables.hpp>
#include <ulnet/portals.hpp>

#include "lnet/config/nid_ranges.hpp"

namespace ulnet::tcp {

std::span<const lnd::Tunable> declared_tunables();

enum class AcceptPolicy : std::uint8_t { secure, all, none };

struct TlsSettings {
  std::string certificate, key, ca;  // Paths: all or none.
  bool kernel;
  config::NidRanges routers;
};

// The tunables of an interface that cannot change while it runs, in the form that the code uses.
struct Settings {
  static Result<Settings> from(const lnd::Tunables& tunables, const Nid& nid);

  bool uses_tls() const { return !tls.certificate.empty(); }

  AcceptPolicy accept;
  bool privileged_ports;  // Only a caller from a port below 1024 is believed about its NID.
  std::uint16_t accept_port, accept_port_bulk;
  int accept_backlog;
  Duration accept_timeout;
  std::size_t max_handshakes, max_connections, max_connections_per_address;
  bool check_address_on_low_port, check_address_on_high_port;
  bool subnet_suffices_on_low_port;
  config::NidRanges allowed_nids;
  TlsSettings tls;

  std::uint32_t offered_version;
  bool typed_connections;
  std::size_t min_bulk_bytes;
  std::size_t bulk_slice_bytes;  // 0 is no limit.
  bool checksums;
  Duration sock_timeout, frame_timeout, min_reconnect, max_reconnect;
  Duration keepalive;  // 0 is never.

  int keepalive_idle_s, keepalive_interval_s, keepalive_count;
  int tx_buffer_bytes, rx_buffer_bytes;
  int tos;
  bool nagle;
  std::string congestion;  // Empty: the system's.
};

// The kernel's rule for `conns_per_peer=0`. An unknown speed is 0.
unsigned connections_for_speed(std::uint64_t megabits_per_s);

}  // namespace ulnet::tcp
