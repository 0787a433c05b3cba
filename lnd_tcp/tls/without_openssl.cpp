// Takes the place of this folder's other sources in a build without OpenSSL.
#include <cstdlib>

#include "lnd_tcp/tls/credentials.hpp"
#include "lnd_tcp/tls/engine.hpp"
#include "lnd_tcp/tls/session.hpp"

namespace ulnet::tcp {

Result<void> TlsCredentials::check(const TlsSettings&, const Nid& nid) {
  return fail(Errc::not_supported, "{} asks for TLS, but ulnet was built without OpenSSL 3", nid);
}

Result<std::unique_ptr<TlsCredentials>> TlsCredentials::load(const TlsSettings& settings,
                                                             const Nid& nid, lnd::InterfaceHost&) {
  return check(settings, nid).error();
}

// Only an interface that has credentials calls the rest, and load() gives none.
// clang-format off
std::shared_ptr<const TlsContext> TlsCredentials::current() { std::abort(); }
std::string TlsCredentials::expiry() { std::abort(); }
std::string TlsCredentials::problem() { std::abort(); }
// NOLINTBEGIN(performance-unnecessary-value-param)
Result<std::shared_ptr<TlsSession>> TlsSession::start(std::shared_ptr<const TlsContext>, int, Side, bool) { std::abort(); }
Result<TlsSession::Need> TlsSession::shake_hands() { std::abort(); }
Result<void> TlsSession::check_peer_is(const Nid&) const { std::abort(); }
Result<std::size_t> TlsSession::receive(std::span<std::byte>) { std::abort(); }
bool TlsSession::send(std::span<const std::byte>) { std::abort(); }
void TlsSession::refuse(std::string_view) { std::abort(); }
Duration TlsReview::run(const std::shared_ptr<const TlsContext>&, const Report&) { std::abort(); }
std::unique_ptr<Engine> make_tls_engine(std::unique_ptr<Engine>, const Local&, std::uint64_t) { std::abort(); }
lnd::Verdict::Kind screen_source(const Local&, const Nid&, const ProcessId&) { std::abort(); }
// NOLINTEND(performance-unnecessary-value-param)
// clang-format on

}  // namespace ulnet::tcp
