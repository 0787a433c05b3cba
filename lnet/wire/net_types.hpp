// The net types that have a name, and how each writes its addresses.
#pragma once

#include <array>
#include <string_view>

#include <ulnet/nid.hpp>

namespace ulnet::wire {

enum class AddressForm : std::uint8_t { zero, number, ipv4, ip, hex };

struct NamedNetType {
  NetType type;
  std::string_view name;
  AddressForm form;
};

inline constexpr std::array<NamedNetType, 12> net_types{{
    {NetType::tcp, "tcp", AddressForm::ip},
    {NetType::o2ib, "o2ib", AddressForm::ipv4},
    {NetType::lo, "lo", AddressForm::zero},
    {NetType::gni, "gni", AddressForm::number},
    {NetType::gip, "gip", AddressForm::ipv4},
    {NetType::ptlf, "ptlf", AddressForm::number},
    {NetType::kfi, "kfi", AddressForm::number},
    {NetType::efa, "efa", AddressForm::ip},
    {NetType::bxi3f, "bxi3f", AddressForm::number},
    {NetType::ext, "ext", AddressForm::number},
    {NetType::shm, "shm", AddressForm::number},
    {NetType::ofi, "ofi", AddressForm::ipv4},
}};

constexpr const NamedNetType* find_net_type(NetType type) {
  for (const auto& each : net_types) {
    if (each.type == type) return &each;
  }
  return nullptr;
}

constexpr AddressForm address_form(NetType type) {
  const auto* known = find_net_type(type);
  return known != nullptr ? known->form : AddressForm::hex;
}

constexpr bool has_ip_addresses(NetType type) {
  return address_form(type) == AddressForm::ip || address_form(type) == AddressForm::ipv4;
}

}  // namespace ulnet::wire
