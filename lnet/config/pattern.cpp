#include "lnet/config/pattern.hpp"

#include <netdb.h>

#include <algorithm>
#include <cctype>
#include <memory>
#include <unordered_set>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/host.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::config {
namespace {

constexpr std::string_view list_separators = ", \t\n";

bool looks_like_host_name(std::string_view text) {
  return !text.empty() && std::isalpha(static_cast<unsigned char>(text[0])) != 0 &&
         std::all_of(text.begin(), text.end(), [](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
         });
}

Result<Nid> look_up_host(const std::string& name, Net net) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_family = has_ipv6_addresses(net.type) ? AF_UNSPEC : AF_INET;
  addrinfo* found = nullptr;
  if (const int status = ::getaddrinfo(name.c_str(), nullptr, &hints, &found); status != 0) {
    return fail(Errc::invalid_argument, "invalid NID '{}@{}': cannot resolve host name '{}': {}",
                name, net, name, ::gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner{found, ::freeaddrinfo};
  const addrinfo* ipv4 = found;
  while (ipv4 != nullptr && ipv4->ai_family != AF_INET) ipv4 = ipv4->ai_next;
  return lnd::nid_of(*(ipv4 != nullptr ? ipv4 : found)->ai_addr, net);
}

// The length of a leading "12345-" or "U4000-".
std::size_t pid_prefix_length(std::string_view text) {
  const std::size_t first = text.starts_with('U') ? 1 : 0;
  const auto end = text.find_first_not_of("0123456789", first);
  return end != text.npos && end > first && text[end] == '-' ? end + 1 : 0;
}

Error too_many(std::string_view text, std::size_t limit, std::string_view what) {
  return fail(Errc::too_large, "'{}' expands to more than the limit of {} {}", text, limit, what);
}

}  // namespace

Result<NumberSet> NumberSet::parse(std::string_view text, std::uint32_t max) {
  NumberSet set;
  if (text == "*") return set;
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const auto inside = bracketed ? text.substr(1, text.size() - 2) : text;
  if (inside.find_first_of(bracketed ? "[]" : "[],-/") != inside.npos) {
    return fail(Errc::invalid_argument, "'{}' needs one pair of brackets, as in [1-4,9]", text);
  }
  for (const auto item : split(inside, ",")) {
    const auto slash = std::min(item.find('/'), item.size());
    const auto dash = std::min(item.find('-'), slash);
    const auto number = [&](std::size_t from, std::size_t to) {
      return parse_decimal_or_hex<std::uint32_t>(trim(item.substr(from, to - from)));
    };
    const auto low = number(0, dash);
    const auto high = dash < slash ? number(dash + 1, slash) : low;
    const auto step = slash < item.size() ? number(slash + 1, item.size()) : 1U;
    if (!low || !high || !step || *step == 0 || (dash == slash && slash < item.size())) {
      return fail(Errc::invalid_argument, "'{}' is not N, LO-HI or LO-HI/STEP", item);
    }
    if (*high < *low) return fail(Errc::invalid_argument, "'{}' ends below its start", item);
    if (*high > max) return fail(Errc::invalid_argument, "{} is above {}", *high, max);
    set.spans_.push_back({*low, *high, *step});
  }
  if (set.spans_.empty()) return fail(Errc::invalid_argument, "a number is missing");
  return set;
}

bool NumberSet::contains(std::uint32_t number) const {
  return is_wildcard() || std::any_of(spans_.begin(), spans_.end(), [&](const Span& span) {
           return number >= span.low && number <= span.high && (number - span.low) % span.step == 0;
         });
}

std::uint64_t NumberSet::size() const {
  std::uint64_t size = 0;
  for (const auto& span : spans_) size += std::uint64_t{span.high - span.low} / span.step + 1;
  return size;
}

std::vector<std::uint32_t> NumberSet::numbers() const {
  std::vector<std::uint32_t> numbers;
  for (const auto& span : spans_) {
    for (std::uint64_t n = span.low; n <= span.high; n += span.step) numbers.push_back(n);
  }
  return numbers;
}

Result<NidPattern> NidPattern::parse(std::string_view text) {
  NidPattern pattern;
  pattern.text_ = text;
  if (text == "*") return pattern;
  const auto at = text.find('@');
  // A mask may also follow the net: 192.0.2.0@tcp/24.
  if (const auto slash = text.rfind('/');
      at < slash && slash != text.npos && text.find(']', slash) == text.npos) {
    if (text.find_first_of("/[*") < at) {
      return fail(Errc::invalid_argument, "invalid NID range '{}': a mask needs a plain address",
                  text);
    }
    return parse(
        fmt::format("{}{}{}", text.substr(0, at), text.substr(slash), text.substr(at, slash - at)));
  }
  pattern.whole_nets_ = at == text.npos && text.find_first_of(".:") == text.npos;
  auto parsed = pattern.parse_net(pattern.whole_nets_ ? text
                                  : at == text.npos   ? "tcp"
                                                      : text.substr(at + 1));
  if (parsed && !pattern.whole_nets_) parsed = pattern.parse_address(text.substr(0, at));
  if (parsed) return pattern;
  if (pattern.whole_nets_) return parsed.error();
  return fail(Errc::invalid_argument, "invalid NID range '{}': {}", text, parsed.error().detail);
}

Result<void> NidPattern::parse_net(std::string_view text) {
  const auto set_start = std::min(text.find_first_of("[*"), text.size());
  const auto net = Net::parse(text.substr(0, set_start));
  if (!net) return net.error();
  type_ = net->type;
  const bool plain = set_start == text.size();
  auto numbers = NumberSet::parse(
      plain ? std::to_string(net->number) : std::string{text.substr(set_start)}, UINT16_MAX);
  if (!numbers) {
    return fail(Errc::invalid_argument, "invalid net '{}': {}", text, numbers.error().detail);
  }
  if (!plain && (type_ == NetType::lo || std::isdigit(text[set_start - 1]) != 0)) {
    return fail(Errc::invalid_argument, "invalid net '{}': a range cannot stand there", text);
  }
  net_numbers_ = std::move(*numbers);
  return {};
}

Result<void> NidPattern::parse_address(std::string_view text) {
  if (text == "*") return {};
  const bool is_ip = has_ip_addresses(type_);
  if (is_ip && text.find('[') == text.npos && text.find_first_of(":/") != text.npos) {
    const auto slash = text.find('/');
    const auto base = Nid::parse(fmt::format("{}@{}", text.substr(0, slash), Net{type_, 0}));
    if (!base) return base.error();
    const auto all_bits = static_cast<std::int64_t>(8 * base->address().size());
    const auto bits = slash == text.npos
                          ? all_bits
                          : parse_integer("the prefix", text.substr(slash + 1), 0, all_bits);
    if (!bits) return bits.error();
    prefix_ = *base;
    prefix_bits_ = *bits;
    return {};
  }
  const auto parts = split(text, ".");
  const std::size_t dots = std::count(text.begin(), text.end(), '.');
  if (parts.size() != (is_ip ? 4 : 1) || dots + 1 != parts.size()) {
    return fail(Errc::invalid_argument, "an address on {} is {}", Net{type_, 0},
                is_ip ? "four octets, each N, * or [LO-HI/STEP,...]" : "one number");
  }
  for (const auto part : parts) {
    auto set = NumberSet::parse(part, is_ip ? 255 : type_ == NetType::lo ? 0 : UINT32_MAX);
    if (!set) return set.error();
    parts_.push_back(std::move(*set));
  }
  return {};
}

bool NidPattern::matches(const Nid& nid) const {
  if (type_ == NetType::any) return true;
  if (nid.net().type != type_ || !net_numbers_.contains(nid.net().number)) return false;
  const auto address = nid.address();
  if (prefix_) {
    if (prefix_->address().size() != address.size()) return false;
    for (unsigned bit = 0; bit < prefix_bits_; ++bit) {
      if (((address[bit / 8] ^ prefix_->address()[bit / 8]) & 0x80 >> bit % 8) != 0) return false;
    }
    return true;
  }
  if (parts_.empty()) return true;
  if (nid.is_large()) return false;
  if (parts_.size() == 1) return parts_[0].contains(static_cast<std::uint32_t>(nid.nid4()));
  return std::equal(parts_.begin(), parts_.end(), address.begin(),
                    [](const NumberSet& set, std::uint8_t octet) { return set.contains(octet); });
}

Result<std::vector<Net>> NidPattern::nets(std::size_t limit) const {
  if (net_numbers_.is_wildcard()) {
    return fail(Errc::invalid_argument, "invalid value '{}': a wildcard cannot stand here", text_);
  }
  if (net_numbers_.size() > limit) return too_many(text_, limit, "nets");
  std::vector<Net> nets;
  for (const auto number : net_numbers_.numbers()) {
    nets.push_back({type_, static_cast<std::uint16_t>(number)});
  }
  return nets;
}

Result<std::vector<Nid>> NidPattern::nids(std::size_t limit) const {
  if (parts_.empty() || std::any_of(parts_.begin(), parts_.end(),
                                    [](const NumberSet& set) { return set.is_wildcard(); })) {
    return fail(Errc::invalid_argument,
                "invalid value '{}': a wildcard or a prefix cannot stand here; list the NIDs, as "
                "in 192.0.2.[1-4]@tcp",
                text_);
  }
  const auto all_nets = nets(limit);
  if (!all_nets) return all_nets.error();
  std::uint64_t count = all_nets->size();
  for (const auto& part : parts_) {
    if (part.size() > limit || (count *= part.size()) > limit) {
      return too_many(text_, limit, "NIDs");
    }
  }
  std::vector<std::uint32_t> addresses{0};
  for (const auto& part : parts_) {
    std::vector<std::uint32_t> longer;
    const auto numbers = part.numbers();
    for (const auto head : addresses) {
      for (const auto number : numbers) longer.push_back(head << 8 | number);
    }
    addresses = std::move(longer);
  }
  std::vector<Nid> nids;
  for (const auto net : *all_nets) {
    for (const auto address : addresses) nids.emplace_back(net, address);
  }
  return nids;
}

Result<Nid> resolve_nid(std::string_view text) {
  if (text.find_first_of("*/") != text.npos && NidPattern::parse(text)) {
    return fail(Errc::invalid_argument,
                "invalid value '{}': a wildcard or a prefix cannot stand here; name one NID or, "
                "where a list is taken, a range such as 192.0.2.[1-4]@tcp",
                text);
  }
  text = trim(text);
  text.remove_prefix(pid_prefix_length(text));
  const auto at = text.find('@');
  const auto net = at == text.npos ? Net{NetType::tcp, 0} : Net::parse(text.substr(at + 1));
  if (at == text.npos && Net::parse(text)) {
    return fail(Errc::invalid_argument, "invalid NID '{0}': that is a net; write ADDRESS@{0}",
                text);
  }
  if (net && looks_like_host_name(text.substr(0, at)) && has_ip_addresses(net->type)) {
    return look_up_host(std::string{text.substr(0, at)}, *net);
  }
  auto nid = Nid::parse(text);
  if (nid && nid->is_any()) {
    return fail(Errc::invalid_argument, "invalid NID '{}': a wildcard cannot stand here", text);
  }
  return nid;
}

Result<ProcessId> resolve_process_id(std::string_view text) {
  const auto nid = resolve_nid(text);
  if (!nid) return nid.error();
  return ProcessId::parse(fmt::format("{}{}", text.substr(0, pid_prefix_length(text)), *nid));
}

Result<std::vector<Nid>> expand_nids(std::string_view list, std::size_t limit) {
  std::vector<Nid> nids;
  std::unordered_set<Nid> seen;
  std::size_t expanded = 0;
  for (auto item : split(list, list_separators)) {
    std::vector<Nid> more;
    if (item.find_first_of("[]*/") == item.npos) {
      const auto nid = resolve_nid(item);
      if (!nid) return nid.error();
      more = {*nid};
    } else {
      const auto pattern = NidPattern::parse(item.substr(pid_prefix_length(item)));
      auto range = pattern ? pattern->nids(limit) : pattern.error();
      if (!range) return range.error();
      more = std::move(*range);
    }
    for (const auto& nid : more) {
      if (seen.insert(nid).second) nids.push_back(nid);
    }
    expanded += more.size();
    if (nids.size() > limit || expanded > 2 * limit) return too_many(list, limit, "NIDs");
  }
  if (nids.empty()) return fail(Errc::invalid_argument, "no value where a NID is expected");
  return nids;
}

Result<std::vector<Net>> expand_nets(std::string_view list) {
  list = trim(list);
  if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
  std::vector<Net> nets;
  for (const auto item : split(list, list_separators)) {
    const auto pattern = NidPattern::parse(item);
    if (!pattern) return pattern.error();
    if (!pattern->names_whole_nets()) {
      return fail(Errc::invalid_argument, "invalid net '{}': expected a name such as tcp1", item);
    }
    const auto more = pattern->nets(max_range_nids);
    if (!more) return more.error();
    nets.insert(nets.end(), more->begin(), more->end());
    if (nets.size() > max_range_nids) return too_many(list, max_range_nids, "nets");
  }
  if (nets.empty()) return fail(Errc::invalid_argument, "no value where a net is expected");
  return nets;
}

Result<control::Selector> parse_selector(std::string_view list) {
  std::vector<NidPattern> patterns;
  std::vector<std::string> texts;
  for (const auto item : split(list, list_separators)) {
    auto pattern = NidPattern::parse(item);
    if (!pattern) return pattern.error();
    patterns.push_back(std::move(*pattern));
    const auto at = item.find('@');
    const auto head = at == item.npos ? item.substr(0, 0) : item.substr(0, at + 1);
    const auto net = Net::parse(item.substr(head.size()));
    texts.push_back(net ? fmt::format("{}{}", head, *net) : std::string{item});
  }
  if (patterns.empty()) return fail(Errc::invalid_argument, "no value where a pattern is expected");
  const bool whole_nets = std::all_of(patterns.begin(), patterns.end(),
                                      [](const NidPattern& one) { return one.names_whole_nets(); });
  return control::Selector{
      fmt::format("{}", fmt::join(texts, " ")), whole_nets, [patterns](const Nid& nid) {
        return std::any_of(patterns.begin(), patterns.end(),
                           [&](const NidPattern& one) { return one.matches(nid); });
      }};
}

}  // namespace ulnet::config
