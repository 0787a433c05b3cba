// Both ends of the admin socket. A message ends where its sender shuts down writing. While a
// command runs, the node sends a space now and then, which JSON allows before the reply.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include <ulnet/result.hpp>
#include <ulnet/support/unique_fd.hpp>

namespace ulnet::admin {

enum class Access : std::uint8_t { look, change };

// How long a client waits. The node shows that it lives five times within the default `silence`.
struct Patience {
  std::chrono::milliseconds silence = std::chrono::seconds{5};
  std::chrono::milliseconds total = std::chrono::minutes{2};
};

class SocketServer {
 public:
  // Turns a request into its reply. Each request has a thread of its own, since pings block.
  using Handler = std::function<std::string(const Result<std::string>& request, Access access)>;

  // Replaces a socket that nobody listens on, but nothing else. A client has `patience` to send
  // its whole request, and as long again to take the whole reply.
  static Result<std::unique_ptr<SocketServer>> open(
      const std::string& path, const std::string& group, Handler handler,
      std::chrono::milliseconds patience = std::chrono::seconds{30},
      std::chrono::milliseconds heartbeat = std::chrono::seconds{1});
  // Waits for the handlers that are running.
  virtual ~SocketServer() = default;
};

// Fails with `network_down` if nobody listens there.
Result<UniqueFd> connect_to_node(const std::string& path);
// Fails with `timed_out` if the node is frozen, or the command does not end.
Result<std::string> exchange(const UniqueFd& socket, std::string_view request,
                             Patience patience = {});

}  // namespace ulnet::admin
