#pragma once

#include <atomic>
#include <ctime>
#include <memory>
#include <string>

struct ssl_st;
struct stack_st_X509;

namespace ulnet::tcp {

struct TlsContext;

// Whether the two certificates of an open connection are still good. It has its own copy of the
// peer's chain, so that the control thread can check that while a worker uses the session.
class TlsStanding {
 public:
  // The handshake of `ssl` is over, and was made with `context`.
  TlsStanding(std::shared_ptr<const TlsContext> context, const ssl_st& ssl);
  TlsStanding(const TlsStanding&) = delete;
  ~TlsStanding();

  // Any thread may ask.
  bool is_distrusted() const { return distrusted_; }
  bool is_outdated() const { return outdated_; }  // Our own certificate has been replaced.

  // On the control thread.
  bool needs_check(const std::shared_ptr<const TlsContext>& context, std::time_t now) const {
    return !distrusted_ && (context != checked_with_ || now > expiry_);
  }
  // Returns why the peer's certificate is refused now; nothing if it is not.
  std::string check(const std::shared_ptr<const TlsContext>& context);

 private:
  std::shared_ptr<const TlsContext> checked_with_;
  stack_st_X509* chain_;  // From the peer's certificate to the CA.
  std::time_t expiry_;    // The earliest in the chain.
  std::atomic<bool> distrusted_ = false, outdated_ = false;
};

}  // namespace ulnet::tcp
