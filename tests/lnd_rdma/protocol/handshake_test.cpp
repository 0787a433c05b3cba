#include "lnd_rdma/wire/handshake.hpp"

#include <catch2/catch.hpp>

#include "hex.hpp"

namespace ulnet::rdma::test {
namespace {

constexpr std::uint64_t low_nid = 0x00050000c0000201, high_nid = 0x00050000c0000202;

// Without features, a node behaves as a kernel does.
Identity identity(std::uint64_t nid, std::uint16_t depth, std::optional<Features> features = {}) {
  return {nid, nid == low_nid ? 0x0006000000000001U : 0x77U, {depth, 257}, features};
}

Buffer plain_request() {
  return from_hex(
      "91 1b e9 0b 12 00 c0 00  38 00 00 00 00 00 00 00"
      "01 02 00 c0 00 00 05 00  01 00 00 00 00 00 06 00"
      "02 02 00 c0 00 00 05 00  00 00 00 00 00 00 00 00"
      "08 00 01 01 00 10 00 00");
}

std::variant<Terms, Refusal> deliver(const Proposal& proposal, const Identity& acceptor,
                                     const Requester& requester = {}) {
  Hello request;
  REQUIRE(decode_hello(encode_hello(proposal.request()), request) == nullptr);
  return judge_request(acceptor, request, requester);
}

std::optional<RejectReason> reason_of(const std::variant<Terms, Refusal>& verdict) {
  const auto* refusal = std::get_if<Refusal>(&verdict);
  return refusal != nullptr ? std::optional{refusal->reject.reason} : std::nullopt;
}

// InfiniBand delivers all the room that an accept has.
Buffer padded(Buffer bytes) {
  bytes.resize(196);
  return bytes;
}

}  // namespace

TEST_CASE("an offer of DC changes only the message size, and means nothing to others") {
  Identity self = identity(low_nid, 8, 7);
  Buffer expected = encode_hello(Proposal{self, high_nid}.request());
  expected[52] = std::byte{0xff};
  expected[53] = std::byte{0x0f};
  self.offers_dc = true;
  const Proposal proposal{self, high_nid};
  CHECK(encode_hello(proposal.request()) == expected);
  for (const Identity& other : {identity(high_nid, 8), identity(high_nid, 8, 7)}) {
    const auto terms = std::get<Terms>(deliver(proposal, other));
    CHECK_FALSE(terms.uses_dc());
    CHECK_FALSE(proposal.accepted(padded(encode_hello(accept_of(terms))))->uses_dc());
  }
}

TEST_CASE("a peer that has DC rejects the offer, and accepts the request that follows") {
  Identity self = identity(low_nid, 8, 7);
  self.offers_dc = true;
  const Identity peer = identity(high_nid, 8, 7);
  const Requester on_dc{.suits_dc = true};
  Proposal proposal{self, high_nid};
  const Reject wish = std::get<Refusal>(deliver(proposal, peer, on_dc)).reject;
  REQUIRE(wish.reason == RejectReason::wants_dc);
  REQUIRE(proposal.rejected(wish).code() == Errc::ok);

  SECTION("with an address, and without remote invalidation") {
    const auto terms = std::get<Terms>(deliver(proposal, peer, on_dc));
    const auto answer = [&](const std::optional<DcAddress>& address) {
      return proposal.accepted(padded(encode_hello(accept_of(terms, address))));
    };
    const DcAddress address{0x0123456789abcdef, 0x1234, 0x9000'0001};
    CHECK(answer(address)->dc_peer == address);
    CHECK(answer(address)->features == (feature_compact_frames | feature_batches | feature_dc));
    CHECK(answer(std::nullopt).code() == Errc::protocol_error);
    CHECK(answer(DcAddress{1, first_dc_name, first_dc_name}).code() == Errc::protocol_error);
    CHECK(answer(DcAddress{1, 1, first_dc_name - 1}).code() == Errc::protocol_error);
  }
  SECTION("unless it can no longer use DC") {
    REQUIRE(proposal.rejected(std::get<Refusal>(deliver(proposal, peer)).reject).code() ==
            Errc::ok);
    CHECK(proposal.request().dc == DcWish::none);
  }
  SECTION("unless it has restarted") {
    Identity restarted = identity(high_nid, 8);
    ++restarted.incarnation;
    REQUIRE(proposal.rejected(std::get<Refusal>(deliver(proposal, restarted)).reject).code() ==
            Errc::ok);
    CHECK(proposal.request().dc == DcWish::offered);
  }
  SECTION("and may not ask twice") {
    CHECK(proposal.rejected(wish).code() == Errc::connection_refused);
  }
}

TEST_CASE("a request fills its 56 bytes, and an offer changes one of them") {
  Buffer expected = plain_request();
  CHECK(encode_hello(Proposal{identity(low_nid, 8), high_nid}.request()) == expected);
  expected[7] = std::byte{0x55};
  CHECK(encode_hello(Proposal{identity(low_nid, 8, 3), high_nid}.request()) == expected);
}

TEST_CASE("both kinds of checksum are accepted, and no other") {
  Buffer bytes = plain_request();
  CHECK(checksum_of(bytes, true) == 0x5746017a);
  CHECK(checksum_of(bytes, false) == 0x08c6117b);
  const std::uint32_t sum = GENERATE(0x5746017aU, 0x08c6117bU, 0x08c6117cU);
  store<le32>(bytes, sum, offsetof(RawCommon, checksum));
  Hello hello;
  CHECK((decode_hello(bytes, hello) == nullptr) == (sum != 0x08c6117c));
}

TEST_CASE("a reject has the kernel's layout, and is read in either byte order") {
  const Reject reject{RejectReason::queue_depth, 0x12, 0x77, {8, 257}};
  CHECK(encode_reject(reject) ==
        from_hex("911be90b 1200 07 00 7700000000000000 0800 0101 00100000"));
  CHECK(decode_reject(from_hex("0be91b91 0012 07 00 0000000000000077 0008 0101 00001000")) ==
        reject);
  CHECK(decode_reject(from_hex("63697245 1200 07 00 7700000000000000 0800 0101 00100000")) ==
        reject);
  CHECK_FALSE(decode_reject(Buffer(148)));
  CHECK_FALSE(decode_reject(from_hex("911be90b 1200 07")));
}

TEST_CASE("the extension is agreed only when both sides have it") {
  using Maybe = std::optional<Features>;
  const Maybe ours = GENERATE(Maybe{}, Maybe{0}, Maybe{1}, Maybe{3});
  const Maybe theirs = GENERATE(Maybe{}, Maybe{2}, Maybe{3});
  const Proposal proposal{identity(low_nid, 8, ours), high_nid};
  const Terms acceptor = std::get<Terms>(deliver(proposal, identity(high_nid, 8, theirs)));
  const Buffer accept = encode_hello(accept_of(acceptor));
  const auto initiator = proposal.accepted(padded(accept));
  REQUIRE(initiator);
  CHECK(initiator->outgoing == acceptor.outgoing.reversed());
  CHECK(accept.size() == (ours && theirs ? 72 : 56));
  CHECK(initiator->features == (ours && theirs ? Maybe{*ours & *theirs} : Maybe{}));
}

TEST_CASE("padding that looks like an answer turns nothing on") {
  const Proposal proposal{identity(low_nid, 8, 3), high_nid};
  Buffer accept =
      padded(encode_hello(accept_of(std::get<Terms>(deliver(proposal, identity(high_nid, 8))))));
  encode_extension(std::span{accept}.subspan(56), 3);
  const auto terms = proposal.accepted(accept);
  REQUIRE(terms);
  CHECK_FALSE(terms->features);
}

TEST_CASE("rejects lead an initiator down to a kernel's limits") {
  Identity kernel = identity(high_nid, 8);
  kernel.limits.max_fragments = 256;
  Proposal proposal{identity(low_nid, 32, 3), high_nid};
  for (const auto reason : {RejectReason::queue_depth, RejectReason::fragments}) {
    const Reject reject = std::get<Refusal>(deliver(proposal, kernel)).reject;
    CHECK(reject.reason == reason);
    REQUIRE(proposal.rejected(reject));
  }
  CHECK(proposal.request().envelope.destination_stamp == kernel.incarnation);
  CHECK(std::get<Terms>(deliver(proposal, kernel)).limits == Limits{8, 256});
}

TEST_CASE("an acceptor lowers the depth for a peer that offered, or that reads no reject") {
  const Identity acceptor = identity(high_nid, 8, 3);
  const Proposal ours{identity(low_nid, 32, 3), high_nid}, kernels{identity(low_nid, 32), high_nid};
  CHECK(std::get<Terms>(deliver(ours, acceptor)).limits.queue_depth == 8);
  CHECK(std::get<Terms>(deliver(kernels, acceptor, {.reads_rejects = false})).limits.queue_depth ==
        8);
  CHECK(reason_of(deliver(kernels, acceptor)) == RejectReason::queue_depth);
}

TEST_CASE("a reject that leaves nothing to try ends the dial") {
  const Reject reject = GENERATE(Reject{RejectReason::fatal}, Reject{RejectReason::no_resources},
                                 Reject{RejectReason::early}, Reject{RejectReason{77}},
                                 Reject{RejectReason::stale, 0x11},
                                 Reject{RejectReason::queue_depth, 0x12, 1, {8, 257}},
                                 Reject{RejectReason::queue_depth, 0x12, 1, {1, 257}},
                                 Reject{RejectReason::fragments, 0x12, 1, {4, 300}},
                                 Reject{RejectReason::fragments, 0x12, 1, {4, 0}});
  CHECK_FALSE(Proposal{identity(low_nid, 8), high_nid}.rejected(reject));
}

TEST_CASE("a request that cannot be served is refused") {
  const Identity acceptor = identity(high_nid, 8);
  Hello request = Proposal{identity(low_nid, 8), high_nid}.request();
  RejectReason expected = RejectReason::fatal;
  SECTION("another NID") { ++request.envelope.destination_nid; }
  SECTION("not a request") { request.type = FrameType::connection_accept; }
  SECTION("too shallow") { request.limits.queue_depth = 1; }
  SECTION("too large") { request.frame_bytes = 4097; }
  SECTION("an earlier incarnation") {
    request.envelope.destination_stamp = 5;
    expected = RejectReason::stale;
  }
  CHECK(reason_of(judge_request(acceptor, request, {})) == expected);
}

TEST_CASE("a restarted peer is told to retry, and loses its old connections") {
  const Proposal proposal{identity(low_nid, 8), high_nid};
  const auto refusal =
      std::get<Refusal>(deliver(proposal, identity(high_nid, 8), {.incarnation = 5}));
  CHECK(refusal.reject.reason == RejectReason::stale);
  CHECK(refusal.peer_restarted);
  CHECK_FALSE(
      reason_of(deliver(proposal, identity(high_nid, 8), {.incarnation = 0x0006000000000001})));
}

TEST_CASE("the higher NID wins a race twenty times, and a kernel never loses one") {
  const Identity low = identity(low_nid, 8, 3), high = identity(high_nid, 8, 3);
  const auto racing = [](unsigned lost) {
    return Requester{.being_dialled = true, .races_lost = lost};
  };
  CHECK(reason_of(deliver({low, high_nid}, high, racing(19))) == RejectReason::race);
  CHECK_FALSE(reason_of(deliver({low, high_nid}, high, racing(20))));
  CHECK_FALSE(reason_of(deliver({high, low_nid}, low, racing(0))));
  CHECK_FALSE(reason_of(deliver({identity(low_nid, 8), high_nid}, high, racing(0))));
}

TEST_CASE("an accept outside the proposal is a protocol error") {
  const Proposal proposal{identity(low_nid, 8), high_nid};
  Hello accept = accept_of(std::get<Terms>(deliver(proposal, identity(high_nid, 8))));
  SECTION("deeper") { ++accept.limits.queue_depth; }
  SECTION("no depth") { accept.limits.queue_depth = 0; }
  SECTION("more fragments") { ++accept.limits.max_fragments; }
  SECTION("larger messages") { ++accept.frame_bytes; }
  SECTION("another source") { ++accept.envelope.source_nid; }
  SECTION("another incarnation") { ++accept.envelope.destination_stamp; }
  SECTION("another type") { accept.type = FrameType::noop; }
  CHECK(proposal.accepted(encode_hello(accept)).code() == Errc::protocol_error);
}

}  // namespace ulnet::rdma::test
