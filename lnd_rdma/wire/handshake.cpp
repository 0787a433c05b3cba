#include "lnd_rdma/wire/handshake.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

constexpr std::uint32_t hello_bytes = 56;
// A request's credits byte, which a kernel neither sets nor reads: a mark, and flags in its gaps.
constexpr unsigned request_mark = 0x54, offer_flag = 1, caller_flag = 2, anonymous_flag = 8;
constexpr std::uint32_t generic_lnet_magic = 0x45726963;
constexpr std::uint16_t min_queue_depth = 2;
constexpr unsigned max_races = 20;
// A request has no byte to spare, and one more flag would hide the others from earlier releases.
// Its message size is only checked against the maximum, so two sizes below that stand for DC.
constexpr std::uint32_t size_offering_dc = max_frame_bytes - 1;
constexpr std::uint32_t size_requiring_dc = max_frame_bytes - 2;

struct RawLimits {
  le16 queue_depth, max_fragments;
  le32 frame_bytes;

  Limits get(bool swapped) const { return {queue_depth.get(swapped), max_fragments.get(swapped)}; }
};
static_assert(common_bytes + sizeof(RawLimits) == hello_bytes);

struct RawReject {
  le32 magic;
  le16 version;
  RejectReason reason;
  std::uint8_t zero;
  le64 incarnation;
  RawLimits limits;
};
static_assert(sizeof(RawReject) == 24);

bool usable(const Limits& limits) {
  return limits.queue_depth >= min_queue_depth && limits.max_fragments != 0;
}

std::uint8_t marks_of(const Hello& hello) {
  const unsigned flags = (hello.offer ? offer_flag : 0) |
                         (hello.role == Role::caller ? caller_flag : 0) |
                         (hello.role == Role::anonymous ? anonymous_flag : 0);
  return static_cast<std::uint8_t>(flags == 0 ? 0 : request_mark | flags);
}

void read_marks(unsigned marks, Hello& hello) {
  if ((marks & ~(offer_flag | caller_flag | anonymous_flag)) != request_mark) return;
  hello.offer = (marks & offer_flag) != 0;
  if ((marks & caller_flag) != 0) hello.role = Role::caller;
  if ((marks & anonymous_flag) != 0) hello.role = Role::anonymous;
}

// A DCT has no windows, and so nothing to invalidate.
Features on_dc(Features features) { return (features & ~feature_remote_invalidation) | feature_dc; }

}  // namespace

ProcessId alias_of(const Nid& nid, std::uint64_t incarnation) {
  constexpr std::uint32_t numbers = any_pid & ~user_pid_flag;
  return {nid, user_pid_flag | static_cast<std::uint32_t>(incarnation % numbers)};
}

std::vector<std::byte> encode_hello(const Hello& hello) {
  const std::uint32_t size = hello_bytes + (hello.answer ? extension_block_bytes : 0) +
                             (hello.dc_address ? dc_address_bytes : 0);
  const std::uint32_t frame_bytes = hello.dc == DcWish::offered    ? size_offering_dc
                                    : hello.dc == DcWish::required ? size_requiring_dc
                                                                   : hello.frame_bytes;
  std::vector<std::byte> bytes(size);
  encode_common(bytes, {hello.type, marks_of(hello), size, hello.envelope});
  store(bytes, RawLimits{hello.limits.queue_depth, hello.limits.max_fragments, frame_bytes},
        common_bytes);
  if (hello.answer) {
    encode_extension(std::span{bytes}.subspan(hello_bytes), *hello.answer, hello.dc_address);
  }
  return bytes;
}

Fault decode_hello(Bytes bytes, Hello& hello) {
  Common common;
  if (const Fault fault = decode_common(bytes, common)) return fault;
  if (common.size_bytes < hello_bytes) return "a handshake that is too short";
  if (Nid::from_nid4(common.envelope.source_nid).is_any()) return "the wildcard as its NID";
  const auto raw = load<RawLimits>(bytes, common_bytes);
  hello = {common.type, common.envelope, raw.get(common.swapped),
           raw.frame_bytes.get(common.swapped)};
  if (common.type == FrameType::connection_request) {
    read_marks(common.credits, hello);
    if (hello.offer && hello.frame_bytes == size_offering_dc) hello.dc = DcWish::offered;
    if (hello.offer && hello.frame_bytes == size_requiring_dc) hello.dc = DcWish::required;
    if (hello.dc != DcWish::none) hello.frame_bytes = max_frame_bytes;
  } else {
    const Bytes block = bytes.first(common.size_bytes).subspan(hello_bytes);
    hello.answer = decode_extension(block);
    hello.dc_address = decode_dc_address(block);
  }
  return nullptr;
}

std::vector<std::byte> encode_reject(const Reject& reject) {
  std::vector<std::byte> bytes(sizeof(RawReject));
  store(bytes,
        RawReject{protocol_magic,
                  reject.version,
                  reject.reason,
                  0,
                  reject.incarnation,
                  {reject.limits.queue_depth, reject.limits.max_fragments, max_frame_bytes}});
  return bytes;
}

std::optional<Reject> decode_reject(Bytes bytes) {
  if (bytes.size() < sizeof(RawReject)) return std::nullopt;
  const auto raw = load<RawReject>(bytes);
  for (const bool swapped : {false, true}) {
    const std::uint32_t magic = raw.magic.get(swapped);
    if (magic != protocol_magic && magic != generic_lnet_magic) continue;
    return Reject{raw.reason, raw.version.get(swapped), raw.incarnation.get(swapped),
                  raw.limits.get(swapped)};
  }
  return std::nullopt;
}

Reject reject_from(const Identity& self, RejectReason reason) {
  return {reason, protocol_version, self.incarnation, self.limits};
}

std::variant<Terms, Refusal> judge_request(const Identity& self, const Hello& request,
                                           const Requester& requester) {
  const auto refuse = [&](RejectReason reason, std::string why, bool restarted = false) {
    return Refusal{reject_from(self, reason), std::move(why), restarted};
  };
  const Envelope& ends = request.envelope;
  if (ends.destination_nid != self.nid) {
    return Refusal{{}, fmt::format("it asked for {}", Nid::from_nid4(ends.destination_nid))};
  }
  if (ends.destination_stamp != 0 && ends.destination_stamp != self.incarnation) {
    return refuse(RejectReason::stale, "it asked for an earlier incarnation");
  }
  if (request.type != FrameType::connection_request) {
    return refuse(RejectReason::fatal, "it sent no connection request");
  }

  const bool extended = request.offer && self.features;
  const std::uint16_t deepest = request.offer ? self.limits.queue_depth : self.deepest_queue();
  if (!extended && requester.reads_rejects) {
    if (request.limits.queue_depth > deepest) {
      Refusal refusal = refuse(RejectReason::queue_depth, "its queue is deeper than we take");
      refusal.reject.limits.queue_depth = deepest;
      return refusal;
    }
    if (request.limits.max_fragments > self.limits.max_fragments) {
      return refuse(RejectReason::fragments, "it proposed too many fragments");
    }
  }
  if (!usable(request.limits)) {
    return refuse(RejectReason::fatal, "it proposed a queue depth below 2, or no fragments");
  }
  if (request.frame_bytes > max_frame_bytes) {
    return refuse(RejectReason::fatal, "it proposed messages above 4096 bytes");
  }
  if (requester.incarnation && *requester.incarnation != ends.source_stamp) {
    return refuse(RejectReason::stale, "it has restarted", true);
  }
  // Kernel releases disagree on who wins a race, and a second connection does no harm.
  if (extended && requester.being_dialled && ends.source_nid < self.nid &&
      requester.races_lost < max_races) {
    return refuse(RejectReason::race, "we are dialling it");
  }
  std::optional<Features> features = extended ? self.features : std::nullopt;
  const bool has_dc = features && requester.suits_dc;
  if (request.dc == DcWish::offered && has_dc)
    return refuse(RejectReason::wants_dc, "both have DC");
  if (request.dc == DcWish::required) {
    if (!has_dc) return refuse(RejectReason::lacks_dc, "we have no DC on its path");
    features = on_dc(*features);
  }

  return Terms{{self.nid, self.incarnation, ends.source_nid, ends.source_stamp},
               {std::min(request.limits.queue_depth, deepest),
                std::min(request.limits.max_fragments, self.limits.max_fragments)},
               false,
               features};
}

Hello accept_of(const Terms& terms, const std::optional<DcAddress>& own) {
  return {.type = FrameType::connection_accept,
          .envelope = terms.outgoing,
          .limits = terms.limits,
          .answer = terms.features,
          .dc_address = own};
}

Proposal::Proposal(const Identity& self, std::uint64_t peer_nid)
    : features_(self.features),
      request_{.envelope = {self.nid, self.incarnation, peer_nid, 0},
               .limits = self.limits,
               .offer = self.features.has_value(),
               .role = self.role,
               .dc = self.offers_dc ? DcWish::offered : DcWish::none} {}

Result<Terms> Proposal::accepted(Bytes private_data) const {
  const auto refuse = [](Fault fault) {
    return fail(Errc::protocol_error, "it answered with {}", fault);
  };
  Hello accept;
  if (const Fault fault = decode_hello(private_data, accept)) return refuse(fault);
  if (accept.type != FrameType::connection_accept) return refuse("a message of the wrong type");
  Envelope outgoing = request_.envelope;
  outgoing.destination_stamp = accept.envelope.source_stamp;
  if (accept.envelope != outgoing.reversed()) return refuse("other NIDs or another incarnation");
  if (!usable(accept.limits) || accept.limits.queue_depth > request_.limits.queue_depth ||
      accept.limits.max_fragments > request_.limits.max_fragments ||
      accept.frame_bytes > max_frame_bytes) {
    return refuse("limits outside those proposed");
  }
  Terms terms{outgoing, accept.limits, true};
  if (features_ && accept.answer) terms.features = *features_ & *accept.answer;
  if (request_.dc != DcWish::required) return terms;
  if (!terms.features || !accept.dc_address) return refuse("no DC address");
  terms.features = on_dc(*terms.features);
  terms.dc_peer = accept.dc_address;
  return terms;
}

Result<void> Proposal::rejected(const Reject& reject) {
  const auto refused = [](std::string_view why) {
    return fail(Errc::connection_refused, "it rejected the connection: {}", why);
  };
  if (reject.version != protocol_version) {
    return fail(Errc::protocol_error, "it speaks protocol version {:#x}, not {:#x}", reject.version,
                protocol_version);
  }
  if (reject.incarnation != 0) request_.envelope.destination_stamp = reject.incarnation;

  Limits lower = request_.limits;
  switch (reject.reason) {
    case RejectReason::race:
      return {};
    case RejectReason::stale:  // The peer's new incarnation may know nothing of DC.
      if (request_.dc == DcWish::required) request_.dc = DcWish::offered;
      return {};
    case RejectReason::wants_dc:
      if (request_.dc != DcWish::offered) return refused("it wants DC, which was not on offer");
      request_.dc = DcWish::required;
      return {};
    case RejectReason::lacks_dc:
      forgo_dc();
      return {};
    case RejectReason::fragments:
      lower.max_fragments = std::min(lower.max_fragments, reject.limits.max_fragments);
      break;
    case RejectReason::queue_depth:
      lower.queue_depth = std::min(lower.queue_depth, reject.limits.queue_depth);
      break;
    case RejectReason::no_resources:
      return refused("it is out of resources, or at its limit of connections");
    case RejectReason::early:
      return refused("it is still starting");
    case RejectReason::fatal:
      return refused(
          "it does not have that NID, does not admit ours from this address, or wants a privileged "
          "source port");
    default:
      return refused(fmt::format("reason {}", static_cast<unsigned>(reject.reason)));
  }
  if (lower == request_.limits || !usable(lower)) {
    return refused(fmt::format("it wants a queue depth of {} and {} fragments",
                               reject.limits.queue_depth, reject.limits.max_fragments));
  }
  request_.limits = lower;
  return {};
}

}  // namespace ulnet::rdma
