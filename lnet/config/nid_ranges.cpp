// The parts of the driver kit that read the patterns of configuration files.
#include <ulnet/lnd/admission.hpp>
#include <ulnet/lnd/nid_ranges.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/pattern.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::lnd {

Result<NidRanges> NidRanges::parse(std::string_view key, std::string_view text) {
  NidRanges ranges;
  if (to_lower(config::trim(text)) == "none") return ranges;
  auto selector = config::parse_selector(text);
  if (!selector) return fail(Errc::invalid_argument, "{}: {}", key, selector.error().message());
  ranges.matches_ = std::move(selector->matches);
  return ranges;
}

Result<AdmissionLimits> AdmissionLimits::from(const Tunables& tunables) {
  auto allowed = NidRanges::parse("allow_nids", tunables.text("allow_nids"));
  if (!allowed) return allowed.error();
  return AdmissionLimits{*std::move(allowed), tunables.count("max_handshakes"),
                         tunables.count("max_connections"),
                         tunables.count("max_connections_per_address")};
}

}  // namespace ulnet::lnd
