#include "lnd_tcp/protocol/handshake.hpp"

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::tcp {

Bytes tls_required_alert() {
  using std::byte;
  return {byte{21}, byte{3}, byte{3}, byte{0}, byte{2}, byte{2}, byte{70}};
}

Result<void> ActiveHandshake::feed(std::span<const std::byte> bytes) {
  assert(bytes.size() <= wanted());
  input_.insert(input_.end(), bytes.begin(), bytes.end());
  if (input_ == tls_required_alert()) {
    return fail(Errc::permission_denied,
                "it requires TLS, and this interface has no tls_certificate");
  }
  const auto length = hello_length(input_);
  if (!length) return length.error();
  length_ = *length;
  if (input_.size() < length_) return {};

  const auto hello = decode_hello(input_);
  if (!hello) return hello.error();
  if (hello->source != peer_) {
    return fail(Errc::protocol_error, "wrong NID: the node at that address is {}", hello->source);
  }
  if (hello->type != ConnectionType::none && hello->type != inverse(offer_.type)) {
    return fail(Errc::protocol_error, "it answered connection type {} with type {}",
                static_cast<std::uint32_t>(offer_.type), static_cast<std::uint32_t>(hello->type));
  }
  answer_ = *hello;
  return {};
}

Result<void> PassiveHandshake::feed(std::span<const std::byte> bytes) {
  assert(bytes.size() <= wanted());
  input_.insert(input_.end(), bytes.begin(), bytes.end());
  return target_ ? read_offer() : read_request();
}

Result<void> PassiveHandshake::read_request() {
  const auto length = acceptor_request_length(input_);
  if (length.code() == Errc::not_supported) {
    append(farewell_, AcceptorRequest{1, Nid::from_nid4(0)});
  }
  if (!length) return length.error();
  length_ = *length;
  if (input_.size() < length_) return {};

  const auto request = decode_acceptor_request(input_);
  if (!request) return request.error();
  const auto incarnation = lookup_(request->target);
  if (!incarnation) {
    return fail(Errc::not_found, "it asked for {}, which is not a NID here", request->target);
  }
  target_ = request->target;
  incarnation_ = *incarnation;
  input_.clear();
  length_ = preamble_bytes;
  return {};
}

Result<void> PassiveHandshake::read_offer() {
  const auto length = hello_length(input_);
  const bool tls = !length && is_tls_record(input_[0]) && input_[1] == std::byte{3};
  if (tls || length.code() == Errc::not_supported) {
    // A refusal in our own version tells the peer which one to try, or that we have no TLS.
    append(farewell_, Hello{default_version(*target_), {*target_}, {*target_, 0}, incarnation_});
  }
  if (tls)
    return fail(Errc::permission_denied, "it uses TLS, and this interface has no tls_certificate");
  if (!length) return length.error();
  length_ = *length;
  if (input_.size() < length_) return {};

  const auto hello = decode_hello(input_);
  if (!hello) return hello.error();
  if (hello->type > ConnectionType::bulk_out) {
    return fail(Errc::protocol_error, "it offered connection type {:#x}",
                static_cast<std::uint32_t>(hello->type));
  }
  if (target_->is_large() && hello->version != 4) {
    return fail(Errc::not_supported, "socklnd version {} cannot carry {}", hello->version,
                *target_);
  }
  offer_ = *hello;
  return {};
}

Result<ProcessId> identify(const Hello& offer, const Origin& origin) {
  const bool is_privileged = origin.port <= last_privileged_port;
  if (!(origin.trust_any_port || is_privileged) || is_user_process(offer.source)) {
    if (gives_name(offer)) return ProcessId{origin.address, offer.destination.pid};
    // Only root on that host is believed about which of its ports is the caller's name.
    const auto port = is_privileged ? static_cast<std::uint16_t>(offer.source.pid) : origin.port;
    return ProcessId{origin.address, user_pid_flag | port};
  }
  if (offer.source.nid.net() != origin.address.net()) {
    return fail(Errc::permission_denied, "it claims to be {}, which is not on {}", offer.source.nid,
                origin.address.net());
  }
  if (origin.check_address &&
      !lnd::share_prefix(offer.source.nid, origin.address, origin.checked_bits)) {
    const bool subnet = origin.checked_bits < 8 * origin.address.address().size();
    return fail(Errc::permission_denied,
                "it claims to be {}, which is not its address{}; behind NAT, set check_address=0",
                offer.source.nid,
                subnet ? " nor in its subnet (check_address=high_ports would allow that)" : "");
  }
  return offer.source;
}

}  // namespace ulnet::tcp
