// Both sides of both drivers' handshakes, and the RDMA codec, on raw bytes.
#include "lnd_rdma/wire/codec.hpp"
#include "lnd_rdma/wire/handshake.hpp"
#include "lnd_tcp/protocol/handshake.hpp"
#include "tests/fuzz/harness/target.hpp"
#include "tests/sim/cluster.hpp"

namespace ulnet::fuzz {
namespace {

using Raw = std::span<const std::byte>;

struct Ends {
  Nid self, peer;
};

Ends tcp_ends(bool large) {
  return large ? Ends{sim::nid_of("fd00::1@tcp"), sim::nid_of("fd00::2@tcp")}
               : Ends{Nid{{NetType::tcp, 0}, 1}, Nid{{NetType::tcp, 0}, 2}};
}

constexpr rdma::Envelope rdma_ends{0x5'0000'0000'0009, 11, 0x5'0000'0000'0002, 22};
const rdma::Identity rdma_self{rdma_ends.source_nid, rdma_ends.source_stamp, {32, 256}, 3};

Bytes encoded(const tcp::Hello& hello) {
  Bytes bytes;
  append(bytes, hello);
  return bytes;
}

// The status, and how many bytes a handshake that ended well took.
template <class Handshake>
std::pair<Errc, std::size_t> feed(Handshake& handshake, Raw input, std::size_t piece_bytes) {
  std::size_t used = 0;
  while (handshake.wanted() != 0) {
    require(used + handshake.wanted() <= 4096, "a handshake wants {} bytes", handshake.wanted());
    const std::size_t size = std::min({handshake.wanted(), piece_bytes, input.size() - used});
    if (size == 0) return {Errc::truncated, 0};
    if (const auto fed = handshake.feed(input.subspan(used, size)); !fed) return {fed.code(), 0};
    used += size;
  }
  return {Errc::ok, used};
}

// Returns whether it ended well. Where the stream is cut must not matter.
template <class Handshake>
bool feed_whole_and_in_pieces(Handshake& handshake, Raw input) {
  Handshake trickled = handshake;
  const auto outcome = feed(handshake, input, input.size());
  require(feed(trickled, input, 7) == outcome, "a handshake depends on where its bytes are cut");
  return outcome.first == Errc::ok;
}

void require_round_trip(const tcp::Hello& hello) {
  const Bytes bytes = encoded(hello);
  require(encoded(expect(tcp::decode_hello(bytes))) == bytes, "a HELLO changes on a round trip");
}

void fuzz_tcp_acceptor(Raw input) {
  static const Ends small = tcp_ends(false), large = tcp_ends(true);
  tcp::PassiveHandshake handshake{[&](const Nid& nid) {
    return nid == small.self || nid == large.self ? std::optional{1UL} : std::nullopt;
  }};
  if (!feed_whole_and_in_pieces(handshake, input)) return;
  require(handshake.offer().type <= tcp::ConnectionType::bulk_out, "an offer of no known type");
  require_round_trip(handshake.offer());
  for (const std::uint16_t port : {1023, 1024}) {
    const Nid address = handshake.target() == small.self ? small.peer : large.peer;
    const auto id = tcp::identify(handshake.offer(), {.address = address, .port = port});
    require(!id || (id->nid == address && (port == 1023 || tcp::is_user_process(*id))),
            "a caller passes for someone else");
  }
}

void fuzz_tcp_dialler(Raw input, const Ends& ends) {
  tcp::ActiveHandshake handshake{{.version = tcp::default_version(ends.self),
                                  .source = {ends.self},
                                  .type = tcp::ConnectionType::bulk_in},
                                 {ends.peer}};
  if (!feed_whole_and_in_pieces(handshake, input)) return;
  require(handshake.answer().source == ProcessId{ends.peer}, "another node's answer was taken");
  require_round_trip(handshake.answer());
}

void require_within_limits(const rdma::Terms& terms, bool has_dc) {
  const rdma::Features features = rdma_self.features.value_or(0) | (has_dc ? rdma::feature_dc : 0);
  const rdma::Limits &agreed = terms.limits, &most = rdma_self.limits;
  require(agreed.queue_depth >= 2 && agreed.queue_depth <= most.queue_depth &&
              agreed.max_fragments >= 1 && agreed.max_fragments <= most.max_fragments &&
              (terms.features.value_or(0) & ~features) == 0 &&
              terms.outgoing.source_nid == rdma_self.nid,
          "terms beyond what this side has");
}

void fuzz_rdma_acceptor(Raw input) {
  rdma::Hello hello, again;
  if (decode_hello(input, hello) != nullptr) return;
  require(decode_hello(encode_hello(hello), again) == nullptr && again == hello,
          "a connection request changes on a round trip");
  for (const rdma::Requester& requester : {rdma::Requester{},
                                           {.incarnation = 22, .being_dialled = true},
                                           {.reads_rejects = false},
                                           {.suits_dc = true}}) {
    const auto verdict = judge_request(rdma_self, hello, requester);
    if (const auto* refusal = std::get_if<rdma::Refusal>(&verdict)) {
      require(rdma::decode_reject(encode_reject(refusal->reject)) == refusal->reject,
              "a reject changes on a round trip");
    } else {
      require_within_limits(std::get<rdma::Terms>(verdict), requester.suits_dc);
      require(
          decode_hello(encode_hello(accept_of(std::get<rdma::Terms>(verdict))), again) == nullptr,
          "our own accept does not decode");
    }
  }
}

// Any number of rejects, and then an accept.
void fuzz_rdma_dialler(Raw input) {
  const std::size_t reject_bytes = rdma::encode_reject({}).size();
  rdma::Identity self = rdma_self;
  self.offers_dc = true;
  rdma::Proposal proposal{self, rdma_ends.destination_nid};
  for (;; input = input.subspan(reject_bytes)) {
    if (const auto terms = proposal.accepted(input))
      return require_within_limits(*terms, self.offers_dc);
    const auto reject = rdma::decode_reject(input);
    if (!reject || !proposal.rejected(*reject)) return;
    require_within_limits({proposal.request().envelope, proposal.request().limits}, false);
  }
}

void fuzz_rdma_frame(Raw input, rdma::Features features) {
  rdma::Codec codec{rdma_ends};
  codec.enable(features);
  rdma::Frame frame;
  if (codec.decode(input, frame) != nullptr) return;
  require(frame.sink.fragments.size() <= rdma::max_descriptor_fragments, "too many fragments");
  if (frame.type != rdma::FrameType::immediate) return;
  require(frame.payload.size() == frame.header.payload_bytes &&
              (frame.payload.empty() ||
               (frame.payload.data() > input.data() &&
                frame.payload.data() + frame.payload.size() <= input.data() + input.size())),
          "a payload lies outside its message");
  if (frame.rest.empty()) return;
  require(frame.rest.size() < input.size() && &frame.rest.back() == &input.back(),
          "the rest of a batch is not the end of its frame");
  fuzz_rdma_frame(frame.rest, features);
}

void fuzz_handshakes(Raw input) {
  static const Ends small = tcp_ends(false), large = tcp_ends(true);
  fuzz_tcp_acceptor(input);
  fuzz_tcp_dialler(input, small);
  fuzz_tcp_dialler(input, large);
  fuzz_rdma_acceptor(input);
  fuzz_rdma_dialler(input);
  for (const rdma::Features features : {0, 3, 7}) fuzz_rdma_frame(input, features);
}

void add_tcp_seeds(std::vector<Bytes>& seeds) {
  for (const std::uint32_t version : {2, 3, 4}) {
    const Ends ends = tcp_ends(version == 4);
    const tcp::Hello hello{version, {ends.peer}, {ends.self}, 5, 0, tcp::ConnectionType::bulk_out};
    seeds.push_back(tcp::ActiveHandshake{hello, {ends.self}}.opening());
    seeds.push_back(encoded(hello));
  }
}

void add_rdma_seeds(std::vector<Bytes>& seeds) {
  using enum rdma::FrameType;
  const rdma::Envelope inwards = rdma_ends.reversed();
  seeds.push_back(encode_hello(rdma::Hello{connection_request, inwards, {8, 256}, 4096, true}));
  seeds.push_back(encode_hello(rdma::Hello{connection_accept, inwards, {8, 256}, 4096, false, 3}));
  seeds.push_back(encode_hello(rdma::Hello{connection_request, inwards, {8, 256}, 4094, true}));
  seeds.push_back(
      encode_hello(rdma::Hello{.type = connection_accept,
                               .envelope = inwards,
                               .limits = {8, 256},
                               .answer = rdma::feature_dc,
                               .dc_address = rdma::DcAddress{1, 2, rdma::first_dc_name}}));
  for (const auto reason : {rdma::RejectReason::wants_dc, rdma::RejectReason::queue_depth,
                            rdma::RejectReason::fragments}) {
    seeds.push_back(rdma::encode_reject({reason, rdma::protocol_version, 22, {8, 30}}));
  }

  const rdma::RemoteFragment fragment{0x1000, 100};
  const rdma::Descriptor sink{7, {&fragment, 1}, true};
  for (const rdma::Features features : {0, 3}) {
    rdma::Codec codec{inwards};
    codec.enable(features);
    std::array<std::byte, rdma::max_frame_bytes> out{};
    const auto add = [&](std::size_t size) { seeds.emplace_back(out.begin(), out.begin() + size); };
    const wire::Header put{codec.peer(), codec.self(), wire::MessageType::put, 8};
    add(codec.immediate(out, 1, put) + put.payload_bytes);
    if (features != 0) {
      Bytes batch = seeds.back();
      batch.insert(batch.end(), seeds.back().begin(), seeds.back().end());
      batch[0] |= rdma::compact::followed;
      batch[1] = static_cast<std::byte>(put.payload_bytes);
      seeds.push_back(std::move(batch));
    }
    add(codec.put_request(out, 1, put, 5));
    add(codec.get_request(out, 1, {codec.peer(), codec.self(), wire::MessageType::get}, 5, sink));
    add(codec.put_ack(out, 1, 5, 6, sink));
    add(codec.completion(out, 1, get_done, 5, 100));
    add(codec.confirmation(out, 1, 3));
  }
}

}  // namespace

Target handshakes_target() {
  return {fuzz_handshakes, [] {
            std::vector<Bytes> seeds;
            add_tcp_seeds(seeds);
            add_rdma_seeds(seeds);
            return seeds;
          }};
}

}  // namespace ulnet::fuzz
