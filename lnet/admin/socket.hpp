// Both ends of the admin socket. A message ends where its sender shuts down writing. While a
// command runs, the node sends a space now and then, which JSON allows before the reply.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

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
  // Turns a request into its reply. Each connection has a thread of its own, since pings block.
  using Handler = std::function<std::string(const Result<std::string>& request, Access access)>;

  // Replaces a socket that nobody listens on, but nothing else. A client has `patience` to send
  // its whole request, and as long again to take the whole reply.
  static Result<std::unique_ptr<SocketServer>> open(
      const std::string& path, const std::string& group, Handler handler,
      std::chrono::milliseconds patience = std::chrono::seconds{30},
      std::chrono::milliseconds heartbeat = std::chrono::seconds{1});
  // Waits for the handlers that are running.
  ~SocketServer();

 private:
  struct Client {
    UniqueFd socket;
    Access access = Access::look;
    std::mutex mutex;
    bool awaits_reply = false;  // Under the mutex, so that no heartbeat lands inside the reply.
    std::atomic<bool> done = false;
    std::thread thread;
  };

  SocketServer() = default;
  void accept_clients();
  void send_heartbeats();
  void admit(UniqueFd socket);
  void serve(Client& client);
  auto deadline() const { return std::chrono::steady_clock::now() + patience_; }

  std::string path_;
  Handler handler_;
  std::chrono::milliseconds patience_{}, heartbeat_{};
  UniqueFd listener_, stop_;
  std::list<Client> clients_;  // The accepting thread's.
  std::thread acceptor_;
};

// Fails with `network_down` if nobody listens there.
Result<UniqueFd> connect_to_node(const std::string& path);
// Fails with `timed_out` if the node is frozen, or the command does not end.
Result<std::string> exchange(const UniqueFd& socket, std::string_view request,
                             Patience patience = {});

}  // namespace ulnet::admin
