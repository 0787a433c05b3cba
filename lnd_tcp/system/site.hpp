#pragma once

#include "lnd_tcp/system/device.hpp"
#include "lnd_tcp/system/socket.hpp"
#include "lnd_tcp/tls/credentials.hpp"
#include "lnd_tcp/tls/session.hpp"

namespace ulnet::tcp {

// One interface as the control thread sees it.
struct Site {
  // Posts an event to the peer's home worker.
  void deliver(Connector::Event event) {
    if (event.tls) {
      ++tls_sessions;
      tls_kernel_sessions += event.tls->kernel_sends() ? 1 : 0;
      with_reserve([&] { tls_review.add({event.tls, &event.tls->standing()}, event.peer); });
    }
    const unsigned home = local.node.worker_of(event.peer);
    local.post(home, std::move(event));
  }
  void turned_away(std::string_view caller, std::string_view why) {
    ++handshakes_failed;
    local.log(LogLevel::warning, "refused a connection from {}: {}", caller, why);
  }

  Local local;
  Device device;
  std::unique_ptr<TlsCredentials> tls;  // Null on a plain interface.
  lnd::Admission admission{local.settings.limits};
  std::optional<bool> bind_device = local.settings.bind_device;  // Unset: where routes need it.

  // Only the control thread writes these.
  Counter handshakes_failed{}, tls_sessions{}, tls_kernel_sessions{};
  TlsReview tls_review{};
  std::shared_ptr<UniqueFd> own_port{};   // The port by which peers know a node that is a client.
  std::atomic<bool> goes_by_port{false};  // Other hosts know the node as a user process.
  bool link_up = true, warned_of_source_port = false;
};

}  // namespace ulnet::tcp
