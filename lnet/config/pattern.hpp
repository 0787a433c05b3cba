// Sets of NIDs: ranges, lists, wildcards and prefixes.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <ulnet/control/topology.hpp>
#include <ulnet/nid.hpp>

#include "lnet/config/limits.hpp"

namespace ulnet::config {

// "7", "*" or "[1,4-20/2]".
class NumberSet {
 public:
  static Result<NumberSet> parse(std::string_view text, std::uint32_t max);

  bool contains(std::uint32_t number) const;
  bool is_wildcard() const { return spans_.empty(); }
  // Overlaps count twice.
  std::uint64_t size() const;
  std::vector<std::uint32_t> numbers() const;

 private:
  struct Span {
    std::uint32_t low, high, step;
  };
  std::vector<Span> spans_;
};

// "192.0.[2,3].*@tcp", "192.0.2.0/24@tcp1", "192.0.2.0@tcp1/24", "*@o2ib[1-3]", "tcp1", "*".
class NidPattern {
 public:
  static Result<NidPattern> parse(std::string_view text);

  bool matches(const Nid& nid) const;
  bool names_whole_nets() const { return whole_nets_; }
  // Fails for a wildcard or a prefix, and before any work if there would be too many.
  Result<std::vector<Nid>> nids(std::size_t limit) const;
  // Likewise, for a pattern that names whole nets.
  Result<std::vector<Net>> nets(std::size_t limit) const;

 private:
  Result<void> parse_net(std::string_view text);
  Result<void> parse_address(std::string_view text);

  std::string text_;
  NetType type_ = NetType::any;
  NumberSet net_numbers_;
  bool whole_nets_ = false;
  std::vector<NumberSet> parts_;  // Four octets, or one number. With no prefix either: any address.
  std::optional<Nid> prefix_;
  unsigned prefix_bits_ = 0;
};

// A NID or a process id, whose address may be a host name.
Result<ProcessId> resolve_process_id(std::string_view text);
Result<Nid> resolve_nid(std::string_view text);

// NIDs, host names and ranges, with commas or spaces between. Each NID comes once, in order.
Result<std::vector<Nid>> expand_nids(std::string_view list, std::size_t limit = max_range_nids);

// "tcp1", "o2ib[1-3]" or "[tcp2,o2ib]".
Result<std::vector<Net>> expand_nets(std::string_view list);

// A list of patterns. Its text is made canonical where it is one plain NID or net.
Result<control::Selector> parse_selector(std::string_view list);

}  // namespace ulnet::config
