#pragma once

#include <list>

#include "lnd_tcp/protocol/handshake.hpp"
#include "lnd_tcp/system/asio.hpp"

namespace ulnet::tcp {

// One listening socket and the handshakes of its callers. Interfaces of different nets that have
// the same address share it, and its socket options and limits are those of the first.
class Listener : public std::enable_shared_from_this<Listener> {
 public:
  Listener(asio::io_context& io, Address address)
      : address_(std::move(address)), socket_(io), pause_(io) {}

  Result<void> add(Site& site) {
    if (find_site(site.local.nid) != nullptr) return explain(EADDRINUSE);
    if (sites_.empty()) {
      if (auto opened = open(site); !opened) return opened;
      await_callers();
    }
    sites_.push_back(&site);
    return {};
  }

  void remove(Site& site) {
    std::erase(sites_, &site);
    if (!sites_.empty()) return;
    ErrorCode ignored;
    ::shutdown(socket_.native_handle(), SHUT_RDWR);  // A forked child may hold the socket too.
    socket_.close(ignored);
    pause_.cancel();
    callers_.clear();
  }

  bool unused() const { return sites_.empty(); }

 private:
  struct Caller {
    Socket socket;
    asio::steady_timer deadline;
    Address address;
    PassiveHandshake handshake;
    std::list<std::shared_ptr<Caller>>::iterator place{};
  };
  static constexpr int max_accepts_per_turn = 32;

  Site* find_site(const Nid& nid) const {
    const auto found =
        std::ranges::find_if(sites_, [&](const Site* site) { return site->local.nid == nid; });
    return found == sites_.end() ? nullptr : *found;
  }

  Error explain(int error) const {
    const char* advice = "";
    if (error == EACCES) {
      advice =
          "; ports below 1024 need CAP_NET_BIND_SERVICE. Among ulnet nodes, a high accept_port "
          "(--port) needs no privilege";
    } else if (error == EADDRINUSE) {
      advice =
          "; another node, or kernel LNet, has it. Give this one its own address, or the net "
          "another accept_port (--port)";
    }
    return fail(errc_from_errno(error), "cannot listen on {}: {}{}", describe(address_),
                errno_text(error), advice);
  }

  Result<void> open(const Site& site) {
    auto fd = open_socket(site, site.binding == DeviceBinding::automatic
                                    ? site.device.shares_subnet && !site.device.arp_flux
                                    : site.binding == DeviceBinding::always);
    if (!fd) return fd.error();
    enable_option(fd->get(), SOL_SOCKET, SO_REUSEADDR);
    if (::bind(fd->get(), address_.data(), address_.size()) != 0 ||
        ::listen(fd->get(), site.local.settings.accept_backlog) != 0) {
      return explain(errno);
    }
    ErrorCode error;
    if (socket_.assign(address_.protocol(), fd->get(), error)) return explain(error.value());
    fd->release();
    return {};
  }

  auto then_accept() {
    return [self = shared_from_this()](const ErrorCode& /*error*/) {
      if (!self->unused()) self->accept();
    };
  }
  void await_callers() { socket_.async_wait(Socket::wait_read, then_accept()); }

  void accept() {
    for (int i = 0; i < max_accepts_per_turn; ++i) {
      Address from;
      auto size = static_cast<socklen_t>(from.capacity());
      UniqueFd fd{
          ::accept4(socket_.native_handle(), from.data(), &size, SOCK_CLOEXEC | SOCK_NONBLOCK)};
      if (fd) {
        greet(std::move(fd), from);
      } else if (errno == EAGAIN) {
        break;
      } else if (errno != ECONNABORTED) {
        return pause(errno);
      }
    }
    await_callers();
  }

  // Out of descriptors or memory. The caller stays in the backlog meanwhile.
  void pause(int error) {
    sites_.front()->local.node.log(
        LogLevel::error, fmt::format("cannot accept on {}: {}{}", describe(address_),
                                     errno_text(error), error == EMFILE ? "; see ulimit -n" : ""));
    const bool made_room = !callers_.empty();
    if (made_room) dismiss(*callers_.front(), "its descriptor was needed for a newer caller");
    pause_.expires_after(std::chrono::milliseconds{made_room ? 0 : 100});
    pause_.async_wait(then_accept());
  }

  void greet(UniqueFd fd, const Address& from) {
    const auto admits = [&](const Site* site) { return admits_port(*site, from); };
    if (std::ranges::none_of(sites_, admits)) {
      return sites_.front()->turned_away(describe(from), insecure_port);
    }
    const Settings& settings = sites_.front()->local.settings;
    if (callers_.size() >= settings.max_handshakes) {
      dismiss(*callers_.front(), "it was the slowest of max_handshakes callers");
    }
    PassiveHandshake handshake{[this](const Nid& nid) -> std::optional<std::uint64_t> {
      const Site* site = find_site(nid);
      return site != nullptr ? std::optional{site->local.incarnation} : std::nullopt;
    }};
    auto caller = std::make_shared<Caller>(Caller{Socket{socket_.get_executor()},
                                                  asio::steady_timer{socket_.get_executor()}, from,
                                                  std::move(handshake)});
    if (ErrorCode error; caller->socket.assign(address_.protocol(), fd.get(), error)) {
      return sites_.front()->turned_away(describe(from), error.message());
    }
    fd.release();
    caller->place = callers_.insert(callers_.end(), caller);
    caller->deadline.expires_after(settings.accept_timeout);
    // A caller lives only while it is in our list, so its handlers find us alive too.
    caller->deadline.async_wait([this, weak = std::weak_ptr{caller}](const ErrorCode& /*error*/) {
      if (const auto late = weak.lock()) dismiss(*late, "no handshake within accept_timeout");
    });
    read(caller);
  }

  void read(const std::shared_ptr<Caller>& caller) {
    const int fd = caller->socket.native_handle();
    if (const auto result = read_handshake(fd, caller->handshake); !result) {
      write_handshake(fd, caller->handshake.farewell());
      const bool hung_up = result.code() == Errc::connection_lost;
      return dismiss(*caller, hung_up ? "it hung up in the handshake" : result.error().message());
    }
    if (caller->handshake.wanted() == 0) return hand_over(*caller);
    caller->socket.async_wait(Socket::wait_read,
                              [this, weak = std::weak_ptr{caller}](const ErrorCode& /*error*/) {
                                if (const auto same = weak.lock()) read(same);
                              });
  }

  void hand_over(Caller& caller) {
    Site* site = find_site(caller.handshake.target());
    if (site == nullptr) return dismiss(caller, "the interface that it asked for has gone");
    if (!admits_port(*site, caller.address)) return dismiss(caller, insecure_port);
    const Settings& settings = site->local.settings;
    const Hello& offer = caller.handshake.offer();
    const auto peer = identify(offer, {.address = nid_of(caller.address, site->local.nid.net()),
                                       .port = caller.address.port(),
                                       .trust_any_port = address_.port() > last_privileged_port,
                                       .check_address = caller.address.port() > last_privileged_port
                                                            ? settings.check_address_on_high_port
                                                            : settings.check_address_on_low_port});
    if (!peer) return dismiss(caller, peer.error().message());
    ErrorCode ignored;
    site->deliver(site->local.node.worker_of(*peer), {.kind = Connector::Event::offered,
                                                      .peer = *peer,
                                                      .stream = caller.socket.release(ignored),
                                                      .hello = offer});
    callers_.erase(caller.place);
  }

  void dismiss(Caller& caller, std::string_view why) {
    sites_.front()->turned_away(describe(caller.address), why);
    callers_.erase(caller.place);
  }

  static bool admits_port(const Site& site, const Address& from) {
    return site.local.settings.accept == AcceptPolicy::all || from.port() <= last_privileged_port;
  }
  static constexpr std::string_view insecure_port =
      "accept=secure admits only source ports below 1024";

  Address address_;
  Socket socket_;
  asio::steady_timer pause_;
  std::vector<Site*> sites_;
  std::list<std::shared_ptr<Caller>> callers_;  // Oldest first.
};

}  // namespace ulnet::tcp
