#pragma once

#include <atomic>
#include <ctime>
#include <functional>
#include <memory>
#include <vector>

#include <ulnet/portals.hpp>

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

// Checks the open connections of one interface again when its TLS files change or a certificate
// runs out. Only the control thread uses it.
class TlsReview {
 public:
  static constexpr Duration interval = std::chrono::milliseconds{500};

  void add(const std::shared_ptr<TlsStanding>& standing, const ProcessId& peer) {
    open_.emplace_back(standing, peer);
  }

  // `problem` is why the peer is refused, or empty if only our own certificate has been replaced.
  using Report = std::function<void(const ProcessId&, const std::string& problem)>;
  // Does a bounded amount of work, and returns how long to wait before the next call.
  Duration run(const std::shared_ptr<const TlsContext>& context, const Report& report);

 private:
  std::vector<std::pair<std::weak_ptr<TlsStanding>, ProcessId>> open_;
  std::shared_ptr<const TlsContext> latest_;
};

}  // namespace ulnet::tcp
