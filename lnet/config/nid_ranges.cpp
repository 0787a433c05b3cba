#include "lnet/config/nid_ranges.hpp"

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/pattern.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::config {

Result<NidRanges> NidRanges::parse(std::string_view key, std::string_view text) {
  NidRanges ranges;
  if (to_lower(trim(text)) == "none") return ranges;
  auto selector = parse_selector(text);
  if (!selector) return fail(Errc::invalid_argument, "{}: {}", key, selector.error().message());
  ranges.matches_ = std::move(selector->matches);
  return ranges;
}

}  // namespace ulnet::config
