#include "lnd_tcp/tls/standing.hpp"

#include <algorithm>
#include <limits>

#include <ulnet/support/no_memory.hpp>

#include "lnd_tcp/tls/openssl.hpp"

namespace ulnet::tcp {
namespace {

// Each verifies a signature or two, and handshakes wait meanwhile.
constexpr unsigned max_checks_per_run = 256;

std::time_t earliest_expiry(const STACK_OF(X509) * chain) {
  std::time_t earliest = std::numeric_limits<std::time_t>::max();
  for (int i = 0; i < sk_X509_num(chain); ++i) {
    std::tm end{};
    ASN1_TIME_to_tm(X509_get0_notAfter(sk_X509_value(chain, i)), &end);
    earliest = std::min(earliest, ::timegm(&end));
  }
  return earliest;
}

// A revocation list that is missing or out of date keeps new connections out. It says nothing
// against a peer, so it must not end every open connection of a cluster at once.
int forgive_stale_lists(int passed, X509_STORE_CTX* check) {
  const int error = X509_STORE_CTX_get_error(check);
  return passed != 0 || error == X509_V_ERR_UNABLE_TO_GET_CRL ||
         error == X509_V_ERR_CRL_HAS_EXPIRED || error == X509_V_ERR_CRL_NOT_YET_VALID;
}

const X509* own_certificate(const TlsContext& context) {
  return SSL_CTX_get0_certificate(context.ssl.get());
}

}  // namespace

TlsStanding::TlsStanding(std::shared_ptr<const TlsContext> context, const SSL& ssl)
    : checked_with_(std::move(context)),
      chain_(X509_chain_up_ref(SSL_get0_verified_chain(&ssl))),
      expiry_(earliest_expiry(chain_)) {
  if (chain_ == nullptr) throw std::bad_alloc{};
}

TlsStanding::~TlsStanding() { sk_X509_pop_free(chain_, X509_free); }

std::string TlsStanding::check(const std::shared_ptr<const TlsContext>& context) {
  const OpenSsl<X509_STORE_CTX, X509_STORE_CTX_free> check{X509_STORE_CTX_new()};
  if (!check || X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context->ssl.get()),
                                    sk_X509_value(chain_, 0), chain_) != 1) {
    throw std::bad_alloc{};
  }
  X509_STORE_CTX_set_verify_cb(check.get(), forgive_stale_lists);
  const bool passed = X509_verify_cert(check.get()) == 1;
  const int verdict = X509_STORE_CTX_get_error(check.get());
  ERR_clear_error();
  if (!passed && verdict == X509_V_ERR_OUT_OF_MEM) throw std::bad_alloc{};
  std::string problem = passed ? "" : explain_verdict(verdict);
  if (passed) expiry_ = earliest_expiry(X509_STORE_CTX_get0_chain(check.get()));
  if (X509_cmp(own_certificate(*context), own_certificate(*checked_with_)) != 0) outdated_ = true;
  checked_with_ = context;
  distrusted_ = !passed;
  return problem;
}

Duration TlsReview::run(const std::shared_ptr<const TlsContext>& context, const Report& report) {
  std::erase_if(open_, [](const auto& each) { return each.first.expired(); });
  // A file that is caught half written may lack a CA, so new files count once they have stayed.
  if (std::exchange(latest_, context) != context) return interval;
  const std::time_t now = std::time(nullptr);
  unsigned checks = 0;
  for (const auto& each : open_) {
    const auto standing = each.first.lock();
    if (!standing || !standing->needs_check(context, now)) continue;
    if (++checks > max_checks_per_run) return {};
    const std::string problem = standing->check(context);
    if (!problem.empty() || standing->is_outdated())
      with_reserve([&] { report(each.second, problem); });
  }
  return interval;
}

}  // namespace ulnet::tcp
