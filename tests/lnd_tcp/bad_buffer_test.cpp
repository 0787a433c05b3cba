// One message's memory cannot be touched, among others on the same connection.
#include <sys/mman.h>

#include "tests/lnd_tcp/authority.hpp"
#include "tests/lnd_tcp/sockets.hpp"

namespace ulnet::tcp::test {
namespace {

// A mapped file that has been cut short, so that only its first bytes can be touched.
class CutFile {
 public:
  CutFile(std::size_t size_bytes, std::size_t good_bytes) {
    REQUIRE(::ftruncate(fd_.get(), static_cast<off_t>(good_bytes)) == 0);
    all = {::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd_.get(), 0),
           size_bytes};
    REQUIRE(all.data != MAP_FAILED);
  }
  CutFile(const CutFile&) = delete;
  ~CutFile() { ::munmap(all.data, all.size); }

  Fragment all{};

 private:
  UniqueFd fd_{::memfd_create("cut", MFD_CLOEXEC)};
};

// Version 2 stands for a peer without signals, such as a kernel.
TunableValues values_for(const std::string& kind, const std::string& engine) {
  TunableValues values{{"engine", engine}, {"tx_buffer_size", "100000"}};
  if (kind == "version 2") values.merge(TunableValues{{"protocol", "2"}, {"enable_csum", "1"}});
  if (kind != "tls") return values;
  static const Authority authority;
  static const TunableValues files = authority.issue("node", "URI:lnet:127.0.0.0/8@tcp");
  values.insert(files.begin(), files.end());
  return values;
}

TEST_CASE("a bad buffer fails its own message, says why, and harms no other") {
  static const auto engines = usable_engines();
  const std::string engine = GENERATE(from_range(engines));
  const std::string kind = GENERATE("plain", "tls", "version 2");
  const auto [size, good] =
      GENERATE(table<std::size_t, std::size_t>({{20000, 0},
                                                {max_message_bytes, 0},
                                                {max_message_bytes, 640 << 10},
                                                {(64 << 10) + 100, 64 << 10}}));
  const bool is_put = GENERATE(true, false), at_client = GENERATE(true, false);
  CAPTURE(engine, kind, size, good, is_put, at_client);
  const CutFile file{size, good};
  TestNode server{loopback_nid(1), values_for(kind, engine)},
      client{loopback_nid(2), values_for(kind, engine)};
  server.serve();
  constexpr std::uint32_t bad_portal = test_portal + 1;
  Bytes spare(size);
  const Fragment sound{spare.data(), size};
  std::optional<Errc> client_status, server_status;
  OnEvent at_target{
      [&](const Event& event) { server_status = server_status.value_or(event.status); }};
  OnEvent at_initiator{
      [&](const Event& event) { client_status = client_status.value_or(event.status); }};
  REQUIRE(server.node->worker().attach({.portal = bad_portal},
                                       {.fragments = {at_client ? &sound : &file.all, 1},
                                        .accept_put = true,
                                        .accept_get = true,
                                        .remote_offset = true,
                                        .handler = &at_target}));
  REQUIRE(round_trip(client, {server.own}, {&client, &server}) == Errc::ok);
  run_until({&client, &server}, [&] { return client.counter("connections") == 3; });

  // The innocent messages go both ways, before and after the bad one.
  std::ranges::copy(pattern(max_message_bytes), client.memory.begin());
  server.memory = client.memory;
  Worker& worker = client.node->worker();
  const Fragment innocent_sink{client.memory.data(), 30000};
  const auto send_innocents = [&] {
    client.put({server.own}, 30000);
    REQUIRE(worker.get({.target = {server.own},
                        .portal = test_portal,
                        .fragments = {&innocent_sink, 1},
                        .handler = &client}));
  };
  send_innocents();
  const std::span own{at_client ? &file.all : &sound, 1};
  REQUIRE((is_put ? worker.put({.target = {server.own},
                                .portal = bad_portal,
                                .fragments = own,
                                .ack = true,
                                .handler = &at_initiator})
                  : worker.get({.target = {server.own},
                                .portal = bad_portal,
                                .fragments = own,
                                .handler = &at_initiator})));
  send_innocents();
  const auto& owner = at_client ? client_status : server_status;
  const auto& other = at_client ? server_status : client_status;
  run_until({&client, &server}, [&] { return owner.has_value(); });
  send_innocents();
  run_until({&client, &server}, [&] {
    return client.events_of(EventType::ack).size() == 4 &&
           client.events_of(EventType::reply).size() == 3;
  });

  CHECK(owner == Errc::bad_address);
  const bool bad_source = is_put == at_client;
  if (bad_source && !is_put && kind != "version 2") {
    run_until({&client, &server}, [&] { return other.has_value(); });
  }
  if (bad_source) CHECK(other.value_or(Errc::truncated) == Errc::truncated);
  for (const Event& event : client.events) CHECK(event.status == Errc::ok);
  CHECK((server.memory == pattern(max_message_bytes) && client.memory == server.memory));
  CHECK(client.counter("links_lost") + server.counter("links_lost") == 0);
  client.node.reset();
  server.node.reset();
}

}  // namespace
}  // namespace ulnet::tcp::test
