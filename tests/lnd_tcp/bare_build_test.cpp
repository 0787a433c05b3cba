// A build that has neither OpenSSL, liburing nor ISA-L.
#include "lnet/rpc/checksum.hpp"
#include "tests/lnd_tcp/sockets.hpp"

namespace ulnet::tcp::test {
namespace {

TEST_CASE("without OpenSSL, an interface that asks for TLS is refused") {
  TestNode node;
  const auto added = node.add(
      loopback_nid(1), {{"tls_certificate", "a.pem"}, {"tls_key", "a.key"}, {"tls_ca", "ca.pem"}});
  REQUIRE(added.code() == Errc::not_supported);
  CHECK_THAT(added.error().message(), Contains("built without OpenSSL"));
  CHECK(node.node->nids().empty());
}

TEST_CASE("without liburing, only engine=uring is refused") {
  TestNode node;
  const auto added = node.add(loopback_nid(1), {{"engine", "uring"}});
  REQUIRE(added.code() == Errc::not_supported);
  CHECK_THAT(added.error().message(), Contains("needs liburing"));
  CHECK(node.add(loopback_nid(1), {}));
}

TEST_CASE("without ISA-L, the checksum is still CRC32C") {
  const auto digits = std::as_bytes(std::span{std::string_view{"123456789"}});
  CHECK(rpc::Checksum{}.add(digits.first(4)).add(digits.subspan(4)).value() == 0xe3069283);
}

}  // namespace
}  // namespace ulnet::tcp::test
