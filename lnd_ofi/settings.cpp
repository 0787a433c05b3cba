#include "lnd_ofi/settings.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::ofi {

std::span<const lnd::Tunable> declared_tunables() {
  // clang-format off
  static constexpr lnd::Tunable declared[] = {
      {"provider", "auto", 0, 0, "*", false, "libfabric's provider, as fi_info names it"},
      {"domain", "auto", 0, 0, "*", false, "the provider's device, as fi_info names it"},
      {"accept_port", "986", 1, 65535, {}, false, "the TCP port on which peers exchange their fabric addresses"},
      {"accept", "all", 0, 0, "all|none", false, "none does not listen, so that many clients can share an address"},
      {"accept_timeout", "5", 1, 3600, {}, false, "seconds for a whole handshake"},
      {"peer_credits", "64", 1, 65535, {}, false, "sends in progress to one peer NID"},
      {"credits", "1048576", 1, 1 << 20, {}, false, "sends in progress on the interface"},
      lnd::allow_nids_tunable,
      lnd::max_handshakes_tunable,
      lnd::max_connections_tunable,
      lnd::max_connections_per_address_tunable("1024"),
  };
  // clang-format on
  return declared;
}

Result<Settings> Settings::from(const Nid& nid, const lnd::Tunables& tunables) {
  if (nid.is_large()) return fail(Errc::invalid_argument, "{} has no IPv4 address", nid);
  auto admission = lnd::AdmissionLimits::from(tunables);
  if (!admission) return admission.error();
  const auto unless_auto = [&](std::string_view name) {
    return tunables.is(name, "auto") ? std::string{} : tunables.text(name);
  };
  return Settings{.nid = nid,
                  .provider = unless_auto("provider"),
                  .domain = unless_auto("domain"),
                  .port = static_cast<std::uint16_t>(tunables.number("accept_port")),
                  .listens = !tunables.is("accept", "none"),
                  .handshake_time = std::chrono::seconds{tunables.number("accept_timeout")},
                  .admission = *std::move(admission)};
}

}  // namespace ulnet::ofi
