#include <ulnet/nid.hpp>

#include <arpa/inet.h>

#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/wire/net_types.hpp"

namespace ulnet {
namespace {

constexpr std::string_view any_nid_text = "<?>";
constexpr std::string_view any_pid_text = "LNET_PID_ANY";

// "<17:2>", as an unknown type is printed.
std::optional<Net> parse_numbered_net(std::string_view text) {
  const auto colon = text.find(':');
  if (colon == text.npos || !text.ends_with('>')) return std::nullopt;
  const auto type = parse_number<std::uint8_t>(text.substr(1, colon - 1));
  const auto number = parse_number<std::uint16_t>(text.substr(colon + 1, text.size() - colon - 2));
  if (!type || !number || NetType{*type} == NetType::any) return std::nullopt;
  return Net{NetType{*type}, *number};
}

// Not inet_pton: Lustre reads "010" as ten, where that refuses it.
std::optional<std::uint32_t> parse_ipv4(std::string_view text) {
  std::uint32_t address = 0;
  for (int octets_left = 3; octets_left >= 0; --octets_left) {
    const auto dot = octets_left > 0 ? text.find('.') : text.size();
    if (dot == text.npos) return std::nullopt;
    const auto octet = parse_number<std::uint8_t>(text.substr(0, dot));
    if (!octet) return std::nullopt;
    address = address << 8 | *octet;
    text.remove_prefix(std::min(dot + 1, text.size()));
  }
  return address;
}

std::optional<Nid> parse_hex_address(Net net, std::string_view text) {
  if (const auto small = parse_number<std::uint32_t>(text, 16); small && text.size() <= 8) {
    return Nid{net, *small};
  }
  std::array<std::uint8_t, 16> address{};
  if (text.size() % 2 != 0 || text.size() > 2 * address.size()) return std::nullopt;
  for (std::size_t i = 0; i < text.size() / 2; ++i) {
    const auto byte = parse_number<std::uint8_t>(text.substr(2 * i, 2), 16);
    if (!byte) return std::nullopt;
    address[i] = *byte;
  }
  const auto nid = Nid::from_address(net, std::span{address}.first(text.size() / 2));
  return nid ? std::optional{*nid} : std::nullopt;
}

Result<Nid> parse_address(Net net, std::string_view text) {
  switch (wire::address_form(net.type)) {
    case wire::AddressForm::zero:
      if (text == "0") return Nid{net, 0};
      return fail(Errc::invalid_argument, "the only address on lo is 0");
    case wire::AddressForm::number:
      if (const auto number = parse_decimal_or_hex<std::uint32_t>(text)) return Nid{net, *number};
      return fail(Errc::invalid_argument, "an address on {} is a 32-bit number", net);
    case wire::AddressForm::hex:
      if (const auto nid = parse_hex_address(net, text)) return *nid;
      return fail(Errc::invalid_argument, "an address on {} is hexadecimal", net);
    case wire::AddressForm::ipv4:
      if (const auto address = parse_ipv4(text)) return Nid{net, *address};
      return fail(Errc::invalid_argument, "an address on {} is an IPv4 address", net);
    case wire::AddressForm::ip:
      break;
  }
  if (const auto address = parse_ipv4(text)) return Nid{net, *address};
  std::array<std::uint8_t, 16> address{};
  if (text.find('\0') == text.npos &&
      ::inet_pton(AF_INET6, std::string{text}.c_str(), address.data()) == 1) {
    return Nid::from_address(net, address);
  }
  return fail(Errc::invalid_argument, "an address on {} is an IPv4 or IPv6 address", net);
}

std::string address_text(const Nid& nid) {
  const auto address = nid.address();
  const auto form = wire::address_form(nid.net().type);
  if (address.size() == 16 && form == wire::AddressForm::ip) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return ::inet_ntop(AF_INET6, address.data(), text.data(), text.size());
  }
  if (nid.is_large()) return fmt::format("{:02x}", fmt::join(address, ""));
  const auto number = static_cast<std::uint32_t>(nid.nid4());
  if (form == wire::AddressForm::hex) return fmt::format("{:x}", number);
  if (form == wire::AddressForm::ip || form == wire::AddressForm::ipv4) {
    return fmt::format("{}", fmt::join(address, "."));
  }
  return fmt::format("{}", number);
}

}  // namespace

Result<Net> Net::parse(std::string_view text) {
  if (text.starts_with('<')) {
    if (const auto net = parse_numbered_net(text)) return *net;
  }
  const std::string lower = to_lower(text);
  for (const auto& known : wire::net_types) {
    if (!lower.starts_with(known.name)) continue;
    const auto digits = std::string_view{lower}.substr(known.name.size());
    if (digits.empty()) return Net{known.type, 0};
    if (known.type == NetType::lo) {
      return fail(Errc::invalid_argument, "invalid net '{}': lo takes no number", text);
    }
    if (const auto number = parse_number<std::uint16_t>(digits)) return Net{known.type, *number};
    return fail(Errc::invalid_argument, "invalid net '{}': {} takes a number from 0 to 65535", text,
                known.name);
  }
  return fail(Errc::invalid_argument, "invalid net '{}': no such type; try tcp or o2ib", text);
}

Result<Nid> Nid::parse(std::string_view text) {
  if (text == "*" || text == any_nid_text) return Nid{};
  const auto at = text.find('@');
  const auto net = at == text.npos ? Net{NetType::tcp, 0} : Net::parse(text.substr(at + 1));
  auto nid = net ? parse_address(*net, text.substr(0, at)) : net.error();
  if (!nid) return fail(Errc::invalid_argument, "invalid NID '{}': {}", text, nid.error().detail);
  return nid;
}

Result<Nid> Nid::from_address(Net net, std::span<const std::uint8_t> address) {
  if (address.size() < 4 || address.size() > 16 || net.type == NetType::any) {
    return Errc::invalid_argument;
  }
  Nid nid{net, 0};
  nid.bytes_[0] = static_cast<std::uint8_t>(address.size() - 4);
  std::copy(address.begin(), address.end(), nid.bytes_.begin() + 4);
  return nid;
}

Result<Nid> Nid::from_bytes(const Bytes& bytes) {
  Nid nid;
  if (NetType{bytes[1]} == NetType::any) return nid;
  if (bytes[0] > 12) return Errc::invalid_argument;
  nid.bytes_ = bytes;
  std::fill(nid.bytes_.begin() + 8 + bytes[0], nid.bytes_.end(), 0);
  return nid;
}

Result<ProcessId> ProcessId::parse(std::string_view text) {
  const auto dash = text.find('-');
  const auto nid = Nid::parse(dash == text.npos ? text : text.substr(dash + 1));
  if (!nid) return nid.error();
  if (dash == text.npos) return ProcessId{*nid, lustre_pid};
  const auto pid_text = text.substr(0, dash);
  if (pid_text == any_pid_text) return ProcessId{*nid, any_pid};
  const bool user = pid_text.starts_with('U') || pid_text.starts_with('u');
  const auto pid = parse_number<std::uint32_t>(pid_text.substr(user ? 1 : 0));
  if (!pid) {
    return fail(Errc::invalid_argument, "invalid process id '{}': '{}' is no PID", text, pid_text);
  }
  return ProcessId{*nid, *pid | (user ? user_pid_flag : 0)};
}

std::string to_string(Net net) {
  if (net.type == NetType::any) return std::string{any_nid_text};
  const auto* known = wire::find_net_type(net.type);
  if (known == nullptr) return fmt::format("<{}:{}>", static_cast<unsigned>(net.type), net.number);
  return net.number == 0 ? std::string{known->name} : fmt::format("{}{}", known->name, net.number);
}

std::string to_string(const Nid& nid) {
  if (nid.is_any()) return std::string{any_nid_text};
  return address_text(nid) + '@' + to_string(nid.net());
}

std::string to_string(const ProcessId& id) {
  if (id.pid == any_pid) return fmt::format("{}-{}", any_pid_text, id.nid);
  return fmt::format("{}{}-{}", (id.pid & user_pid_flag) != 0 ? "U" : "", id.pid & ~user_pid_flag,
                     id.nid);
}

}  // namespace ulnet
