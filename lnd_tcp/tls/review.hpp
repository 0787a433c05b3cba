#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <ulnet/portals.hpp>

namespace ulnet::tcp {

class TlsSession;
struct TlsContext;

// Checks the open connections of one interface again when its TLS files change or a certificate
// runs out. Only the control thread uses it.
class TlsReview {
 public:
  static constexpr Duration interval = std::chrono::milliseconds{500};

  void add(const std::shared_ptr<TlsSession>& session, const ProcessId& peer, unsigned worker) {
    open_.push_back({session, peer, worker});
  }

  // `problem` is why the peer is refused, or empty if only our own certificate has been replaced.
  using Report = std::function<void(unsigned worker, const ProcessId&, const std::string& problem)>;
  // Does a bounded amount of work, and returns how long to wait before the next call.
  Duration run(const std::shared_ptr<const TlsContext>& context, const Report& report);

 private:
  struct Open {
    std::weak_ptr<TlsSession> session;
    ProcessId peer;
    unsigned worker;
  };

  std::vector<Open> open_;
  std::shared_ptr<const TlsContext> latest_;
};

}  // namespace ulnet::tcp
