// NIDs, nets, process ids, ranges and patterns, as text.
#include <set>

#include "lnet/config/pattern.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace ulnet::fuzz {
namespace {

template <class Value>
void require_text_round_trip(const Result<Value>& value) {
  if (!value) return require(!value.error().detail.empty(), "an error names no cause");
  const auto again = Value::parse(to_string(*value));
  require(again && *again == *value, "{} does not read back as itself", *value);
}

void fuzz_range(std::string_view text) {
  constexpr std::size_t limit = 40;
  const auto pattern = config::NidPattern::parse(text);
  if (!pattern) return;
  if (const auto nids = pattern->nids(limit)) {
    require(nids->size() <= limit, "a range has passed its limit");
    for (const Nid& nid : *nids) require(pattern->matches(nid), "a range lacks its own {}", nid);
  }
  if (!pattern->names_whole_nets()) return;
  if (const auto nets = pattern->nets(limit)) {
    for (const Net& net : *nets) require(pattern->matches({net, 1}), "a range lacks {}", net);
  }
}

void fuzz_list(std::string_view text) {
  constexpr std::size_t limit = 20;
  if (const auto nids = config::expand_nids(text, limit); nids && !nids->empty()) {
    require(nids->size() <= limit && std::set(nids->begin(), nids->end()).size() == nids->size(),
            "a list is too long, or has a NID twice");
    const auto again = config::expand_nids(fmt::format("{}", fmt::join(*nids, ",")), limit);
    require(again && *again == *nids, "{} does not read back", fmt::join(*nids, ","));
  }
  static_cast<void>(config::expand_nets(text));

  const auto selector = config::parse_selector(text);
  if (!selector || !*selector) return;
  const auto canonical = config::parse_selector(selector->text);
  require(static_cast<bool>(canonical), "the selector '{}' does not read back", selector->text);
  static const Nid large = expect(Nid::parse("fd00::1@tcp"));
  for (const Nid& nid : {Nid{{NetType::tcp, 0}, 0x0a000001}, Nid{{NetType::gni, 1}, 7}, large}) {
    require(selector->matches(nid) == canonical->matches(nid), "'{}' has changed", selector->text);
  }
}

void fuzz_nids(std::span<const std::byte> input) {
  const std::string_view text{reinterpret_cast<const char*>(input.data()), input.size()};
  require_text_round_trip(Net::parse(text));
  require_text_round_trip(Nid::parse(text));
  require_text_round_trip(ProcessId::parse(text));
  fuzz_range(text);
  fuzz_list(text);
  if (input.size() < sizeof(Nid::Bytes)) return;
  // Whatever NID a peer sends may be printed.
  if (const auto nid = Nid::from_bytes(load<Nid::Bytes>(input))) {
    require(!to_string(*nid).empty(), "a NID has no text");
  }
}

std::vector<Bytes> nid_seeds() {
  std::vector<Bytes> seeds;
  for (const char* text :
       {"10.0.0.1@tcp", "fd00::1@tcp1", "17@gni", "0@lo", "*", "o2ib3", "U4000-10.0.0.1@o2ib",
        "12345-10.0.0.1", "10.0.[1,2].[4-8/4]@tcp01", "10.0.0.*@tcp", "10.0.0.0/24@tcp1",
        "fd00::/64@tcp", "*@o2ib[1-3]", "[tcp2,o2ib]", "10.0.0.[5,6],10.0.0.6@tcp0 7@gni",
        "[4294967294-4294967295]@kfi", "oss1@tcp"}) {
    seeds.push_back(bytes_of(text));
  }
  return seeds;
}

}  // namespace

Target nids_target() { return {fuzz_nids, nid_seeds}; }

}  // namespace ulnet::fuzz
