#include "lnet/admin/socket.hpp"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <future>
#include <list>
#include <thread>
#include <vector>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>
#include <ulnet/support/text.hpp>

#include "lnet/config/limits.hpp"

namespace ulnet::admin {
namespace {

namespace asio = boost::asio;
using Local = asio::local::stream_protocol;
using boost::system::error_code;
using std::chrono::milliseconds;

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

// One connection. It closes when no operation or command holds it any more.
struct AdminClient {
  explicit AdminClient(asio::io_context& context) : socket(context), timer(context) {}

  // A client that gave up on a frozen node has told its user that the command failed.
  bool has_hung_up() {
    pollfd state{socket.native_handle(), 0, 0};
    return ::poll(&state, 1, 0) > 0;
  }

  Local::socket socket;
  asio::steady_timer timer;  // The deadline of a read or a write, or the next heartbeat.
  Access access = Access::look;
  std::string bytes;  // The request, and then the reply.
  bool awaits_reply = false;
};

class AsioSocketServer final : public SocketServer {
 public:
  AsioSocketServer(std::string path, Handler handler, milliseconds patience, milliseconds heartbeat)
      : path_(std::move(path)),
        handler_(std::move(handler)),
        patience_(patience),
        heartbeat_(heartbeat) {}

  ~AsioSocketServer() override {
    if (listening_) ::unlink(path_.c_str());
    context_.stop();
    if (thread_.joinable()) thread_.join();
    for (const auto& each : clients_) {
      if (const auto client = each.lock()) ::shutdown(client->socket.native_handle(), SHUT_RDWR);
    }
  }

  Result<void> start(const std::string& group) {
    auto listener = listen_at(path_, group);
    if (!listener) return listener.error();
    listening_ = true;
    acceptor_.assign(Local{}, listener->get());
    (void)listener->release();
    keep_spare();
    await_client();
    // A client that finds no memory is dropped, and the node goes on.
    thread_ = std::thread{[this] {
      while (!if_memory_allows([&] { context_.run(); })) continue;
    }};
    return {};
  }

 private:
  using Client = std::shared_ptr<AdminClient>;

  // Leaves errno as it was.
  void keep_spare() {
    const int error = errno;
    if (!spare_) spare_.reset(::fcntl(acceptor_.native_handle(), F_DUPFD_CLOEXEC, 0));
    errno = error;
  }

  void await_client() {
    with_reserve([&] {
      acceptor_.async_wait(Local::acceptor::wait_read, [this](error_code) { accept_client(); });
    });
  }

  // Asio's own accept would leave the descriptor open in the application's children.
  void accept_client() {
    UniqueFd socket{::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (!socket && errno == EMFILE && spare_) {
      spare_.reset();
      socket.reset(::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
      // EMFILE comes even if nobody is waiting.
      if (!socket && errno == EAGAIN) keep_spare();
    }
    if (!socket && errno != EAGAIN) {
      pause_.expires_after(milliseconds{100});  // Out of descriptors, most likely.
      return with_reserve([&] { pause_.async_wait([this](error_code) { accept_client(); }); });
    }
    // The socket is edge-triggered, so the backlog is emptied before the next wait.
    if (!socket) return await_client();
    with_reserve([&] { asio::post(context_, [this] { accept_client(); }); });
    ucred caller{};
    socklen_t size = sizeof caller;
    if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &caller, &size) != 0) return;
    const auto client = std::make_shared<AdminClient>(context_);
    error_code error;
    if (client->socket.assign(Local{}, socket.get(), error); error) return;
    (void)socket.release();
    // The socket's mode decides who may look.
    if (caller.uid == 0 || caller.uid == ::geteuid()) client->access = Access::change;
    clients_.remove_if([](const auto& each) { return each.expired(); });
    const auto alike = std::count_if(clients_.begin(), clients_.end(), [&](const auto& each) {
      const auto other = each.lock();
      return other && other->access == client->access;
    });
    if (alike >= max_clients) {
      return reply(client, handler_(fail(Errc::busy, "{} commands are running, the limit", alike),
                                    client->access));
    }
    clients_.push_back(client);
    read_request(client);
  }

  // A limit on silence alone would let a trickle last for ever.
  void limit_time(const Client& client, int direction) const {
    client->timer.expires_after(patience_);
    client->timer.async_wait([weak = std::weak_ptr{client}, direction](error_code cancelled) {
      const auto late = weak.lock();
      if (late && !cancelled) ::shutdown(late->socket.native_handle(), direction);
    });
  }

  void read_request(const Client& client) {
    const std::size_t limit_bytes =
        client->access == Access::change ? max_change_request_bytes : max_look_request_bytes;
    limit_time(client, SHUT_RD);
    const auto on_end = [this, client, limit_bytes](error_code error, std::size_t) {
      if (client->timer.expiry() <= std::chrono::steady_clock::now()) {
        execute(client, fail(Errc::timed_out, "the request did not come in time"));
      } else if (!error) {
        execute(client,
                fail(Errc::too_large, "the request is above the limit of {} bytes", limit_bytes));
      } else if (error == asio::error::eof && !client->has_hung_up()) {
        execute(client, std::move(client->bytes));
      }
    };
    asio::async_read(client->socket, asio::dynamic_buffer(client->bytes, limit_bytes + 1), on_end);
  }

  void execute(Client client, Result<std::string> request) {
    client->awaits_reply = true;
    send_heartbeats(client);
    commands_.remove_if([](const auto& command) {
      return command.wait_for(milliseconds{0}) == std::future_status::ready;
    });
    // If the handler throws, or no thread can be made, the client sees the socket close.
    auto command = [this, client = std::move(client), request = std::move(request)]() mutable {
      const Client held = std::move(client);
      asio::post(context_, [this, held, text = handler_(request, held->access)]() mutable {
        reply(held, std::move(text));
      });
    };
    std::list<std::future<void>> started(1);
    try {
      started.front() = std::async(std::launch::async, std::move(command));
    } catch (const std::system_error&) {
      return;
    }
    commands_.splice(commands_.end(), started);
  }

  void send_heartbeats(const Client& client) const {
    client->timer.expires_after(heartbeat_);
    client->timer.async_wait([this, weak = std::weak_ptr{client}](error_code) {
      const auto waiting = weak.lock();
      if (!waiting || !waiting->awaits_reply) return;
      ::send(waiting->socket.native_handle(), " ", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
      send_heartbeats(waiting);
    });
  }

  void reply(const Client& client, std::string text) {
    client->awaits_reply = false;
    client->bytes = std::move(text);
    limit_time(client, SHUT_RDWR);
    asio::async_write(client->socket, asio::buffer(client->bytes),
                      [this, client](error_code error, std::size_t) {
                        client->socket.close(error);
                        keep_spare();
                      });
  }

  const std::string path_;
  const Handler handler_;
  const milliseconds patience_, heartbeat_;
  bool listening_ = false;
  asio::io_context context_;
  Local::acceptor acceptor_{context_};
  UniqueFd spare_;  // Lets one client in when the process has used up its descriptors.
  asio::steady_timer pause_{context_};
  std::list<std::weak_ptr<AdminClient>> clients_;
  // Destroyed before the context, which waits for the commands that still post to it.
  std::list<std::future<void>> commands_;
  std::thread thread_;
};

double in_seconds(milliseconds time) { return std::chrono::duration<double>{time}.count(); }

// Bounds each blocking call on the socket.
bool limit_silence(const UniqueFd& socket, milliseconds time) {
  const timeval limit{time.count() / 1000, time.count() % 1000 * 1000};
  return ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
         ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0;
}

}  // namespace

Result<std::unique_ptr<SocketServer>> SocketServer::open(const std::string& path,
                                                         const std::string& group, Handler handler,
                                                         milliseconds patience,
                                                         milliseconds heartbeat) try {
  auto server = std::make_unique<AsioSocketServer>(path, std::move(handler), patience, heartbeat);
  if (const auto started = server->start(group); !started) return started.error();
  return std::unique_ptr<SocketServer>{std::move(server)};
} catch (const boost::system::system_error& error) {
  return fail_errno(error.code().value(), "cannot make the admin socket {}", path);
} catch (const std::system_error& error) {
  return fail_errno(error.code().value(), "cannot start a thread for the admin socket {}", path);
}

Result<UniqueFd> connect_to_node(const std::string& path) {
  const auto address = unix_address(path);
  if (!address) return address.error();
  // A frozen node's backlog fills up, and a blocking call would then wait for ever.
  UniqueFd socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (socket && limit_silence(socket, Patience{}.silence) &&
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0) {
    return socket;
  }
  if (errno == EAGAIN) {
    return fail(Errc::timed_out,
                "the node on {} has taken no connection for {:g} s; is it stopped or frozen?", path,
                in_seconds(Patience{}.silence));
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
  const auto end = std::chrono::steady_clock::now() + patience.total;
  if (!limit_silence(socket, std::min(patience.silence, patience.total))) {
    return fail_errno(errno, "cannot use the admin socket");
  }
  // A node that refuses a request answers without reading all of it, so a failed send is no error.
  ssize_t count = 0;
  while (!request.empty() && (count >= 0 || errno == EINTR)) {
    count = ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
    request.remove_prefix(std::max<ssize_t>(count, 0));
  }
  bool silent = count < 0 && errno == EAGAIN;
  if (!silent) ::shutdown(socket.get(), SHUT_WR);
  std::string reply;
  for (std::array<char, 65536> chunk{}; !silent;) {
    count = ::recv(socket.get(), chunk.data(), chunk.size(), 0);
    if (count == 0 || (count < 0 && errno == ECONNRESET)) break;
    silent = count < 0 && errno == EAGAIN;
    if (count < 0 && !silent && errno != EINTR) {
      return fail_errno(errno, "cannot read from the admin socket");
    }
    reply.append(chunk.data(), std::max<ssize_t>(count, 0));
    if (std::chrono::steady_clock::now() < end) continue;
    return fail(Errc::timed_out,
                "the node has not finished the command within {:.0f} s, and may still carry it out",
                in_seconds(patience.total));
  }
  if (silent) {
    return fail(Errc::timed_out,
                "the node has not answered for {:g} s; is it stopped or frozen? A command that it "
                "had begun may still be carried out",
                in_seconds(patience.silence));
  }
  reply.erase(0, reply.find_first_not_of(' '));
  if (!reply.empty()) return reply;
  return fail(Errc::network_down, "Network is down: the node stopped before it answered");
}

}  // namespace ulnet::admin
