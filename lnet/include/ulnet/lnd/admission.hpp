// Who may connect to an interface, and how many connections callers may hold.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <memory>

#include <ulnet/lnd/nid_ranges.hpp>
#include <ulnet/lnd/tunables.hpp>

namespace ulnet::lnd {

#pragma GCC visibility push(default)

// A driver that admits callers declares these four among its tunables.
// clang-format off
inline constexpr Tunable allow_nids_tunable{"allow_nids", "*", 0, 0, "*", false, "NID ranges of the peers that the interface talks to"};
inline constexpr Tunable max_handshakes_tunable{"max_handshakes", "1024", 1, 1 << 20, {}, false, "callers in their handshake; one more evicts the oldest of the busiest address"};
inline constexpr Tunable max_connections_tunable{"max_connections", "262144", 1, 1 << 24, {}, false, "connections that callers hold on the interface"};
// The default is the driver's, since a connection pins more memory on some than on others.
constexpr Tunable max_connections_per_address_tunable(std::string_view default_value) {
  return {"max_connections_per_address", default_value, 1, 1 << 24, {}, false, "connections that the callers of one address hold"};
}
// clang-format on

constexpr Tunable with_default(Tunable tunable, std::string_view default_value) {
  tunable.default_value = default_value;
  return tunable;
}

struct AdmissionLimits {
  static Result<AdmissionLimits> from(const Tunables& tunables);

  NidRanges allowed_nids;          // It holds for dials too.
  std::size_t max_handshakes = 0;  // The size of the driver's WaitingRoom.
  std::size_t max_connections = 0, max_connections_per_address = 0;
};

// One for each interface. Any thread may call it.
class Admission {
 public:
  // Counts a connection for as long as it lives. Any thread may drop it, at any time.
  using Permit = std::shared_ptr<void>;

  explicit Admission(const AdmissionLimits& limits);

  // `address` is where the caller's packets come from, and `nid` is who it has been found to be.
  // Fails with permission_denied or limit_reached, and a phrase that names the tunable.
  Result<Permit> admit(const Nid& address, const Nid& nid);

 private:
  struct Counts;

  AdmissionLimits limits_;
  std::shared_ptr<Counts> counts_;
};

#pragma GCC visibility pop

}  // namespace ulnet::lnd
