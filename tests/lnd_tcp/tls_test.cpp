// Nodes with certificates meet each other, plain nodes, and a bare OpenSSL peer.
#include <csignal>
#include <fstream>
#include <future>

#include "lnd_tcp/tls/credentials.hpp"
#include "lnd_tcp/tls/engine.hpp"
#include "lnd_tcp/tls/openssl.hpp"
#include "lnd_tcp/tls/session.hpp"
#include "tests/lnd_tcp/authority.hpp"
#include "tests/lnd_tcp/scripted_peer.hpp"
#include "tests/lnd_tcp/sockets.hpp"

namespace ulnet::tcp::test {
namespace {

TunableValues operator|(TunableValues values, TunableValues overrides) {
  overrides.merge(values);
  return overrides;
}

// Makes a certificate valid for one day, from so long after now. `openssl req` cannot.
void shift_validity(const Authority& authority, const std::string& name,
                    std::chrono::seconds start) {
  const auto open = [&](const std::string& file, const char* mode) {
    return OpenSsl<BIO, BIO_free>{BIO_new_file(authority.path(file).c_str(), mode)};
  };
  const OpenSsl<X509, X509_free> certificate{
      PEM_read_bio_X509(open(name + ".pem", "r").get(), nullptr, nullptr, nullptr)};
  const OpenSsl<EVP_PKEY, EVP_PKEY_free> key{
      PEM_read_bio_PrivateKey(open("ca.key", "r").get(), nullptr, nullptr, nullptr)};
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), start.count());
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), (start + 24h).count());
  REQUIRE(X509_sign(certificate.get(), key.get(), EVP_sha256()) > 0);
  REQUIRE(PEM_write_bio_X509(open(name + ".pem", "w").get(), certificate.get()) == 1);
}

// Shows whatever certificate it is given, and checks none.
struct BarePeer {
  BarePeer(RawSocket socket, const TunableValues& files) : raw(std::move(socket)) {
    std::signal(SIGPIPE, SIG_IGN);
    SSL_set_fd(ssl.get(), raw.fd());
    if (files.empty()) return;
    SSL_use_certificate_chain_file(ssl.get(), files.at("tls_certificate").c_str());
    REQUIRE(SSL_use_PrivateKey_file(ssl.get(), files.at("tls_key").c_str(), SSL_FILETYPE_PEM) == 1);
  }
  static BarePeer call(const Nid& from, const Nid& to, const TunableValues& files,
                       const Bytes& after_hello = {}, int version = TLS1_3_VERSION) {
    BarePeer peer{RawSocket::connect(from, to), files};
    peer.raw.write(encoded(AcceptorRequest{1, to}));
    SSL_set_max_proto_version(peer.ssl.get(), version);
    if (SSL_connect(peer.ssl.get()) == 1) {
      peer.write(encoded(Hello{3, {from}, {to, 0}, 1, 0, ConnectionType::control}) + after_hello);
    }
    return peer;
  }
  void write(const Bytes& bytes) const {
    SSL_write(ssl.get(), bytes.data(), static_cast<int>(bytes.size()));
  }
  // Fewer only if the other side closes.
  Bytes read(int size) const {
    Bytes bytes(size);
    int got = 0;
    for (int more = 0; got < size && (more = SSL_read(ssl.get(), &bytes[got], size - got)) > 0;) {
      got += more;
    }
    bytes.resize(got);
    return bytes;
  }

  RawSocket raw;
  OpenSsl<SSL_CTX, SSL_CTX_free> context{SSL_CTX_new(TLS_method())};
  OpenSsl<SSL, SSL_free> ssl{SSL_new(context.get())};
};

struct Secured {
  // Under emulation a handshake can outlast the default limit.
  explicit Secured(const TunableValues& values = {})
      : server{loopback_nid(1), files | values | TunableValues{{"accept_timeout", "60"}}, true} {
    server.serve();
  }
  Error ping_from(const Nid& nid, const TunableValues& values) {
    client.emplace(nid, values, true);
    return client->node->ping({server.own}, {.timeout = patience}).error();
  }
  static void await_log(TestNode& node, std::string_view text) {
    INFO("waiting for: " << text);
    run_until({}, [&] { return node.logged(text); });
  }
  void await_puts(std::size_t count) {
    run_until({}, [&] { return server.events_of(EventType::put).size() >= count; });
  }
  Bytes put_from(const Nid& source, std::size_t size = 8) const {
    return frame_of(put_header(source, server.own, size), pattern(size));
  }

  Authority authority;
  TunableValues files = authority.issue("server", loopback_nid(1));
  TestNode server;
  Nid caller = loopback_nid(2);
  std::optional<TestNode> client;
};

TEST_CASE("TLS carries large messages through small socket buffers") {
  const TunableValues values{{"engine", GENERATE(from_range(usable_engines()))},
                             {"tls_kernel", GENERATE("0", "1")},
                             {"tx_buffer_size", "30000"}};
  Secured net{values};
  TestNode client{net.caller, net.authority.issue("client", net.caller) | values};
  std::ranges::copy(pattern(max_message_bytes), client.memory.begin());
  for (const std::size_t size : {std::size_t{0}, std::size_t{16384}, client.memory.size()}) {
    const Errc status = round_trip(client, {net.server.own}, {&client}, size);
    const std::scoped_lock logs{client.mutex, net.server.mutex};
    INFO(size << " bytes; " << client.log_text << net.server.log_text);
    CHECK(status == Errc::ok);
  }
  CHECK((net.server.memory == client.memory));

  std::string protocols;
  std::getline(std::ifstream{"/proc/sys/net/ipv4/tcp_available_ulp"}, protocols);
  const bool kernel = values.at("tls_kernel") == "1" && protocols.find("tls") != protocols.npos;
  const auto counters = client.interface().counters;
  CHECK(counters.at("tls_sessions") > 0);
  CHECK((counters.at("tls_kernel_sessions") > 0) == kernel);
}

// A session of the node with itself, past its handshake.
std::shared_ptr<TlsSession> secure_pair(const std::array<UniqueFd, 2>& ends, ScriptedPeer& node) {
  const auto context =
      (*TlsCredentials::load(node.local.settings.tls, node.local.nid, node))->current();
  auto caller = *TlsSession::start(context, ends[0].get(), TlsSession::Side::caller, true);
  const auto listener =
      *TlsSession::start(context, ends[1].get(), TlsSession::Side::listener, true);
  run_until({}, [&] {
    REQUIRE(listener->shake_hands().code() == Errc::ok);
    const auto need = caller->shake_hands();
    REQUIRE(need.code() == Errc::ok);
    return *need == TlsSession::Need::nothing;
  });
  return caller;
}

TEST_CASE("a TLS write that fails says whether some of its records have left") {
  Authority authority;
  ScriptedPeer node{"10.0.0.9",
                    authority.issue("node", nid("10.0.0.5")) | TunableValues{{"tls_kernel", "0"}}};
  int fds[2];
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
  const std::array ends{UniqueFd{fds[0]}, UniqueFd{fds[1]}};
  std::deque<MemoryStream> streams(1);
  const auto engine = make_tls_engine(std::make_unique<MemoryEngine>(streams), node.local);
  engine->secure(0, secure_pair(ends, node));

  Bytes plain = pattern(max_message_bytes);
  iovec entry{plain.data(), plain.size()};
  Engine::Transfer transfer{0, {&entry, 1}, 0};
  streams[0].writes_before_error = GENERATE(0, 1);
  engine->write({&transfer, 1});
  CHECK(transfer.result == -ECONNRESET);
  CHECK(transfer.may_have_moved_bytes() == !streams[0].output.empty());
}

TEST_CASE("a key that the kernel holds is worn at half its limit, and is not used beyond it") {
  Authority authority;
  ScriptedPeer node{"10.0.0.9", authority.issue("node", nid("10.0.0.5"))};
  RawSocket listener = RawSocket::listen(loopback_nid(1));
  const RawSocket near = RawSocket::connect(loopback_nid(2), loopback_nid(1));
  const RawSocket far = listener.accept();
  const std::array ends{UniqueFd{::dup(near.fd())}, UniqueFd{::dup(far.fd())}};
  const auto session = secure_pair(ends, node);
  // In user space the key changes, and there is no limit.
  const bool limited = session->kernel_sends();
  std::deque<MemoryStream> streams(1);
  const auto engine = make_tls_engine(std::make_unique<MemoryEngine>(streams), node.local, 4000);
  engine->secure(0, session);
  Bytes plain = pattern(1000);
  iovec entry{plain.data(), plain.size()};
  for (int writes = 0; writes < 5; ++writes) {
    CHECK(engine->health(0).worn == (limited && writes >= 2));
    Engine::Transfer transfer{0, {&entry, 1}, 0};
    engine->write({&transfer, 1});
    CHECK(transfer.result == (limited && writes == 4 ? -ECONNABORTED : 1000));
  }
}

TEST_CASE("a certificate names a NID, a range or an address, and needs no privilege or port") {
  Secured net;
  const std::string address = to_string(net.caller).substr(0, to_string(net.caller).find('@'));
  const std::string names =
      GENERATE_COPY("IP:" + address, "URI:lnet:127.0.0.0/8@tcp",
                    "DNS:a.test,URI:lnet:1@gni,URI:lnet:" + address + "@tcp0");
  const TunableValues accept{{"accept", GENERATE("all", "none")}};
  CHECK(net.ping_from(net.caller, net.authority.issue("client", names) | accept).code == Errc::ok);
  // An anonymous client's one connection cannot be replaced, so the kernel must not hold its keys.
  if (accept.at("accept") == "none") {
    CHECK(net.server.counter("tls_kernel_sessions") + net.client->counter("tls_kernel_sessions") ==
          0);
  }
}

TEST_CASE("TLS and plain nodes do not talk, and both say why") {
  Secured net;
  SECTION("the plain one calls") {
    const Error error = net.ping_from(net.caller, {});
    CHECK(error.code == Errc::permission_denied);
    CHECK_THAT(error.message(), Contains("it requires TLS"));
    CHECK(net.client->logged("it requires TLS"));
  }
  SECTION("the plain one is called") {
    TestNode plain{net.caller, {}, true};
    CHECK(net.server.node->ping({plain.own}, {.timeout = patience}).code() ==
          Errc::permission_denied);
    net.await_log(plain, "it uses TLS, and this interface has no tls_certificate");
  }
  net.await_log(net.server, "it does not use TLS");
  CHECK(net.server.counter("connections") == 0);
}

TEST_CASE("a plain net and a TLS net share a port") {
  Secured net;
  REQUIRE(net.server.add(loopback_nid(1, 1), {}));
  TestNode plain{loopback_nid(3, 1), {}, true};
  CHECK(plain.node->ping({loopback_nid(1, 1)}, {.timeout = patience}));
  CHECK(net.ping_from(net.caller, net.authority.issue("client", net.caller)).code == Errc::ok);
}

TEST_CASE("traffic for a TLS NID never takes a plain net that both nodes are on") {
  Secured net;
  const Nid plain = loopback_nid(1, 1);
  REQUIRE(net.server.add(plain, {}));
  TestNode client{net.caller, net.authority.issue("client", net.caller), true};
  REQUIRE(client.add(loopback_nid(2, 1), {}));
  // It names no source, so every path is open to it.
  const auto put_to = [&](const Nid& target) {
    const std::size_t before = client.events_of(EventType::ack).size();
    REQUIRE(client.node->worker().put({.target = {target},
                                       .portal = test_portal,
                                       .fragments = {&client.all, 1},
                                       .ack = true,
                                       .timeout = patience,
                                       .handler = &client}));
    run_until({}, [&] { return client.events_of(EventType::ack).size() > before; });
    return client.events_of(EventType::ack).back().status;
  };
  const auto bytes_in_clear = [&] {
    return client.node->statistics().interfaces.at(2).counters.at("bytes_sent");
  };
  constexpr std::size_t count = 16;
  for (std::size_t i = 0; i < count; ++i) REQUIRE(put_to(net.server.own) == Errc::ok);
  for (const Event& event : net.server.events_of(EventType::put))
    CHECK(event.initiator.nid == net.caller);
  CHECK(bytes_in_clear() < max_message_bytes / 16);

  CHECK(put_to(plain) == Errc::ok);
  CHECK(to_string(net.server.events_of(EventType::put).back().initiator.nid) ==
        to_string(loopback_nid(2, 1)));
  const std::uint64_t sent_on_purpose = bytes_in_clear();
  CHECK(sent_on_purpose > max_message_bytes);

  REQUIRE(net.server.node->remove_interface(net.server.own));
  CHECK(put_to(net.server.own) != Errc::ok);
  CHECK(bytes_in_clear() - sent_on_purpose < max_message_bytes / 16);
  CHECK(net.server.events_of(EventType::put).size() == count + 1);

  // Neither end takes the two NIDs for one peer once its own TLS interface is gone.
  REQUIRE(client.node->remove_interface(net.caller));
  CHECK(put_to(plain) == Errc::ok);
  CHECK(net.server.events_of(EventType::put).back().initiator.nid == loopback_nid(2, 1));
  CHECK(put_to(net.server.own) != Errc::ok);
}

TEST_CASE("a bad certificate is refused with the reason, in a caller, a listener or a file") {
  Secured net;
  const Authority other{"other"};
  TunableValues files = net.authority.issue("peer", net.caller);
  std::string reason;
  SECTION("another CA") {
    files = other.issue("peer", net.caller);
    reason = "unable to get local issuer";
  }
  SECTION("expired") {
    shift_validity(net.authority, "peer", -48h);
    reason = "certificate has expired";
  }
  SECTION("not yet valid") {
    shift_validity(net.authority, "peer", 24h);
    reason = "certificate is not yet valid";
  }
  SECTION("revoked") {
    net.authority.run("revoke peer");
    std::filesystem::rename(net.authority.path("trust.pem"), net.authority.path("ca.pem"));
    reason = "certificate revoked";
  }
  SECTION("another NID") {
    net.authority.issue("peer", loopback_nid(2, 1));
    reason = fmt::format("is for {}, not for {}", loopback_nid(2, 1), net.caller);
  }
  SECTION("no NID") {
    net.authority.issue("peer", "DNS:a.test");
    reason = "names no NID";
  }

  files["tls_ca"] = net.files.at("tls_ca");
  CHECK_THAT(TestNode{}.add(net.caller, files).error().message(),
             Contains(files.at("tls_certificate")) && Contains(reason));

  CHECK_FALSE(decode_hello(BarePeer::call(net.caller, net.server.own, files).read(56)));
  net.await_log(net.server, reason);

  RawSocket listener = RawSocket::listen(net.caller);
  auto reply =
      std::async([&] { return net.server.node->ping({net.caller}, {.timeout = patience}); });
  while (reply.wait_for(1ms) != std::future_status::ready) {
    if (!listener.readable()) continue;
    BarePeer peer{listener.accept(), files};
    peer.raw.read(16);
    if (SSL_accept(peer.ssl.get()) == 1) CHECK_FALSE(decode_hello(peer.read(56)));
  }
  const Error error = reply.get().error();
  CHECK(error.code == Errc::permission_denied);
  CHECK_THAT(error.message(), Contains(reason));
  CHECK(net.server.counter("tls_sessions") == 0);
}

TEST_CASE("a caller needs a certificate, and TLS 1.3") {
  Secured net;
  CHECK(BarePeer::call(net.caller, net.server.own, {}).read(56).empty());
  net.await_log(net.server, "it showed no certificate");
  const auto files = net.authority.issue("peer", net.caller);
  CHECK(BarePeer::call(net.caller, net.server.own, files, {}, TLS1_2_VERSION).read(56).empty());
  net.await_log(net.server, "unsupported protocol");
}

TEST_CASE("a node that is refused learns why") {
  Secured net{{{"allow_nids", "o2ib"}}};
  const Authority other{"other"};
  std::ofstream{other.path("ca.pem"), std::ios::app}
      << std::ifstream{net.files.at("tls_ca")}.rdbuf();
  CHECK_THAT(net.ping_from(net.caller, other.issue("peer", net.caller)).message(),
             Contains("it refused our certificate") && Contains("unknown ca"));
  net.await_log(net.server, "no CA in tls_ca has signed it");
  CHECK_THAT(net.ping_from(net.caller, net.authority.issue("peer", net.caller)).message(),
             Contains("it refused us") && Contains("allow_nids"));
}

TEST_CASE("bad TLS files are refused by name") {
  const Authority authority;
  const Nid own = loopback_nid(1);
  const TunableValues good = authority.issue("node", own);
  const auto why = [&](const std::string& key, const std::string& value) {
    return TestNode{}.add(own, good | TunableValues{{key, value}}).error().message();
  };
  std::ofstream{authority.path("text")} << "hello\n";
  for (const auto& [key, path] : good) {
    for (const std::string& bad :
         {authority.path("absent"), authority.path("text"), authority.folder()}) {
      CHECK_THAT(why(key, bad), Contains(fmt::format("{} {}: ", key, bad)));
    }
    CHECK_THAT(why(key, "none"), Contains(key + " is not"));
    CHECK_THAT(why(key, ""), Contains(key + " takes the path"));
  }
  CHECK_THAT(why("tls_key", "-----BEGIN secret"), Contains("path") && !Contains("secret"));
  CHECK_THAT(why("tls_key", authority.path("ca.key")), Contains("is not the key of"));
  authority.run("openssl pkey -in node.key -aes128 -passout pass:word -out locked.key");
  CHECK_THAT(why("tls_key", authority.path("locked.key")), Contains("passphrase"));
  authority.run("install -m 604 node.key open.key");
  CHECK_THAT(why("tls_key", authority.path("open.key")), Contains("open.key: all users can read"));
  authority.run("chmod 640 node.key");
  authority.run("sed -i '1s/^/\\xef\\xbb\\xbf/; s/$/\\r/' node.pem node.key ca.pem");
  CHECK(TestNode{}.add(own, good));
}

TEST_CASE("new files are used without a restart, and bad ones are not") {
  Secured net;
  const Authority next{"next"};
  const auto replace = [&](std::string_view file) {
    std::filesystem::copy_file(next.path(file), net.authority.path("new"));
    std::filesystem::rename(net.authority.path("new"), net.authority.path(file));
  };
  TestNode old{loopback_nid(3), net.authority.issue("old", loopback_nid(3))};
  next.issue("server", net.server.own);
  shift_validity(next, "server", 0s);
  const std::string expiry = net.server.interface().properties.at("tls_expires");

  replace("server.pem");
  CHECK(round_trip(old, {net.server.own}, {&old}) == Errc::ok);
  CHECK(net.server.logged("keeps the TLS files that it had"));
  replace("server.key");
  replace("ca.pem");
  CHECK(net.server.interface().properties.at("tls_expires") < expiry);
  CHECK(net.ping_from(net.caller, next.issue("client", net.caller)).code == Errc::ok);
  net.await_log(net.server, fmt::format("{}: its certificate is refused: no CA", old.own));
}

TEST_CASE(
    "a peer loses its connections when its certificate is revoked or expires, and no other does") {
  Secured net;
  TestNode other{loopback_nid(3), net.authority.issue("other", loopback_nid(3)), true};
  REQUIRE(round_trip(other, {net.server.own}, {}) == Errc::ok);
  const auto files = net.authority.issue("peer", net.caller);
  const bool revoked = GENERATE(true, false);
  if (!revoked) shift_validity(net.authority, "peer", 3s - 24h);
  const auto peer = BarePeer::call(net.caller, net.server.own, files);
  REQUIRE(decode_hello(peer.read(56)));
  if (revoked) {
    // A fault in the node's own files does not put the revocation off.
    if (GENERATE(false, true)) {
      std::filesystem::permissions(net.files.at("tls_key"), std::filesystem::perms::others_read,
                                   std::filesystem::perm_options::add);
    }
    net.authority.run("revoke peer");
    std::filesystem::rename(net.authority.path("trust.pem"), net.authority.path("ca.pem"));
  }
  run_until({}, [&] { return net.server.counter("links_lost") != 0; });
  CHECK(peer.read(1).empty());
  CHECK(net.server.logged(revoked ? "certificate revoked" : "certificate has expired"));
  CHECK(round_trip(other, {net.server.own}, {}) == Errc::ok);
  CHECK(net.server.counter("links_lost") == 1);
}

TEST_CASE("a renewed certificate replaces the connections under load, and nothing is lost") {
  Secured net{{{"engine", GENERATE(from_range(usable_engines()))}}};
  TestNode client{net.caller, net.authority.issue("client", net.caller)};
  REQUIRE(round_trip(client, {net.server.own}, {&client}) == Errc::ok);
  run_until({&client}, [&] { return client.counter("connections") == 3; });
  const bool of_caller = GENERATE(true, false);
  net.authority.issue(of_caller ? "client" : "server", of_caller ? client.own : net.server.own);
  std::size_t sent = 1;
  run_until({&client}, [&] {
    while (sent - client.events_of(EventType::ack).size() < 8) {
      client.put({net.server.own}, ++sent % 2 == 0 ? 8 : max_message_bytes);
    }
    return client.counter("connections_renewed") == 3 && client.counter("connections") == 3;
  });
  run_until({&client}, [&] { return client.events_of(EventType::ack).size() == sent; });
  CHECK(std::ranges::count(client.events_of(EventType::ack), Errc::ok, &Event::status) ==
        static_cast<std::ptrdiff_t>(sent));
  CHECK(net.server.events_of(EventType::put).size() == sent);
  CHECK(client.counter("tls_sessions") == 6);
  CHECK(client.counter("links_lost") + net.server.counter("links_lost") == 0);
}

TEST_CASE("a client that does not listen has its connections replaced on every worker") {
  const Authority authority;
  TestNode server{true, 2}, client{true, 2};
  REQUIRE(server.add(loopback_nid(1), authority.issue("server", loopback_nid(1))));
  TunableValues values = authority.issue("client", loopback_nid(2));
  values.insert({{"accept", "none"}, {"conns_per_peer", "2"}});
  REQUIRE(client.add(loopback_nid(2), values));
  server.serve();
  REQUIRE(round_trip(client, {server.own}, {}) == Errc::ok);
  run_until({}, [&] { return client.counter("connections") == 5; });
  authority.issue("client", client.own);
  std::size_t sent = 1;
  run_until({}, [&] {
    while (sent - client.events_of(EventType::ack).size() < 4) {
      client.put({server.own}, ++sent % 2 == 0 ? 8 : 100000);
    }
    return client.counter("connections_renewed") == 5 && client.counter("connections") == 5;
  });
  run_until({}, [&] { return client.events_of(EventType::ack).size() == sent; });
  const auto puts = server.events_of(EventType::put);
  CHECK(std::ranges::count(client.events_of(EventType::ack), Errc::ok, &Event::status) ==
        std::ssize(puts));
  CHECK(std::ranges::count(puts, puts.at(0).source, &Event::source) ==
        static_cast<std::ptrdiff_t>(sent));
  CHECK(client.counter("links_lost") + server.counter("links_lost") == 0);
}

TEST_CASE("only a listed router may send under another NID, and only one of another net") {
  const bool router = GENERATE(false, true);
  const Nid source = GENERATE(loopback_nid(9), loopback_nid(9, 1));
  Secured net{{{"tls_routers", to_string(loopback_nid(router ? 2 : 3))}}};
  const auto files = net.authority.issue("peer", net.caller);
  const auto peer = BarePeer::call(net.caller, net.server.own, files,
                                   net.put_from(source) + net.put_from(net.caller));
  if (router && source.net() != net.caller.net()) {
    net.await_puts(2);
    CHECK(net.server.events_of(EventType::put)[0].source.nid == source);
    return;
  }
  net.await_log(net.server, "in the name of " + to_string(source));
  if (router) {
    net.await_puts(1);
    CHECK(net.server.events_of(EventType::put)[0].source.nid == net.caller);
    CHECK(net.server.counter("connections") == 1);
  } else {
    peer.read(1000);
    CHECK(net.server.events_of(EventType::put).empty());
  }
}

TEST_CASE("a connection follows a change of keys, and ends at a damaged or unfinished record") {
  Secured net{{{"engine", GENERATE(from_range(usable_engines()))}, {"tls_kernel", "0"}}};
  auto peer = BarePeer::call(net.caller, net.server.own, net.authority.issue("peer", net.caller));
  REQUIRE(decode_hello(peer.read(56)));
  REQUIRE(SSL_key_update(peer.ssl.get(), SSL_KEY_UPDATE_REQUESTED) == 1);
  peer.write(frame_of(put_header(net.caller, net.server.own, 0), {}, {.request_cookie = 2}));
  CHECK(peer.read(24) == encoded(FrameHeader{noop_frame, 0, 0, 2}));

  const Bytes record = from_hex("17 0303 0040") + pattern(64);
  if (GENERATE(true, false)) {
    peer.raw.write(record);
    net.await_log(net.server, "TLS failed on a connection");
  } else {
    peer.raw.write(Bytes(record.begin(), record.end() - 1));
    peer.raw.close();
  }
  run_until({}, [&] { return net.server.counter("connections") == 0; });
}

}  // namespace
}  // namespace ulnet::tcp::test
