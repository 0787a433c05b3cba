#include "lnd_ofi/control/notice.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::ofi {
namespace {

constexpr std::uint32_t notice_magic = 0x69666f75;  // "uofi"
constexpr std::uint8_t wire_version = 1;

}  // namespace

RawNotice encode_notice(const Notice& notice) {
  RawNotice raw{};
  raw.magic = notice_magic;
  raw.version = wire_version;
  raw.type = static_cast<std::uint8_t>(notice.type);
  raw.refusal = static_cast<std::uint8_t>(notice.refusal);
  raw.listens = notice.listens ? 1 : 0;
  raw.source = notice.source.nid4();
  raw.destination = notice.destination.nid4();
  raw.incarnation = notice.incarnation;
  raw.serial = notice.serial;
  raw.secret = notice.token.secret;
  raw.slot = notice.token.slot;
  raw.generation = notice.generation;
  raw.guard_address = notice.guard.address;
  raw.guard_key = notice.guard.key;
  raw.protocol_bytes = notice.protocol.copy(raw.protocol.data(), raw.protocol.size());
  raw.address_bytes = notice.address.copy(raw.address.data(), raw.address.size());
  return raw;
}

Result<Notice> decode_notice(const RawNotice& raw) {
  if (raw.magic != notice_magic) {
    return Error{Errc::protocol_error, "it does not speak the protocol of ulnet's ofi driver"};
  }
  if (raw.version != wire_version) {
    return fail(Errc::protocol_error, "it speaks version {} of the ofi protocol, and this node {}",
                raw.version, wire_version);
  }
  const auto type = static_cast<NoticeType>(raw.type);
  const auto is_printable = [](char each) { return each >= ' ' && each <= '~'; };
  if (type < NoticeType::hello || type > NoticeType::pong ||
      raw.protocol_bytes > raw.protocol.size() || raw.address_bytes > raw.address.size() ||
      !std::all_of(raw.protocol.begin(), raw.protocol.begin() + raw.protocol_bytes, is_printable)) {
    return Error{Errc::protocol_error, "it sent a malformed notice"};
  }
  return Notice{.type = type,
                .refusal = static_cast<Refusal>(raw.refusal),
                .listens = raw.listens != 0,
                .source = Nid::from_nid4(raw.source),
                .destination = Nid::from_nid4(raw.destination),
                .incarnation = raw.incarnation,
                .serial = raw.serial,
                .token = {raw.secret, raw.slot},
                .generation = raw.generation,
                .guard = {raw.guard_address, raw.guard_key},
                .protocol = {raw.protocol.data(), raw.protocol_bytes},
                .address = {raw.address.data(), raw.address_bytes}};
}

ProcessId caller_of(const Notice& hello) {
  constexpr std::uint32_t numbers = any_pid & ~user_pid_flag;
  if (hello.listens) return {hello.source};
  return {hello.source, user_pid_flag | static_cast<std::uint32_t>(hello.incarnation % numbers)};
}

Error explain_refusal(const Notice& refusal, const std::string& own_protocol) {
  switch (refusal.refusal) {
    case Refusal::wrong_nid:
      return fail(Errc::connection_refused, "the interface at its address is {}", refusal.source);
    case Refusal::wrong_address:
      return {Errc::permission_denied, "it saw this node call from another address than its NID's"};
    case Refusal::unprivileged:
      return {Errc::permission_denied, "it believes only callers from a port below 1024"};
    case Refusal::not_allowed:
      return {Errc::permission_denied, "this node is not in its allow_nids"};
    case Refusal::too_many:
      return {Errc::limit_reached, "it has reached max_connections or max_connections_per_address"};
    case Refusal::other_protocol:
      if (refusal.protocol.starts_with("shm") && own_protocol.starts_with("shm")) {
        return fail(Errc::protocol_error,
                    "the provider shm needs the same release of libfabric, user, PID namespace and "
                    "/dev/shm on both nodes; it has '{}', and this node '{}'",
                    refusal.protocol, own_protocol);
      }
      return fail(Errc::protocol_error,
                  "it uses the provider {}, and this node {}; set the same 'provider' on both",
                  refusal.protocol, own_protocol);
    case Refusal::name_taken:
      return {Errc::address_in_use, "another process of this host has the same name there"};
    case Refusal::no_fabric:
      return {Errc::network_down, "it cannot use this node's fabric address; its log says why"};
    case Refusal::none:
      break;
  }
  return {Errc::connection_refused, "it refused the connection"};
}

}  // namespace ulnet::ofi
