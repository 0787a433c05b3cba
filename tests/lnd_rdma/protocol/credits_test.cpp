#include "lnd_rdma/wire/credits.hpp"

#include <catch2/catch.hpp>

#include <deque>
#include <random>

namespace ulnet::rdma::test {
namespace {

// One end of a connection, reduced to what costs and returns credits.
struct CreditSide {
  struct Message {
    FrameType type;
    std::uint8_t credits;
  };

  CreditSide(unsigned depth, unsigned high_water) : credits(depth, high_water) {}

  bool send(CreditSide& peer) {
    const auto post = [&](FrameType type) {
      peer.inbox.push_back({type, credits.send(type)});
      return true;
    };
    const auto post_first = [&](std::deque<FrameType>& queue) {
      const FrameType type = queue.front();
      queue.pop_front();
      if (type == FrameType::put_nak) credits.release();
      return post(type);
    };
    if (!answers.empty()) return post_first(answers);
    if (!requests.empty() && credits.can_send_request()) return post_first(requests);
    if (!immediates.empty() && credits.can_send_immediate()) return post_first(immediates);
    return credits.must_return() && credits.can_send_noop() && post(FrameType::noop);
  }

  bool receive(CreditSide& peer, std::mt19937& random) {
    if (inbox.empty()) return false;
    const Message message = inbox.front();
    inbox.pop_front();
    if (credits.receive(message.type, message.credits) != nullptr) ++faults;
    switch (message.type) {
      case FrameType::noop:
        peer.credits.noop_completed();
        return true;
      case FrameType::put_request:
        answers.push_back(random() % 4 == 0 ? FrameType::put_nak : FrameType::put_ack);
        return true;
      case FrameType::put_ack:
        answers.push_back(FrameType::put_done);
        return true;
      case FrameType::get_request:
        answers.push_back(FrameType::get_done);
        credits.release();
        return true;
      case FrameType::immediate:
      case FrameType::put_done:
        credits.release();
        break;
      default:
        break;
    }
    ++finished;
    return true;
  }

  Credits credits;
  std::deque<FrameType> immediates, requests, answers;
  std::deque<Message> inbox;
  unsigned finished = 0, faults = 0;
};

}  // namespace

TEST_CASE("random traffic never overruns the receive buffers and never deadlocks") {
  const unsigned depth = GENERATE(2, 3, 8, 255);
  const unsigned high_water = GENERATE(0, 255);
  const unsigned seed = GENERATE(range(0, 6));
  CAPTURE(depth, high_water, seed);
  std::mt19937 random{seed};
  CreditSide sides[] = {{depth, high_water}, {depth, high_water}};

  // With an odd seed one side only answers, so its credits need NOOPs.
  constexpr unsigned messages = 1500;
  for (unsigned i = 0; i < messages; ++i) {
    CreditSide& side = sides[seed % 2 != 0 ? 0 : random() % 2];
    const unsigned kind = random() % 4;
    if (kind < 2) side.immediates.push_back(FrameType::immediate);
    if (kind >= 2)
      side.requests.push_back(kind == 2 ? FrameType::put_request : FrameType::get_request);
  }

  std::size_t deepest = 0;
  for (unsigned idle = 0; idle < 200;) {
    const unsigned which = random() % 2;
    CreditSide &side = sides[which], &peer = sides[1 - which];
    const bool moved = random() % 3 != 0 ? side.send(peer) : side.receive(peer, random);
    idle = moved ? 0 : idle + 1;
    deepest = std::max(deepest, peer.inbox.size());
  }
  CHECK(sides[0].finished + sides[1].finished == messages);
  CHECK(sides[0].faults + sides[1].faults == 0);
  CHECK(deepest >= depth);
  CHECK(deepest <= Credits::receive_buffers(depth));
}

TEST_CASE("the high-water mark stays between half of the depth and one less than it") {
  const auto [asked, used] = GENERATE(table<unsigned, unsigned>({{0, 4}, {6, 6}, {8, 7}}));
  Credits credits{8, asked};
  unsigned owed = 0;
  for (; !credits.must_return(); ++owed) {
    REQUIRE(credits.receive(FrameType::immediate, 0) == nullptr);
    credits.release();
  }
  CHECK(owed == used);
  CHECK(credits.send(FrameType::noop) == used);
  CHECK(credits.send(FrameType::noop) == 0);
  CHECK_FALSE(credits.can_send_noop());
}

TEST_CASE("returning all the credits of a queue takes no more NOOPs than have buffers") {
  for (unsigned depth = 2; depth <= 255; ++depth) {
    Credits credits{depth, 0};
    unsigned noops = 0;
    for (unsigned i = 0; i < depth; ++i) {
      static_cast<void>(credits.receive(FrameType::immediate, 0));
      credits.release();
      if (credits.must_return() && credits.send(FrameType::noop) != 0) ++noops;
    }
    CAPTURE(depth);
    REQUIRE(noops <= Credits::max_noops);
  }
}

TEST_CASE("a request that waits for a reserved credit does not block an IMMEDIATE") {
  Credits credits{2, 0};
  credits.send(FrameType::get_request);
  credits.send(FrameType::get_request);
  REQUIRE(credits.receive(FrameType::noop, 2) == nullptr);
  CHECK_FALSE(credits.can_send_request());
  CHECK(credits.can_send_immediate());
  REQUIRE(credits.receive(FrameType::get_done, 0) == nullptr);
  CHECK(credits.can_send_request());
}

TEST_CASE("a peer that breaks the credit rules is caught") {
  Credits credits{2, 0};
  SECTION("returning a credit that it never had") {
    CHECK(credits.receive(FrameType::noop, 1) != nullptr);
  }
  SECTION("answering nothing") { CHECK(credits.receive(FrameType::put_ack, 0) != nullptr); }
  SECTION("sending without a credit") {
    for (int i = 0; i < 2; ++i) REQUIRE(credits.receive(FrameType::immediate, 0) == nullptr);
    CHECK(credits.receive(FrameType::immediate, 0) != nullptr);
  }
  SECTION("asking without room for the answer") {
    for (int i = 0; i < 2; ++i) {
      REQUIRE(credits.receive(FrameType::get_request, 0) == nullptr);
      credits.release();
    }
    credits.send(FrameType::noop);
    CHECK(credits.receive(FrameType::get_request, 0) != nullptr);
  }
}

}  // namespace ulnet::rdma::test
