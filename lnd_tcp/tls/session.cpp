#include "lnd_tcp/tls/session.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

#include <ulnet/support/format.hpp>

#include "lnd_tcp/protocol/handshake.hpp"
#include "lnd_tcp/system/socket.hpp"
#include "lnd_tcp/tls/openssl.hpp"

namespace ulnet::tcp {
namespace {

constexpr std::string_view refusal_prefix = "refused: ";
// Records that hold no data cannot keep a thread for longer than this.
constexpr unsigned max_reads_per_call = 64;
// RFC 8446, section 5.5, allows AES-GCM about 2^24.5.
constexpr std::uint32_t max_records_per_key = 1 << 24;

// An ALPN list of one name, by which the ends agree that the connection can be replaced.
constexpr std::array<unsigned char, 8> replaceable_protocol{7, 'u', 'l', 'n', 'e', 't', '/', '1'};

// OpenSSL calls it at each step, and so between the agreement and the making of the keys.
void let_kernel_in_once_agreed(const SSL* ssl, int /*where*/, int /*value*/) {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(ssl, &name, &size);
  if (size != 0) SSL_set_options(const_cast<SSL*>(ssl), SSL_OP_ENABLE_KTLS);
}

long control_stream(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
  return command == BIO_CTRL_FLUSH ? 1 : 0;
}

bool is_about_certificate(int alert) {
  return (alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
         alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_CERTIFICATE_REQUIRED;
}

}  // namespace

OpenSsl<BIO_METHOD, BIO_meth_free> make_session_io() {
  OpenSsl<BIO_METHOD, BIO_meth_free> method{BIO_meth_new(BIO_TYPE_SOURCE_SINK, "ulnet")};
  if (!method) return method;
  BIO_meth_set_read(method.get(), TlsSession::read_stream);
  BIO_meth_set_write(method.get(), TlsSession::write_stream);
  BIO_meth_set_ctrl(method.get(), control_stream);
  return method;
}

TlsSession::TlsSession(std::shared_ptr<const TlsContext> context, int fd)
    : context_(std::move(context)), ssl_(SSL_new(context_->ssl.get())), fd_(fd) {}

TlsSession::~TlsSession() { SSL_free(ssl_); }

Result<std::shared_ptr<TlsSession>> TlsSession::start(std::shared_ptr<const TlsContext> context,
                                                      int fd, Side side, bool replaceable) {
  OpenSsl<BIO, BIO_free> input{BIO_new(context->session_io.get())};
  // OpenSSL hands keys to the kernel only through a socket BIO. Input stays with us, since a kernel
  // that decrypts could not follow a peer that changes its key.
  OpenSsl<BIO, BIO_free> output{BIO_new_socket(fd, BIO_NOCLOSE)};
  auto session = std::make_shared<TlsSession>(std::move(context), fd);
  if (session->ssl_ == nullptr || !input || !output) {
    input.reset();  // Before its method can go.
    return fail(Errc::no_memory, "cannot start TLS: {}", take_openssl_error());
  }
  BIO_set_data(input.get(), session.get());
  BIO_set_init(input.get(), 1);
  SSL_set_bio(session->ssl_, input.release(), output.release());
  session->replaceable_ = replaceable;
  SSL_set_app_data(session->ssl_, session.get());
  if (session->context_->kernel) SSL_set_info_callback(session->ssl_, let_kernel_in_once_agreed);
  if (replaceable && side == Side::caller &&
      SSL_set_alpn_protos(session->ssl_, replaceable_protocol.data(),
                          replaceable_protocol.size()) != 0) {
    return fail(Errc::no_memory, "cannot start TLS: {}", take_openssl_error());
  }
  side == Side::caller ? SSL_set_connect_state(session->ssl_) : SSL_set_accept_state(session->ssl_);
  return session;
}

int TlsSession::choose_protocol(SSL* ssl, const unsigned char** chosen, unsigned char* chosen_size,
                                const unsigned char* offered, unsigned offered_size,
                                void* /*unused*/) {
  unsigned char* common = nullptr;
  if (!static_cast<TlsSession*>(SSL_get_app_data(ssl))->replaceable_ ||
      SSL_select_next_proto(&common, chosen_size, replaceable_protocol.data(),
                            replaceable_protocol.size(), offered,
                            offered_size) != OPENSSL_NPN_NEGOTIATED) {
    return SSL_TLSEXT_ERR_NOACK;
  }
  *chosen = common;
  return SSL_TLSEXT_ERR_OK;
}

void TlsSession::begin_reads() {
  starved_by_.reset();
  reads_left_ = max_reads_per_call;
  emptied_socket_ = has_opened_ = false;
}

// OpenSSL is always told to try again, and the caller finds the real cause in starved_by_.
int TlsSession::read_stream(BIO* bio, char* data, int size) {
  auto& self = *static_cast<TlsSession*>(BIO_get_data(bio));
  iovec entry{data, static_cast<std::size_t>(size)};
  Engine::Transfer transfer{self.fd_, {&entry, 1}, -EAGAIN};
  // With nothing to show we ask again, or an end of stream behind half a record would go unseen.
  if (self.reads_left_ != 0 && !(self.emptied_socket_ && self.has_opened_)) {
    --self.reads_left_;
    self.engine_ != nullptr ? self.engine_->read({&transfer, 1}) : read_socket(transfer);
  }
  BIO_clear_retry_flags(bio);
  if (transfer.result <= 0) {
    self.starved_by_ = transfer.result;
    BIO_set_retry_read(bio);
    return -1;
  }
  if (!self.first_byte_) self.first_byte_ = static_cast<std::byte>(data[0]);
  self.emptied_socket_ = transfer.result < size;
  return static_cast<int>(transfer.result);
}

// Outside seal() it can only be the alert of a connection that is about to close.
int TlsSession::write_stream(BIO* bio, const char* data, int size) {
  Bytes* out = static_cast<TlsSession*>(BIO_get_data(bio))->sealed_;
  const auto bytes = std::as_bytes(std::span{data, static_cast<std::size_t>(size)});
  if (out != nullptr) out->insert(out->end(), bytes.begin(), bytes.end());
  return size;
}

Error TlsSession::failure() {
  const int last_errno = errno;
  const unsigned long error = ERR_peek_error();
  const std::string reason = take_openssl_error();
  if (starved_by_ || error == 0 || ERR_SYSTEM_ERROR(error)) {
    const int cause = starved_by_ ? static_cast<int>(-*starved_by_) : last_errno;
    const bool hung_up =
        cause == 0 || cause == EAGAIN || errc_from_errno(cause) == Errc::connection_lost;
    return hung_up ? Error{Errc::connection_lost, {}} : fail_errno(cause, "TLS failed");
  }
  if (ERR_GET_REASON(error) == ERR_R_MALLOC_FAILURE) return {Errc::no_memory, {}};
  if (first_byte_ && !is_tls_record(*first_byte_)) {
    return {Errc::permission_denied, "it does not use TLS, which this interface requires"};
  }
  if (const long verdict = SSL_get_verify_result(ssl_); verdict != X509_V_OK) {
    return {Errc::permission_denied, explain_verdict(verdict)};
  }
  const int code = ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0;
  if (code == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE) {
    return {Errc::permission_denied, "it showed no certificate"};
  }
  if (is_about_certificate(code - SSL_AD_REASON_OFFSET)) {
    return fail(Errc::permission_denied, "it refused our certificate: {}", reason);
  }
  return fail(Errc::permission_denied, "TLS failed: {}", reason);
}

Result<TlsSession::Need> TlsSession::shake_hands() {
  begin_reads();
  ERR_clear_error();
  errno = 0;
  const int result = SSL_do_handshake(ssl_);
  if (result == 1) {
    kernel_sends_ = BIO_get_ktls_send(SSL_get_wbio(ssl_));
    standing_.emplace(context_, *ssl_);
    return Need::nothing;
  }
  if (starved_by_ == -EAGAIN) return Need::input;
  if (SSL_get_error(ssl_, result) == SSL_ERROR_WANT_WRITE) return Need::room;
  return failure();
}

Result<void> TlsSession::check_peer_is(const Nid& nid) const {
  const X509* certificate = SSL_get0_peer_certificate(ssl_);
  if (certificate == nullptr) return fail(Errc::permission_denied, "it showed no certificate");
  const auto named = check_names(*certificate, nid);
  if (named) return {};
  return fail(Errc::permission_denied, "its certificate {}", named.error().message());
}

Result<std::size_t> TlsSession::receive(std::span<std::byte> room) {
  begin_reads();
  ERR_clear_error();
  errno = 0;
  std::size_t size = 0;
  if (std::array<char, 512> start{};
      !heard_ && SSL_peek_ex(ssl_, start.data(), start.size(), &size) == 1) {
    heard_ = true;
    if (const std::string_view text{start.data(), size}; text.starts_with(refusal_prefix)) {
      return fail(Errc::permission_denied, "it refused us, and says of us: {}",
                  printable(text.substr(refusal_prefix.size())));
    }
  }
  if (heard_ && SSL_read_ex(ssl_, room.data(), room.size(), &size) == 1) return size;
  if (starved_by_ == -EAGAIN) return std::size_t{0};
  return failure();
}

bool TlsSession::send(std::span<const std::byte> bytes) {
  std::size_t size = 0;
  const bool sent = SSL_write_ex(ssl_, bytes.data(), bytes.size(), &size) == 1;
  ERR_clear_error();
  return sent;
}

void TlsSession::refuse(std::string_view why) {
  if (SSL_is_init_finished(ssl_) != 1) return;
  const std::string text = fmt::format("{}{}", refusal_prefix, why);
  send(std::as_bytes(std::span{text}));
}

void TlsSession::move_to(Engine& engine) {
  engine_ = &engine;
  BIO* own = SSL_get_rbio(ssl_);
  BIO_up_ref(own);
  SSL_set0_wbio(ssl_, own);  // A socket BIO would raise SIGPIPE on the application's thread.
  SSL_set_read_ahead(ssl_, 1);
}

TlsSession::Opened TlsSession::open(std::span<const iovec> room, MemoryGuard guard) {
  begin_reads();
  std::ptrdiff_t total = 0;
  for (const iovec& entry : room) {
    for (std::size_t filled = 0, size = 0; filled < entry.iov_len; filled += size) {
      const std::span left{static_cast<std::byte*>(entry.iov_base) + filled,
                           entry.iov_len - filled};
      const std::size_t most = std::min(left.size(), record_bytes);
      if (!guard.may_write(left, most)) return {total != 0 ? total : -EFAULT, true};
      if (SSL_read_ex(ssl_, left.data(), most, &size) == 1) {
        total += static_cast<std::ptrdiff_t>(size);
        has_opened_ = true;
        continue;
      }
      if (starved_by_ == -EAGAIN) return {total != 0 ? total : -EAGAIN, reads_left_ == 0};
      const bool broken = !starved_by_ && ERR_peek_error() != 0;
      if (broken && problem_.empty()) problem_ = take_openssl_error();
      if (total != 0) return {total, true};
      return {starved_by_.value_or(problem_.empty() ? 0 : -EPROTO), false};
    }
  }
  return {total, false};
}

bool TlsSession::seal(std::span<const std::byte> plain, Bytes& out) {
  if (++records_sealed_ == max_records_per_key) {
    records_sealed_ = 0;
    SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED);
  }
  std::size_t size = 0;
  sealed_ = &out;
  const bool sealed = SSL_write_ex(ssl_, plain.data(), plain.size(), &size) == 1;
  sealed_ = nullptr;
  if (!sealed && problem_.empty()) problem_ = take_openssl_error();
  return sealed;
}

}  // namespace ulnet::tcp
