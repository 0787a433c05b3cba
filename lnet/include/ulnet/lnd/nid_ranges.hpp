// The value of a driver's tunable that lists NID ranges, such as `allow_nids`.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <functional>
#include <string_view>

#include <ulnet/nid.hpp>

namespace ulnet::lnd {

#pragma GCC visibility push(default)

class NidRanges {
 public:
  // Patterns with spaces or commas between, as in "192.0.2.[1-9]@tcp 198.51.100.0/24@tcp o2ib1";
  // "*" is every NID and "none" is no NID. An error names the key.
  static Result<NidRanges> parse(std::string_view key, std::string_view text);

  // Any thread may call it. The default value contains nothing.
  bool contains(const Nid& nid) const { return matches_ && matches_(nid); }

 private:
  std::function<bool(const Nid&)> matches_;
};

#pragma GCC visibility pop

}  // namespace ulnet::lnd
