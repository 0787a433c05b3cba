#include "lnet/admin/socket.hpp"

#include <grp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <vector>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/limits.hpp"

namespace ulnet::admin {
namespace {

// Counted apart for each kind of access, so that monitoring cannot lock the owner out.
constexpr int max_clients = 64;
constexpr std::size_t max_look_request_bytes = 64 << 10;
constexpr std::size_t max_change_request_bytes = 2 * config::max_file_bytes;

Result<sockaddr_un> unix_address(const std::string& path) {
  sockaddr_un address{AF_UNIX, {}};
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    return fail(Errc::invalid_argument, "the admin socket's path '{}' must have 1 to {} characters",
                path, sizeof address.sun_path - 2);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Result<gid_t> group_id(const std::string& name) {
  if (const auto number = parse_number<gid_t>(name)) return *number;
  std::vector<char> buffer(1 << 20);
  group entry{};
  group* found = nullptr;
  ::getgrnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return fail(Errc::not_found, "there is no group named '{}'", name);
  return found->gr_gid;
}

Result<void> check_path_is_free(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) return fail(Errc::exists, "{} exists and is no socket", path);
  if (connect_to_node(path).code() == Errc::network_down) return {};
  return fail(Errc::address_in_use, "another node listens on the admin socket {}", path);
}

// The socket is made under another name, so that whoever sees it can connect.
Result<UniqueFd> listen_at(const std::string& path, const std::string& group) {
  const std::string draft = path + "~";
  const auto address = unix_address(draft);
  const auto gid = group.empty() ? Result<gid_t>{gid_t(-1)} : group_id(group);
  if (!address || !gid) return address ? gid.error() : address.error();
  for (const auto& each : {path, draft}) {
    if (const auto free = check_path_is_free(each); !free) return free.error();
  }
  ::unlink(draft.c_str());
  UniqueFd socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (!socket ||
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0) {
    return fail_errno(errno, "cannot make the admin socket {}", path);
  }
  Error error;
  if (::chown(draft.c_str(), uid_t(-1), *gid) != 0) {
    error = fail_errno(errno, "cannot give {} to group {}, of which this process must be a member",
                       path, group);
  } else if (::chmod(draft.c_str(), group.empty() ? 0600 : 0660) != 0 ||
             ::listen(socket.get(), SOMAXCONN) != 0 || ::rename(draft.c_str(), path.c_str()) != 0) {
    error = fail_errno(errno, "cannot make the admin socket {}", path);
  } else {
    return socket;
  }
  ::unlink(draft.c_str());
  return error;
}

using SteadyClock = std::chrono::steady_clock;

// The limits on one exchange. One on silence alone would let a trickle last for ever.
struct Deadline {
  SteadyClock::time_point end;
  std::chrono::milliseconds silence = std::chrono::hours{1};

  bool has_passed() const { return SteadyClock::now() >= end; }
};

// Returns whether the socket became ready in time.
bool await_socket(int socket, short event, Deadline deadline) {
  using std::chrono::milliseconds;
  const auto end = std::min(deadline.end, SteadyClock::now() + deadline.silence);
  for (;;) {
    const auto left = std::chrono::ceil<milliseconds>(end - SteadyClock::now());
    if (left.count() <= 0) return false;
    pollfd wait{socket, event, 0};
    if (::poll(&wait, 1, static_cast<int>(left.count())) > 0) return true;
  }
}

Result<std::string> read_message(int socket, std::size_t limit_bytes, Deadline deadline) {
  std::string message;
  std::array<char, 65536> chunk{};
  for (;;) {
    if (!await_socket(socket, POLLIN, deadline)) {
      return fail(Errc::timed_out, "the request did not come in time");
    }
    const auto count = ::recv(socket, chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (count == 0) break;
    if (count < 0 && errno == EAGAIN) continue;
    // A server that refuses a request answers without reading all of it.
    if (count < 0 && errno == ECONNRESET && !message.empty()) break;
    if (count < 0) return fail_errno(errno, "cannot read from the admin socket");
    if (message.size() + count > limit_bytes) {
      return fail(Errc::too_large, "the request is above the limit of {} bytes", limit_bytes);
    }
    message.append(chunk.data(), count);
  }
  return message;
}

// Returns false if the time ran out. Any other failure shows at the other end, or in the read that
// follows.
bool write_message(int socket, std::string_view message, Deadline deadline) {
  bool in_time = true;
  while (!message.empty()) {
    in_time = await_socket(socket, POLLOUT, deadline);
    if (!in_time) break;
    const auto count = ::send(socket, message.data(), message.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN) break;
    message.remove_prefix(std::max<ssize_t>(count, 0));
  }
  ::shutdown(socket, SHUT_WR);
  return in_time;
}

bool has_hung_up(int socket) {
  pollfd state{socket, 0, 0};
  return ::poll(&state, 1, 0) > 0;
}

double in_seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>{time}.count();
}

}  // namespace

Result<std::unique_ptr<SocketServer>> SocketServer::open(const std::string& path,
                                                         const std::string& group, Handler handler,
                                                         std::chrono::milliseconds patience,
                                                         std::chrono::milliseconds heartbeat) {
  UniqueFd stop{::eventfd(0, EFD_CLOEXEC)};
  if (!stop) return fail_errno(errno, "cannot make the admin socket {}", path);
  std::unique_ptr<SocketServer> server{new SocketServer};
  server->path_ = path;
  auto listener = listen_at(path, group);
  if (!listener) return listener.error();
  server->handler_ = std::move(handler);
  server->patience_ = patience;
  server->heartbeat_ = heartbeat;
  server->listener_ = std::move(*listener);
  server->stop_ = std::move(stop);
  try {
    server->acceptor_ = std::thread{&SocketServer::accept_clients, server.get()};
  } catch (const std::system_error& error) {
    return fail_errno(error.code().value(), "cannot start a thread for the admin socket {}", path);
  }
  return server;
}

SocketServer::~SocketServer() {
  if (listener_) ::unlink(path_.c_str());
  if (!acceptor_.joinable()) return;
  ::eventfd_write(stop_.get(), 1);
  acceptor_.join();
  for (auto& client : clients_) ::shutdown(client.socket.get(), SHUT_RDWR);
  for (auto& client : clients_) client.thread.join();
}

void SocketServer::accept_clients() {
  for (auto next_heartbeat = SteadyClock::now();;) {
    std::array<pollfd, 2> waits{{{stop_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}}};
    ::poll(waits.data(), waits.size(),
           clients_.empty() ? -1 : static_cast<int>(heartbeat_.count()));
    if (waits[0].revents != 0) return;
    if (const auto now = SteadyClock::now(); now >= next_heartbeat) {
      send_heartbeats();
      next_heartbeat = now + heartbeat_;
    }
    clients_.remove_if([](Client& client) {
      if (!client.done) return false;
      client.thread.join();
      return true;
    });
    UniqueFd socket{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (socket) {
      if_memory_allows([&] { admit(std::move(socket)); });
    } else if (errno != EAGAIN) {
      ::poll(waits.data(), 1, 100);  // Short of descriptors or memory: do not spin.
    }
  }
}

void SocketServer::send_heartbeats() {
  for (auto& client : clients_) {
    const std::lock_guard lock{client.mutex};
    if (client.awaits_reply) ::send(client.socket.get(), " ", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  }
}

void SocketServer::admit(UniqueFd socket) {
  ucred caller{};
  socklen_t size = sizeof caller;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &caller, &size) != 0) return;
  // The socket's mode decides who may look.
  const Access access =
      caller.uid == 0 || caller.uid == ::geteuid() ? Access::change : Access::look;
  if (std::count_if(clients_.begin(), clients_.end(),
                    [&](const Client& each) { return each.access == access; }) >= max_clients) {
    const auto refusal = fail(Errc::busy, "{} commands are running, the limit", max_clients);
    write_message(socket.get(), handler_(refusal, access), {deadline()});
    return;
  }
  Client& client = clients_.emplace_back();
  client.socket = std::move(socket);
  client.access = access;
  try {
    client.thread = std::thread{[this, &client] { serve(client); }};
  } catch (const std::exception&) {
    clients_.pop_back();  // Out of threads or memory: the client sees the socket close.
  }
}

void SocketServer::serve(Client& client) {
  const bool may_change = client.access == Access::change;
  const std::size_t limit_bytes = may_change ? max_change_request_bytes : max_look_request_bytes;
  const auto set_awaits_reply = [&](bool awaits) {
    const std::lock_guard lock{client.mutex};
    client.awaits_reply = awaits;
  };
  if_memory_allows([&] {
    const auto request = read_message(client.socket.get(), limit_bytes, {deadline()});
    // A client that gave up on a frozen node has told its user that the command failed.
    if (has_hung_up(client.socket.get())) return;
    set_awaits_reply(true);
    const std::string reply = handler_(request, client.access);
    set_awaits_reply(false);
    write_message(client.socket.get(), reply, {deadline()});
  });
  ::shutdown(client.socket.get(), SHUT_RDWR);
  client.done = true;
}

Result<UniqueFd> connect_to_node(const std::string& path) {
  const auto address = unix_address(path);
  if (!address) return address.error();
  // A frozen node's backlog fills up, and a blocking call would then wait for ever.
  UniqueFd socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const timeval limit{Patience{}.silence / std::chrono::seconds{1}, 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  if (socket &&
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0) {
    return socket;
  }
  if (errno == EAGAIN) {
    return fail(Errc::timed_out,
                "the node on {} has taken no connection for {} s; is it stopped or frozen?", path,
                limit.tv_sec);
  }
  if (errno == ENOENT || errno == ECONNREFUSED) {
    return fail(Errc::network_down,
                "Network is down: no node listens on {}; start lnetd, or name its socket with "
                "--admin or ULNET_ADMIN",
                path);
  }
  return fail_errno(errno,
                    "cannot open {}, which is for the node's user, root and its monitoring "
                    "group",
                    path);
}

Result<std::string> exchange(const UniqueFd& socket, std::string_view request, Patience patience) {
  const Deadline deadline{SteadyClock::now() + patience.total, patience.silence};
  auto reply = write_message(socket.get(), request, deadline)
                   ? read_message(socket.get(), SIZE_MAX, deadline)
                   : Errc::timed_out;
  if (reply.code() == Errc::timed_out && deadline.has_passed()) {
    return fail(Errc::timed_out,
                "the node has not finished the command within {:.0f} s, and may still carry it out",
                in_seconds(patience.total));
  }
  if (reply.code() == Errc::timed_out) {
    return fail(Errc::timed_out,
                "the node has not answered for {:g} s; is it stopped or frozen? A command that it "
                "had begun may still be carried out",
                in_seconds(patience.silence));
  }
  if (reply) reply->erase(0, reply->find_first_not_of(' '));
  if (reply && reply->empty()) {
    return fail(Errc::network_down, "Network is down: the node stopped before it answered");
  }
  return reply;
}

}  // namespace ulnet::admin
