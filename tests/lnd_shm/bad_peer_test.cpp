// A node against a peer that writes the shared memory by hand. The fuzzer `shm` goes further.
#include <fcntl.h>
#include <sys/mman.h>

#include "lnd_shm/system/peer_memory.hpp"
#include "lnd_shm/system/segment.hpp"
#include "lnd_shm/system/socket.hpp"
#include "tests/lnd_shm/nodes.hpp"

namespace ulnet::shm::test {
namespace {

struct HandPeer {
  explicit HandPeer(TestNode& node)
      : to(node), socket(must(connect_as(to_string(nid) + "/1", to_string(node.nid)))) {
    node.run_with(node,
                  [&] { return (segment = Segment::receive(socket.get())).code() != Errc::busy; });
    REQUIRE(segment);
  }

  template <class Ring, class Raw>
  void write_first_frame(Ring& ring, unsigned kind, const Raw& raw) {
    RingWriter writer{ring, segment->key()};
    store({writer.claim(stamp_bytes + sizeof raw), stamp_bytes + sizeof raw}, raw, stamp_bytes);
    writer.publish(kind, stamp_bytes + sizeof raw);
    REQUIRE(::write(socket.get(), "", 1) == 1);
  }

  // Announces a PUT, and waits until the node asks for its chunks.
  void announce(std::uint32_t piece_count, const void* witness) {
    RawAnnouncement raw{slot_count, reinterpret_cast<std::uintptr_t>(witness), piece_count, {}};
    wire::encode_header16({.destination = {to.nid},
                           .source = {nid},
                           .type = wire::MessageType::put,
                           .payload_bytes = 20000,
                           .portal = test_portal},
                          raw.header);
    write_first_frame(segment->outgoing().transfers, announcement, raw);
    to.run_with(to, [&] {
      return segment->outgoing().answers[0] == answer_word(slot_count, Answer::send_chunks);
    });
  }

  TestNode& to;
  Nid nid = shm_nid(9);
  UniqueFd socket;
  Result<Segment> segment = Errc::busy;
};

TEST_CASE("a peer that writes a false length loses its link, and others are served") {
  TestNode server{shm_nid(1)}, bystander{shm_nid(2)};
  HandPeer peer{server};
  peer.write_first_frame(peer.segment->outgoing().messages, direct_message,
                         RawDirect{lustre_pid, 1, max_small_bytes + 1, {}});
  server.run_with(server, [&] { return server.counter("protocol_errors") == 1; });
  CHECK(server.counter("connections") == 0);
  CHECK(server.arrivals.size() == 0);
  CHECK(bystander.put(server) == Errc::ok);
}

TEST_CASE("a peer that dies or stops in a transfer gives the buffer back") {
  const bool dies = GENERATE(true, false);
  TestNode server{shm_nid(1), {{"timeout", dies ? "50" : "1"}}};
  HandPeer peer{server};
  peer.announce(0, nullptr);
  if (dies) peer.socket.reset();
  server.run_with(server, [&] { return server.arrivals.size() == 1; });
  CHECK(server.arrivals[0].status == (dies ? Errc::connection_lost : Errc::timed_out));
  CHECK(server.counter("connections") == 0);
}

TEST_CASE("nothing is kept from a process that does not show the segment") {
  TestNode server{shm_nid(1)};
  HandPeer peer{server};
  const Bytes foreign(20000, std::byte{0x5e});
  peer.segment->outgoing().pieces[0][0] = {reinterpret_cast<std::uintptr_t>(foreign.data()),
                                           foreign.size()};
  peer.announce(1, foreign.data());
  CHECK(server.counter("one_copy_refusals") == 1);
  CHECK(std::ranges::count(server.memory, std::byte{0x5e}) == 0);
}

TEST_CASE("a second caller cannot take the NID of one that is connected") {
  TestNode server{shm_nid(1)}, client{shm_nid(2)};
  REQUIRE(client.put(server) == Errc::ok);
  const UniqueFd twin = must(connect_as(to_string(client.nid) + "/1", to_string(server.nid)));
  server.run_with(server, [&] { return server.counter("callers_refused") == 1; });
  CHECK_THAT(Segment::receive(twin.get()).error().message(), Catch::Contains("connected already"));
  CHECK(client.put(server) == Errc::ok);
  CHECK(client.counter("links_lost") == 0);
}

TEST_CASE("memory that its maker could shrink, or that is too small, is not mapped") {
  const auto [size, seals, expected] =
      GENERATE(table<std::size_t, int, Errc>({{sizeof(Layout), F_SEAL_SHRINK, Errc::ok},
                                              {sizeof(Layout), F_SEAL_GROW, Errc::protocol_error},
                                              {4096, F_SEAL_SHRINK, Errc::protocol_error}}));
  const UniqueFd file{::memfd_create("test", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  REQUIRE(::ftruncate(file.get(), static_cast<off_t>(size)) == 0);
  REQUIRE(::fcntl(file.get(), F_ADD_SEALS, seals) == 0);
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
  const UniqueFd maker{ends[0]}, taker{ends[1]};

  std::array<le32, 64> welcome{layout_version};
  iovec body{welcome.data(), sizeof welcome};
  struct {
    std::size_t length = CMSG_LEN(sizeof(int));
    int level = SOL_SOCKET, type = SCM_RIGHTS, fd;
  } rights{.fd = file.get()};
  const msghdr message{nullptr, 0, &body, 1, &rights, sizeof rights, 0};
  REQUIRE(::sendmsg(maker.get(), &message, 0) == sizeof welcome);
  CHECK(Segment::receive(taker.get()).code() == expected);
}

}  // namespace
}  // namespace ulnet::shm::test
