#include "lnd_tcp/tls/credentials.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>

#include <filesystem>

#include <ulnet/support/format.hpp>
#include <ulnet/support/unique_fd.hpp>

#include "lnd_tcp/tls/openssl.hpp"
#include "lnd_tcp/tls/session.hpp"

namespace ulnet::tcp {
namespace {

constexpr off_t max_pem_file_bytes = 16 << 20;
constexpr long max_peer_chain_bytes = 32 << 10;
// Files that did not pass may do so later: a certificate becomes valid, a descriptor is free.
constexpr Duration renewal_retry_time = std::chrono::seconds{10};
// The kernel has all three, and the first is the fastest wherever the CPU has AES.
constexpr const char* cipher_suites =
    "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256";

struct PemFile {
  std::string_view tunable;
  const std::string& path;

  Error problem(std::string_view what, Errc code = Errc::invalid_argument) const {
    return fail(code, "{} {}: {}", tunable, path, what);
  }

  // OpenSSL would wait for ever on a FIFO, and read a device without end.
  Result<void> check() const {
    const UniqueFd fd{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status {};
    if (!fd || ::fstat(fd.get(), &status) != 0) return fail_errno(errno, "{} {}", tunable, path);
    if (!S_ISREG(status.st_mode)) return problem("it is not a regular file");
    if (status.st_size > max_pem_file_bytes) return problem("it is larger than 16 MiB");
    return {};
  }
};

// A daemon has nobody to ask.
int refuse_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* asked) {
  if (asked != nullptr) *static_cast<bool*>(asked) = true;
  return -1;
}

Result<void> load_key(SSL_CTX* ssl, const PemFile& key, const PemFile& certificate) {
  bool encrypted = false;
  const OpenSsl<BIO, BIO_free> file{BIO_new_file(key.path.c_str(), "re")};
  const OpenSsl<EVP_PKEY, EVP_PKEY_free> secret{
      file ? PEM_read_bio_PrivateKey(file.get(), nullptr, refuse_passphrase, &encrypted) : nullptr};
  if (encrypted) return key.problem("it has a passphrase; `openssl pkey` takes that off");
  if (!secret) return key.problem("it holds no private key in PEM form");
  if (struct stat status{};
      ::stat(key.path.c_str(), &status) != 0 || (status.st_mode & (S_IROTH | S_IWOTH)) != 0) {
    return key.problem(
        "all users can read or change it; run `chmod o-rw` on it, and replace it if anyone may "
        "have",
        Errc::permission_denied);
  }
  if (X509_check_private_key(SSL_CTX_get0_certificate(ssl), secret.get()) != 1) {
    return key.problem("it is not the key of " + certificate.path);
  }
  if (SSL_CTX_use_PrivateKey(ssl, secret.get()) != 1) return key.problem(take_openssl_error());
  return {};
}

Result<void> load_authorities(SSL_CTX* ssl, const PemFile& ca) {
  if (SSL_CTX_load_verify_file(ssl, ca.path.c_str()) != 1) {
    return ca.problem("it holds no usable certificate in PEM form: " + take_openssl_error());
  }
  X509_STORE* store = SSL_CTX_get_cert_store(ssl);
  const auto* objects = X509_STORE_get0_objects(store);
  for (int i = 0; i < sk_X509_OBJECT_num(objects); ++i) {
    if (X509_OBJECT_get_type(sk_X509_OBJECT_value(objects, i)) == X509_LU_CRL) {
      X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK);
    }
  }
  return {};
}

// A node both dials and answers, so its certificate must serve either end. With `may_have_ended` a
// revoked or expired one passes, since it still shows that these are the right CAs.
Result<void> verify_own(SSL_CTX* ssl, const PemFile& certificate, const PemFile& ca,
                        bool may_have_ended = false) {
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(ssl, &chain);
  for (const int purpose : {X509_PURPOSE_SSL_SERVER, X509_PURPOSE_SSL_CLIENT}) {
    const OpenSsl<X509_STORE_CTX, X509_STORE_CTX_free> check{X509_STORE_CTX_new()};
    if (!check || X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(ssl),
                                      SSL_CTX_get0_certificate(ssl), chain) != 1) {
      return certificate.problem(take_openssl_error(), Errc::no_memory);
    }
    X509_STORE_CTX_set_purpose(check.get(), purpose);
    if (X509_verify_cert(check.get()) == 1) continue;
    const int error = X509_STORE_CTX_get_error(check.get());
    if (may_have_ended &&
        (error == X509_V_ERR_CERT_REVOKED || error == X509_V_ERR_CERT_HAS_EXPIRED))
      continue;
    return certificate.problem(
        fmt::format("checked against {}: {}", ca.path, X509_verify_cert_error_string(error)));
  }
  return {};
}

// The thread may be the application's, with its own use for OpenSSL's queue of errors.
struct EmptyErrorQueue {
  EmptyErrorQueue() { ERR_clear_error(); }
  ~EmptyErrorQueue() { ERR_clear_error(); }
};

Result<std::shared_ptr<TlsContext>> make_empty_context(const TlsSettings& settings) {
  auto context = std::make_shared<TlsContext>();
  context->session_io = make_session_io();
  context->ssl.reset(SSL_CTX_new(TLS_method()));
  SSL_CTX* ssl = context->ssl.get();
  if (ssl == nullptr || !context->session_io ||
      SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(ssl, cipher_suites) != 1) {
    return fail(Errc::not_supported, "cannot set up TLS 1.3: {}", take_openssl_error());
  }
  SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_max_cert_list(ssl, max_peer_chain_bytes);
  SSL_CTX_set_default_passwd_cb(ssl, refuse_passphrase);
  SSL_CTX_set_mode(ssl, SSL_MODE_NO_AUTO_CHAIN);
  // No resumption: each connection shows a certificate, and has it checked against today's CAs.
  SSL_CTX_set_num_tickets(ssl, 0);
  SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
  SSL_CTX_clear_options(ssl, SSL_OP_ENABLE_KTLS);
  SSL_CTX_set_alpn_select_cb(ssl, TlsSession::choose_protocol, nullptr);
  context->kernel = settings.kernel;
  return context;
}

// The certificate and key that are in use, with the CAs and revocation lists that the file has now.
Result<std::shared_ptr<TlsContext>> renew_authorities(const TlsSettings& settings,
                                                      const TlsContext& old) {
  const EmptyErrorQueue before_and_after;
  const PemFile certificate{"tls_certificate", settings.certificate}, ca{"tls_ca", settings.ca};
  if (auto usable = ca.check(); !usable) return usable.error();
  auto context = make_empty_context(settings);
  if (!context) return context;
  SSL_CTX* ssl = (*context)->ssl.get();
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(old.ssl.get(), &chain);
  if (SSL_CTX_use_cert_and_key(ssl, SSL_CTX_get0_certificate(old.ssl.get()),
                               SSL_CTX_get0_privatekey(old.ssl.get()), chain, 1) != 1) {
    return certificate.problem(take_openssl_error(), Errc::no_memory);
  }
  auto loaded = load_authorities(ssl, ca);
  if (loaded) loaded = verify_own(ssl, certificate, ca, true);
  if (!loaded) return loaded.error();
  return context;
}

Result<std::shared_ptr<TlsContext>> make_context(const TlsSettings& settings, const Nid& nid) {
  const EmptyErrorQueue before_and_after;
  const PemFile certificate{"tls_certificate", settings.certificate};
  const PemFile key{"tls_key", settings.key}, ca{"tls_ca", settings.ca};
  for (const PemFile& file : {certificate, key, ca}) {
    if (auto usable = file.check(); !usable) return usable.error();
  }
  auto context = make_empty_context(settings);
  if (!context) return context;
  SSL_CTX* ssl = (*context)->ssl.get();

  if (SSL_CTX_use_certificate_chain_file(ssl, certificate.path.c_str()) != 1) {
    return certificate.problem("it holds no usable certificate in PEM form: " +
                               take_openssl_error());
  }
  auto loaded = load_key(ssl, key, certificate);
  if (loaded) loaded = load_authorities(ssl, ca);
  if (loaded) loaded = verify_own(ssl, certificate, ca);
  if (!loaded) return loaded.error();
  if (const auto named = check_names(*SSL_CTX_get0_certificate(ssl), nid); !named) {
    return certificate.problem("it " + named.error().message());
  }
  return context;
}

std::string expiry_of(const TlsContext& context) {
  std::tm end{};
  ASN1_TIME_to_tm(X509_get0_notAfter(SSL_CTX_get0_certificate(context.ssl.get())), &end);
  return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", end);
}

}  // namespace

Result<std::unique_ptr<TlsCredentials>> TlsCredentials::load(const TlsSettings& settings,
                                                             const Nid& nid,
                                                             lnd::InterfaceHost& node) {
  std::unique_ptr<TlsCredentials> credentials{new TlsCredentials{settings, nid, node}};
  // The program may change its directory before the files are read again.
  TlsSettings& own = credentials->settings_;
  for (std::string* path : {&own.certificate, &own.key, &own.ca}) {
    std::error_code error;
    if (const auto whole = std::filesystem::absolute(*path, error); !error) *path = whole;
  }
  if (const auto read = credentials->read_files(); !read) return read.error();
  return credentials;
}

Result<void> TlsCredentials::check(const TlsSettings& settings, const Nid& nid) {
  const auto context = make_context(settings, nid);
  return context ? Result<>{} : context.error();
}

std::array<TlsCredentials::Stamp, 3> TlsCredentials::stamps() const {
  const auto stamp = [](const std::string& path) {
    struct stat status {};
    ::stat(path.c_str(), &status);
    return Stamp{static_cast<std::int64_t>(status.st_ino), status.st_size, status.st_ctim.tv_sec,
                 status.st_ctim.tv_nsec};
  };
  return {stamp(settings_.certificate), stamp(settings_.key), stamp(settings_.ca)};
}

Result<void> TlsCredentials::read_files() {
  stamps_ = stamps();
  retry_time_ = std::chrono::steady_clock::now() + renewal_retry_time;
  auto context = make_context(settings_, nid_);
  if (!context) {
    problem_ = context.error().message();
    // A fault in this node's own files must not keep a revoked peer trusted.
    if (context_ && stamps_.back() != authorities_in_use_) {
      if (const auto renewed = renew_authorities(settings_, *context_)) {
        context_ = *renewed;
        authorities_in_use_ = stamps_.back();
      }
    }
    return context.error();
  }
  context_ = *context;
  authorities_in_use_ = stamps_.back();
  problem_.clear();
  retry_time_ = TimePoint::max();
  return {};
}

std::shared_ptr<const TlsContext> TlsCredentials::current() {
  std::unique_lock lock{mutex_};
  if (stamps() == stamps_ && std::chrono::steady_clock::now() < retry_time_) return context_;
  const auto read = read_files();
  auto context = context_;
  lock.unlock();
  if (read) {
    node_.log(LogLevel::info,
              fmt::format("{} has read its TLS files again; its certificate lasts until {}", nid_,
                          expiry_of(*context)));
  } else {
    node_.log(LogLevel::error,
              fmt::format("{} keeps the TLS files that it had: {}", nid_, read.error().message()));
  }
  return context;
}

std::string TlsCredentials::expiry() { return expiry_of(*current()); }

std::string TlsCredentials::problem() {
  const std::lock_guard lock{mutex_};
  return problem_;
}

}  // namespace ulnet::tcp
