// The two sides of connection setup, as bytes in and bytes out. Each asks for exactly the bytes
// that belong to it, so frames that follow stay in the stream.
#pragma once

#include <functional>
#include <optional>

#include "lnd_tcp/protocol/wire.hpp"

namespace ulnet::tcp {

// The side that dialled. Send opening(), then feed() until wanted() is 0.
class ActiveHandshake {
 public:
  ActiveHandshake(const Hello& offer, const ProcessId& peer) : offer_(offer), peer_(peer) {}

  Bytes opening() const { return encode(AcceptorRequest::to(peer_.nid), offer_); }
  std::size_t wanted() const { return answer_ ? 0 : length_ - input_.size(); }
  // At most wanted() bytes. An error ends the handshake; its text goes on from "cannot connect: ".
  Result<void> feed(std::span<const std::byte> bytes);
  // From the peer that we meant, with the inverse of our type or `none`.
  const Hello& answer() const { return *answer_; }

 private:
  Hello offer_;
  ProcessId peer_;
  Bytes input_;
  std::size_t length_ = preamble_bytes;
  std::optional<Hello> answer_;
};

// The side that accepted. It ends with an offer; the endpoint decides on that and answers it.
class PassiveHandshake {
 public:
  // Gives the incarnation of a local NID that is served here.
  using Lookup = std::function<std::optional<std::uint64_t>(const Nid&)>;
  explicit PassiveHandshake(Lookup lookup) : lookup_(std::move(lookup)) {}

  std::size_t wanted() const { return offer_ ? 0 : length_ - input_.size(); }
  // At most wanted() bytes. After an error, send farewell() and close.
  Result<void> feed(std::span<const std::byte> bytes);
  const Bytes& farewell() const { return farewell_; }
  // Once it has, the acceptor request is read, and nothing of the HELLO need be yet.
  bool has_target() const { return target_.has_value(); }
  const Nid& target() const { return *target_; }
  const Hello& offer() const { return *offer_; }

 private:
  Result<void> read_request();
  Result<void> read_offer();

  Lookup lookup_;
  Bytes input_, farewell_;
  std::size_t length_ = preamble_bytes;
  std::optional<Nid> target_;
  std::uint64_t incarnation_ = 0;
  std::optional<Hello> offer_;
};

// Where an accepted connection came from, and what that has to prove.
struct Origin {
  Nid address;  // As a NID on the accepting interface's net.
  std::uint16_t port = 0;
  bool trust_any_port = false;  // The site runs on high ports, where privilege means nothing.
  bool check_address = true;
  unsigned checked_bits = 128;  // Of the address, from its start.
};

// Who made an offer. A process that cannot show privilege, or that claims none, is known by its
// address and port instead of what its HELLO says. A further connection of such a process gets the
// name that it gives, which PeerState::judge_offer() then checks.
Result<ProcessId> identify(const Hello& offer, const Origin& origin);

// By its first byte, which no HELLO has in either byte order.
inline bool is_tls_record(std::byte first) {
  return first >= std::byte{20} && first <= std::byte{23};
}
// Tells a plain caller that TLS is required: the fatal alert `protocol_version`.
Bytes tls_required_alert();

}  // namespace ulnet::tcp
