#include "lnd_tcp/protocol/handshake.hpp"

#include <algorithm>

#include "lnet/base/format.hpp"

namespace ulnet::tcp {

Bytes ActiveHandshake::opening() const {
  Bytes bytes;
  append(bytes, AcceptorRequest{peer_.nid.is_large() ? 2U : 1U, peer_.nid});
  append(bytes, offer_);
  return bytes;
}

Result<void> ActiveHandshake::feed(std::span<const std::byte> bytes) {
  assert(bytes.size() <= wanted());
  input_.insert(input_.end(), bytes.begin(), bytes.end());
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
  if (length.code() == Errc::not_supported) {
    // A refusal in our own version tells the peer which one to try.
    append(farewell_, Hello{.version = default_version(*target_),
                            .source = {*target_},
                            .destination = {*target_, 0},
                            .source_incarnation = incarnation_});
  }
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
  const bool believed = origin.trust_any_port || origin.port <= last_privileged_port;
  if (!believed || is_user_process(offer.source)) {
    return ProcessId{origin.address, user_pid_flag | origin.port};
  }
  if (offer.source.nid.net() != origin.address.net()) {
    return fail(Errc::permission_denied, "it claims to be {}, which is not on {}", offer.source.nid,
                origin.address.net());
  }
  if (origin.check_address && offer.source.nid != origin.address) {
    return fail(Errc::permission_denied,
                "it claims to be {}, which is not its address; behind NAT, set check_address=0",
                offer.source.nid);
  }
  return offer.source;
}

}  // namespace ulnet::tcp
