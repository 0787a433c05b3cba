// A scripted peer says what the driver never would.
#include <netinet/in.h>
#include <rdma/fi_errno.h>

#include <random>

#include <ulnet/lnd/driver.hpp>

#include "lnd_ofi/control/line.hpp"
#include "lnd_ofi/data/frame.hpp"
#include "lnd_ofi/fabric/handles.hpp"
#include "tests/lnd_ofi/nodes.hpp"

namespace ulnet::test {
namespace {

using namespace ofi;

template <class Field>
Bytes operator+(Bytes bytes, const Field& field) {
  const auto* first = reinterpret_cast<const std::byte*>(&field);
  bytes.insert(bytes.end(), first, first + sizeof field);
  return bytes;
}

class ScriptedPeer {
 public:
  explicit ScriptedPeer(OfiNode& node) : node_(node) {}

  Notice hello() {
    return {.source = settings_.nid,
            .destination = node_.id.nid,
            .incarnation = ++incarnation_,
            .generation = 1,
            .protocol = provider_.protocol,
            .address = handles_->address};
  }

  // Returns the node's answer.
  Notice greet(const Notice& hello) {
    line_ = must(Line::dial(settings_, node_.id.nid));
    pollfd dialled{line_.fd(), POLLOUT, 0};
    REQUIRE(::poll(&dialled, 1, 60'000) == 1);
    must(line_.write(hello));
    std::optional<Notice> answer;
    turn_until([&] { return answer = must(line_.read()); });
    return *answer;
  }

  void connect() {
    const Notice answer = greet(hello());
    REQUIRE(answer.type == NoticeType::hello);
    token = answer.token;
    fi_av_insert(handles_->addresses.get(), answer.address.data(), 1, &address_, 0, nullptr);
    must(line_.write({.type = NoticeType::ready, .generation = answer.generation}));
  }

  Bytes frame(std::uint32_t number, std::uint32_t taken = 0, std::uint32_t released = 0) const {
    return Bytes{} + FrameHeader{token.secret, token.slot, number, taken, released, 0};
  }

  Bytes with_put(Bytes frame, RecordType type, std::uint32_t size, std::uint64_t mark = 0) const {
    std::array<std::byte, wire::header4_bytes> header{};
    wire::encode_header4({.destination = node_.id,
                          .source = {settings_.nid},
                          .type = wire::MessageType::put,
                          .payload_bytes = size,
                          .header_data = mark,
                          .portal = test_portal},
                         header);
    return std::move(frame) + type + header;
  }

  // Returns once the node has seen the frame.
  void send(const Bytes& frame) {
    const auto seen = [&] {
      return node_.counter("frames_received") + node_.counter("frames_stray");
    };
    const auto before = seen();
    turn_until([&] {
      return fi_send(handles_->endpoint.get(), frame.data(), frame.size(), nullptr, address_,
                     &context_) != -FI_EAGAIN;
    });
    turn_until([&] { return seen() != before; });
  }

  template <class Done>
  void turn_until(Done done) {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds{60};
    while (!done()) {
      if (std::chrono::steady_clock::now() > limit) FAIL("the node made no progress for a minute");
      fi_cq_msg_entry entry;
      if (fi_cq_err_entry failed[2]{};
          fi_cq_read(handles_->completions.get(), &entry, 1) == -FI_EAVAIL) {
        fi_cq_readerr(handles_->completions.get(), failed, 0);
      }
      node_.worker.progress(std::chrono::microseconds{200});
    }
  }

  Token token;

 private:
  // It always uses tcp, since it registers no memory.
  static Settings own_settings() {
    auto given = ofi_tunables();
    given["provider"] = "tcp";
    return must(
        Settings::from(ofi_nid(9), must(lnd::Tunables::resolve(declared_tunables(), given))));
  }

  OfiNode& node_;
  Settings settings_ = own_settings();
  Provider provider_ = must(Provider::choose(settings_));
  fi_context2 context_{};
  std::shared_ptr<Handles> handles_ = must(Handles::open(provider_));
  Line line_;
  fi_addr_t address_ = 0;
  std::uint64_t incarnation_ = 0;
};

struct Stage {
  Stage() {
    must(node.worker.attach({.portal = test_portal}, {.fragments = inbox.fragments(),
                                                      .accept_put = true,
                                                      .remote_offset = true,
                                                      .truncate = true,
                                                      .handler = &arrivals}));
  }

  Bytes room = Bytes(Scattered::room_for(30'000, 2));
  Scattered inbox{room, 30'000, 2};
  Events arrivals;
  OfiNode node{1, {{"provider", "tcp"}}};
  ScriptedPeer peer{node};
};

TEST_CASE("a caller is believed neither about its NID nor about its fabric address") {
  Stage stage;
  ScriptedPeer& peer = stage.peer;
  const auto refusal_of = [&](auto spoil) {
    Notice hello = peer.hello();
    spoil(hello);
    return peer.greet(hello).refusal;
  };
  CHECK(refusal_of([](Notice& it) { it.source = ofi_nid(8); }) == Refusal::wrong_address);
  CHECK(refusal_of([](Notice& it) { it.destination = ofi_nid(8); }) == Refusal::wrong_nid);
  CHECK(refusal_of([](Notice& it) { it.protocol = "cxi"; }) == Refusal::other_protocol);
  CHECK(refusal_of([](Notice& it) { it.address.resize(3); }) == Refusal::no_fabric);
  CHECK(refusal_of([](Notice& it) { it.address[0] = AF_UNIX; }) == Refusal::no_fabric);
  CHECK(refusal_of([](Notice&) {}) == Refusal::none);
}

TEST_CASE("frames are taken in their order and once, and only with the connection's secret") {
  Stage stage;
  ScriptedPeer& peer = stage.peer;
  peer.connect();
  const auto put = [&](std::uint32_t number) {
    peer.send(peer.with_put(peer.frame(number), RecordType::message, 0, number));
  };
  ++peer.token.secret;
  put(0);
  --peer.token.secret;
  peer.send(Bytes(3));
  CHECK(stage.node.counter("frames_stray") == 2);
  for (const std::uint32_t number : {2, 1, 2, 0, 1, 3}) put(number);
  REQUIRE(stage.arrivals.size() == 4);
  CHECK(std::ranges::is_sorted(stage.arrivals.all, {}, &Event::header_data));
  CHECK(stage.node.counter("frames_early") == 3);
  CHECK(stage.node.counter("connections_closed") == 0);
}

TEST_CASE("a frame that breaks the protocol ends its connection, and delivers nothing") {
  Stage stage;
  ScriptedPeer& peer = stage.peer;
  const auto offer = [&](std::uint32_t size, std::uint8_t pieces) {
    return peer.with_put(peer.frame(0), RecordType::offer, size) + OfferBody{0, 1, pieces} +
           OfferPiece{0, 0, 20'000};
  };
  const std::vector<std::function<Bytes()>> frames{
      [&] { return peer.frame(frame_window); },
      [&] { return peer.frame(0, 1); },
      [&] { return peer.frame(0, 0, 1); },
      [&] { return peer.frame(0) + RecordType{63}; },
      [&] {
        return peer.frame(0) + RecordType::done + OfferVerdict{7, 0};
      },
      [&] { return peer.frame(0) + RecordType::revocation; },
      [&] { return peer.with_put(peer.frame(0), RecordType::message, 9) + le64{0}; },
      [&] {
        return peer.frame(0) + RecordType::chunk + ChunkHead{0, 9} + le64{0};
      },
      [&] { return offer(20'001, 1); },
      [&] { return offer(20'000, 2); },
      [&] { return offer(20'000, 255); },
  };
  for (std::size_t i = 0; i < frames.size(); ++i) {
    CAPTURE(i);
    peer.connect();
    peer.send(frames[i]());
    CHECK(stage.node.counter("protocol_errors") == i + 1);
  }
  CHECK(stage.arrivals.size() == 0);
}

TEST_CASE("a peer that ignores its credits cannot make a node hold more") {
  OfiNode lazy{2, {{"provider", "tcp"}}};
  must(lazy.node->set_lazy(test_portal, true));
  ScriptedPeer sender{lazy};
  sender.connect();
  constexpr std::uint32_t size = 16'000;
  std::uint32_t number = 0;
  for (; lazy.counter("protocol_errors") == 0 && number < 1000; ++number) {
    Bytes frame = sender.with_put(sender.frame(number), RecordType::message, size);
    frame.resize(frame.size() + size);
    sender.send(frame);
  }
  CHECK(number == credit_window / message_credits(size) + 1);
}

TEST_CASE("spoiled frames never reach beside a buffer") {
  Stage stage;
  ScriptedPeer& peer = stage.peer;
  std::mt19937 random{Catch::rngSeed()};
  CAPTURE(Catch::rngSeed());
  for (int round = 0; round < 100; ++round) {
    peer.connect();
    Bytes frame = peer.with_put(peer.frame(0), RecordType::message, 8) + le64{1};
    frame = peer.with_put(frame, RecordType::offer, 40'000) + OfferBody{0, 0, 1} +
            OfferPiece{0, 0, 40'000};
    frame = frame + RecordType::renewal + OfferBody{0, 2, 1} + OfferPiece{1, 1, 40'000};
    frame = frame + RecordType::revocation + OfferVerdict{0, 1};
    for (int i = 0; i < 2; ++i) {
      frame[offsetof(FrameHeader, number) + random() % (frame.size() - 12)] = std::byte(random());
    }
    peer.send(frame);
  }
  CHECK(stage.node.counter("protocol_errors") > 0);
  CHECK(stage.arrivals.count(Errc::ok) > 0);
  CHECK(stage.inbox.guards_are_whole());
}

}  // namespace
}  // namespace ulnet::test
