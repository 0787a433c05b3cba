// The tunables of an ofi interface.
#pragma once

#include <chrono>
#include <span>
#include <string>

#include <ulnet/lnd/admission.hpp>

namespace ulnet::ofi {

struct Settings {
  static Result<Settings> from(const Nid& nid, const lnd::Tunables& tunables);

  // On a port that needs privilege, callers dial from such a port too, and no other is believed.
  bool is_privileged() const { return port < 1024; }

  Nid nid;
  std::string provider;  // Empty: the best that this host has.
  std::string domain;    // Empty: the provider's first.
  std::uint16_t port = 0;
  bool listens = true;
  std::chrono::seconds handshake_time{};
  lnd::AdmissionLimits admission;
};

std::span<const lnd::Tunable> declared_tunables();

}  // namespace ulnet::ofi
