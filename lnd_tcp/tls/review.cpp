#include "lnd_tcp/tls/review.hpp"

#include <ulnet/support/no_memory.hpp>

#include "lnd_tcp/tls/session.hpp"

namespace ulnet::tcp {
namespace {

// Each verifies a signature or two, and handshakes wait meanwhile.
constexpr unsigned max_checks_per_run = 256;

}  // namespace

Duration TlsReview::run(const std::shared_ptr<const TlsContext>& context, const Report& report) {
  std::erase_if(open_, [](const Open& each) { return each.session.expired(); });
  // A file that is caught half written may lack a CA, so new files count once they have stayed.
  if (std::exchange(latest_, context) != context) return interval;
  const std::time_t now = std::time(nullptr);
  unsigned checks = 0;
  for (const Open& each : open_) {
    const auto session = each.session.lock();
    if (!session || !session->standing().needs_check(context, now)) continue;
    if (++checks > max_checks_per_run) return {};
    const std::string problem = session->standing().check(context);
    if (problem.empty() && !session->standing().is_outdated()) continue;
    with_reserve([&] { report(each.worker, each.peer, problem); });
  }
  return interval;
}

}  // namespace ulnet::tcp
