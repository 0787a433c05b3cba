#include "lnd_rdma/wire/codec.hpp"

namespace ulnet::rdma {
namespace {

constexpr std::uint32_t request_bytes = immediate_header_bytes + 8;  // PUT_REQ; GET_REQ's start.
constexpr std::uint32_t put_ack_start_bytes = common_bytes + 16;
constexpr std::uint32_t completion_bytes = common_bytes + 12;
constexpr std::uint32_t trailer_may_invalidate = 1;
constexpr Fault too_short_for_type = "a message too short for its type";

struct RawDescriptor {
  le32 rkey, count;
};

struct RawFragment {
  le32 size;
  le64 address;
};
static_assert(sizeof(RawFragment) == 12);

}  // namespace

Codec::Codec(const Envelope& outgoing, const std::optional<ProcessId>& alias)
    : outgoing_(outgoing),
      self_{Nid::from_nid4(outgoing.source_nid)},
      peer_(alias.value_or(ProcessId{Nid::from_nid4(outgoing.destination_nid)})),
      aliased_(alias.has_value()) {}

void Codec::enable(Features features) {
  constexpr std::uint16_t last_kinds = 0x00f8, followed_kinds = 0xf800;
  features_ = (features & feature_compact_frames) != 0 ? features : features & ~feature_batches;
  message_kinds_ =
      (has(feature_compact_frames) ? last_kinds : 0) | (has(feature_batches) ? followed_kinds : 0);
}

void Codec::encode_lnet_header(Out out, const wire::Header& header) const {
  const auto bytes = out.subspan<common_bytes, wire::header4_bytes>();
  if (!aliased_) return wire::encode_header4(header, bytes);
  wire::Header renamed = header;
  renamed.destination = {Nid::from_nid4(outgoing_.destination_nid)};
  wire::encode_header4(renamed, bytes);
}

Fault Codec::decode_lnet_header(Bytes bytes, wire::Header& header) const {
  const Errc code =
      wire::decode_header4(bytes.subspan<common_bytes, wire::header4_bytes>(), header);
  if (aliased_) header.source = peer_;
  if (code == Errc::ok) return nullptr;
  return code == Errc::too_large ? "an LNet message with more payload than its type allows"
                                 : "an LNet message of unknown type";
}

std::uint32_t Codec::finish(Out out, FrameType type, std::uint8_t credits,
                            std::uint32_t size) const {
  encode_common(out, {type, credits, size, outgoing_});
  return size;
}

std::uint32_t Codec::noop(Out out, std::uint8_t credits) const {
  if (has(feature_compact_frames)) return compact::noop(out, credits);
  return finish(out, FrameType::noop, credits, common_bytes);
}

std::uint32_t Codec::confirmation(Out out, std::uint8_t credits, Features features,
                                  const std::optional<DcAddress>& address) const {
  return finish(out, FrameType::noop, credits,
                common_bytes + encode_extension(out.subspan(common_bytes), features, address));
}

[[gnu::flatten]] std::uint32_t Codec::plain_immediate(Out out, std::uint8_t credits,
                                                      const wire::Header& header) const {
  encode_lnet_header(out, header);
  finish(out, FrameType::immediate, credits, immediate_header_bytes + header.payload_bytes);
  return immediate_header_bytes;
}

std::uint32_t Codec::put_request(Out out, std::uint8_t credits, const wire::Header& header,
                                 std::uint64_t cookie) const {
  encode_lnet_header(out, header);
  store<le64>(out, cookie, immediate_header_bytes);
  return finish(out, FrameType::put_request, credits, request_bytes);
}

std::uint32_t Codec::put_ack(Out out, std::uint8_t credits, std::uint64_t source_cookie,
                             std::uint64_t sink_cookie, const Descriptor& sink) const {
  if (has(feature_compact_frames) && sink.fragments.size() == 1) {
    return compact::put_ack(out, credits, source_cookie, sink_cookie, sink);
  }
  store<le64>(out, source_cookie, common_bytes);
  store<le64>(out, sink_cookie, common_bytes + 8);
  return finish(out, FrameType::put_ack, credits,
                append_descriptor(out, put_ack_start_bytes, sink));
}

std::uint32_t Codec::get_request(Out out, std::uint8_t credits, const wire::Header& header,
                                 std::uint64_t cookie, const Descriptor& sink) const {
  encode_lnet_header(out, header);
  store<le64>(out, cookie, immediate_header_bytes);
  return finish(out, FrameType::get_request, credits, append_descriptor(out, request_bytes, sink));
}

std::uint32_t Codec::completion(Out out, std::uint8_t credits, FrameType type, std::uint64_t cookie,
                                std::int32_t status) const {
  if (has(feature_compact_frames)) return compact::completion(out, credits, type, cookie, status);
  store<le64>(out, cookie, common_bytes);
  store<le32>(out, static_cast<std::uint32_t>(status), common_bytes + 8);
  return finish(out, type, credits, completion_bytes);
}

std::uint32_t Codec::append_descriptor(Out out, std::uint32_t offset,
                                       const Descriptor& sink) const {
  store(out, RawDescriptor{sink.rkey, static_cast<std::uint32_t>(sink.fragments.size())}, offset);
  offset += sizeof(RawDescriptor);
  for (const auto& fragment : sink.fragments) {
    store(out, RawFragment{fragment.size, fragment.address}, offset);
    offset += sizeof(RawFragment);
  }
  if (!sink.may_invalidate || !has(feature_remote_invalidation)) return offset;
  store<le32>(out, trailer_may_invalidate, offset);
  return offset + sizeof(le32);
}

Fault Codec::decode(Bytes bytes, Frame& frame) const {
  frame.rest = {};
  frame.compact = has(feature_compact_frames) && !bytes.empty() && compact::is_kind(bytes[0]);
  if (!frame.compact) return decode_plain(bytes, frame);
  if (!starts_with_message(bytes)) return compact::decode_control(bytes, features_, frame);
  frame.type = FrameType::immediate;
  frame.credits = 0;
  frame.header.destination = self_;
  frame.header.source = peer_;
  const std::byte* payload = nullptr;
  if (const Fault fault = compact::take_message(bytes, frame.header, payload, frame.credits)) {
    return fault;
  }
  frame.payload = {payload, frame.header.payload_bytes};
  frame.rest = bytes;
  return nullptr;
}

[[gnu::flatten]] Fault Codec::decode_plain(Bytes bytes, Frame& frame) const {
  Common common;
  if (const Fault fault = decode_common(bytes, common)) return fault;
  if (common.envelope != outgoing_.reversed()) return "NIDs or incarnations of another connection";
  bytes = bytes.first(common.size_bytes);
  frame.type = common.type;
  frame.credits = common.credits;

  switch (common.type) {
    case FrameType::immediate:
      if (bytes.size() < immediate_header_bytes) return too_short_for_type;
      if (const Fault fault = decode_lnet_header(bytes, frame.header)) return fault;
      if (frame.header.payload_bytes > bytes.size() - immediate_header_bytes) {
        return "an IMMEDIATE with less payload than it declares";
      }
      frame.payload = bytes.subspan(immediate_header_bytes, frame.header.payload_bytes);
      return nullptr;

    case FrameType::noop:
      frame.confirmation = decode_extension(bytes.subspan(common_bytes));
      frame.dc_address = decode_dc_address(bytes.subspan(common_bytes));
      return nullptr;

    case FrameType::put_request:
    case FrameType::get_request: {
      if (bytes.size() < request_bytes) return too_short_for_type;
      if (const Fault fault = decode_lnet_header(bytes, frame.header)) return fault;
      frame.peer_cookie = load<le64>(bytes, immediate_header_bytes);
      const wire::MessageType type = frame.header.type;
      if (common.type == FrameType::put_request) {
        const bool has_data = type == wire::MessageType::put || type == wire::MessageType::reply;
        return has_data ? nullptr : "a PUT_REQ that holds neither a PUT nor a REPLY";
      }
      if (type != wire::MessageType::get) return "a GET_REQ that holds no GET";
      if (frame.header.destination.nid != self_.nid) return "a GET_REQ for another node";
      return decode_descriptor(bytes.subspan(request_bytes), common.swapped, frame);
    }

    case FrameType::put_ack:
      if (bytes.size() < put_ack_start_bytes) return too_short_for_type;
      frame.cookie = load<le64>(bytes, common_bytes);
      frame.peer_cookie = load<le64>(bytes, common_bytes + 8);
      return decode_descriptor(bytes.subspan(put_ack_start_bytes), common.swapped, frame);

    case FrameType::put_nak:
    case FrameType::put_done:
    case FrameType::get_done:
      if (bytes.size() < completion_bytes) return too_short_for_type;
      frame.cookie = load<le64>(bytes, common_bytes);
      frame.status =
          static_cast<std::int32_t>(load<le32>(bytes, common_bytes + 8).get(common.swapped));
      return nullptr;

    default:
      return "a message of unknown type";
  }
}

[[gnu::noinline]] Fault Codec::decode_descriptor(Bytes rest, bool swapped, Frame& frame) const {
  if (rest.size() < sizeof(RawDescriptor)) return too_short_for_type;
  const auto raw = load<RawDescriptor>(rest);
  const std::uint32_t count = raw.count.get(swapped);
  if (count == 0 || count > max_descriptor_fragments) {
    return "a descriptor with no fragment, or more than 257";
  }
  rest = rest.subspan(sizeof raw);
  if (rest.size() < count * sizeof(RawFragment)) return "a descriptor that overruns its message";
  for (std::uint32_t i = 0; i < count; ++i) {
    const auto fragment = load<RawFragment>(rest, i * sizeof(RawFragment));
    frame.fragments[i] = {fragment.address.get(swapped), fragment.size.get(swapped)};
  }
  rest = rest.subspan(count * sizeof(RawFragment));
  const bool may_invalidate = has(feature_remote_invalidation) && rest.size() >= sizeof(le32) &&
                              (load<le32>(rest).get(swapped) & trailer_may_invalidate) != 0;
  frame.sink = {raw.rkey.get(swapped), {frame.fragments, count}, may_invalidate};
  return nullptr;
}

}  // namespace ulnet::rdma
