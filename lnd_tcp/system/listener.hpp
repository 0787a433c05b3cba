#pragma once

#include <fcntl.h>
#include <sys/resource.h>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/lnd/waiting_room.hpp>

#include "lnd_tcp/system/asio.hpp"
#include "lnd_tcp/system/device.hpp"

namespace ulnet::tcp {

// An IP address, as its NID on tcp0, and a port.
using Address = std::pair<Nid, std::uint16_t>;

inline std::string describe(const Address& address) {
  return fmt::format("{} port {}", lnd::address_text(address.first), address.second);
}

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
    callers_.leave_if([&](const Caller& each) { return sites_.empty() || each.site == &site; });
    if (!sites_.empty()) return;
    ErrorCode ignored;
    ::shutdown(socket_.native_handle(), SHUT_RDWR);  // A forked child may hold the socket too.
    socket_.close(ignored);
    pause_.cancel();
  }

  bool unused() const { return sites_.empty(); }

 private:
  struct Caller {
    Socket socket;
    asio::steady_timer deadline;
    Address address;
    PassiveHandshake handshake;
    lnd::WaitingRoom<Caller>::Ticket ticket{};
    Site* site = nullptr;  // Once it has named one.
    std::shared_ptr<TlsSession> tls{};
    bool secured = false;
  };
  static constexpr int max_accepts_per_turn = 32;
  // Callers may not take the process's last descriptors, which its dials and files need.
  static constexpr rlim_t reserved_descriptors = 64;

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
    } else if (error == EADDRINUSE && !has_listener(address_.first, address_.second)) {
      // The kernel's sockets lack SO_REUSEADDR, so they keep the port through TIME_WAIT.
      advice =
          "; no listener is visible there, so a connection may still have the accept_port. After "
          "kernel LNet stops, its closed connections keep the port for a minute";
    } else if (error == EADDRINUSE) {
      advice =
          "; another node, or kernel LNet, holds the port. Give this one its own address, or the "
          "net another accept_port (--port)";
    }
    return fail(errc_from_errno(error), "cannot listen on {}: {}{}", describe(address_),
                errno_text(error), advice);
  }

  Result<void> open(const Site& site) {
    const bool tied = site.bind_device.value_or(site.device.shares_subnet && !site.device.arp_flux);
    auto fd = open_socket(site.local.nid, site.local.settings, tied ? site.device.name : "");
    if (!fd) return fd.error();
    if (const int error =
            bind_socket(fd->get(), site.local.nid, address_.second, site.device.index))
      return explain(error);
    if (::listen(fd->get(), site.local.settings.accept_backlog) != 0) return explain(errno);
    ErrorCode error;
    if (socket_.assign(protocol_of(address_.first), fd->get(), error))
      return explain(error.value());
    fd->release();
    return {};
  }

  std::function<void(const ErrorCode&)> then_accept() {
    return [self = shared_from_this()](const ErrorCode& error) {
      try {
        if (error != asio::error::operation_aborted && !self->unused()) self->accept();
      } catch (const std::bad_alloc&) {
        self->pause(ENOMEM);
      }
    };
  }
  void await_callers() { socket_.async_wait(Socket::wait_read, then_accept()); }

  void accept() {
    for (int i = 0; i < max_accepts_per_turn; ++i) {
      asio::ip::tcp::endpoint from;
      auto size = static_cast<socklen_t>(from.capacity());
      UniqueFd fd{
          ::accept4(socket_.native_handle(), from.data(), &size, SOCK_CLOEXEC | SOCK_NONBLOCK)};
      if (fd) {
        greet(std::move(fd), {*lnd::nid_of(*from.data(), address_.first.net()), from.port()});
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
    const bool makes_room = callers_.size() != 0;
    if_memory_allows([&] {
      if (makes_room) dismiss(callers_.next_to_leave(), "its place was needed for a newer caller");
      sites_.front()->local.node.log(
          LogLevel::error,
          fmt::format("cannot accept on {}: {}{}", describe(address_), errno_text(error),
                      error == EMFILE ? "; see ulimit -n" : ""));
    });
    pause_.expires_after(std::chrono::milliseconds{makes_room ? 0 : 100});
    with_reserve([&] { pause_.async_wait(then_accept()); });  // Nothing else would wake us again.
  }

  // A new descriptor is the lowest that is free, so all below it are taken.
  static bool is_reserved(int fd) {
    rlimit files{};
    return ::getrlimit(RLIMIT_NOFILE, &files) == 0 &&
           static_cast<rlim_t>(fd) >=
               files.rlim_cur - std::min(reserved_descriptors, files.rlim_cur / 8);
  }

  void greet(UniqueFd fd, const Address& from) {
    Site& first = *sites_.front();
    const auto admits = [&](const Site* site) { return admits_port(*site, from); };
    if (std::ranges::none_of(sites_, admits))
      return first.turned_away(describe(from), insecure_port);
    if (is_reserved(fd.get()) && callers_.size() != 0) {
      dismiss(callers_.next_to_leave(), "its descriptor was needed for a newer caller");
      if (UniqueFd lower{::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0)}) fd = std::move(lower);
    }
    if (is_reserved(fd.get())) {
      return first.turned_away(describe(from), "descriptors are running out; see ulimit -n");
    }
    if (callers_.size() >= first.local.settings.limits.max_handshakes) {
      dismiss(callers_.next_to_leave(), "it was the slowest of max_handshakes callers");
    }
    PassiveHandshake handshake{[this](const Nid& nid) {
      const Site* site = find_site(nid);
      return site != nullptr ? std::optional{site->local.incarnation} : std::nullopt;
    }};
    auto caller = std::make_shared<Caller>(Caller{Socket{socket_.get_executor()},
                                                  asio::steady_timer{socket_.get_executor()}, from,
                                                  std::move(handshake)});
    if (ErrorCode error; caller->socket.assign(protocol_of(address_.first), fd.get(), error)) {
      return first.turned_away(describe(from), error.message());
    }
    fd.release();
    caller->deadline.expires_after(first.local.settings.accept_timeout);
    // A caller lives only while it is in our room, so its handlers find us alive too.
    caller->deadline.async_wait([this, weak = std::weak_ptr{caller}](const ErrorCode& /*error*/) {
      // If this thread was the slow one, the rest of the handshake is waiting in the socket.
      if (const auto late = weak.lock()) if_memory_allows([&] { serve(late); });
      if (const auto late = weak.lock()) dismiss(*late, "no handshake within accept_timeout");
    });
    caller->ticket = callers_.enter(from.first, caller);
    serve(caller);
  }

  // If memory runs out in here, the caller's deadline ends it.
  void serve(const std::shared_ptr<Caller>& caller) {
    const auto need = advance(*caller);
    if (!need) {
      const Bytes& farewell = caller->handshake.farewell();
      if (!farewell.empty())
        write_handshake(caller->socket.native_handle(), caller->tls.get(), farewell);
      if (need.code() != Errc::connection_lost) return dismiss(*caller, need.error().message());
      // Nobody was refused: a short-lived client or a port monitor has gone. That is only counted.
      ++site_of(*caller).handshakes_failed;
      return callers_.leave(caller->ticket);
    }
    if (*need != TlsSession::Need::nothing) {
      return caller->socket.async_wait(
          wait_for(*need), [this, weak = std::weak_ptr{caller}](const ErrorCode& /*error*/) {
            if (const auto same = weak.lock()) serve(same);
          });
    }
    if (const auto admitted = hand_over(*caller); !admitted) {
      if (caller->tls) caller->tls->refuse(admitted.error().message());
      dismiss(*caller, admitted.error().message());
    }
  }

  // The acceptor request; then TLS, if the interface that it names has it; then the HELLO.
  Result<TlsSession::Need> advance(Caller& caller) {
    const int fd = caller.socket.native_handle();
    PassiveHandshake& handshake = caller.handshake;
    auto read = read_handshake(fd, nullptr, handshake, [&] { return handshake.has_target(); });
    if (!read) return read.error();
    if (!handshake.has_target()) return TlsSession::Need::input;
    if (caller.site == nullptr) caller.site = find_site(handshake.target());
    if (!admits_port(*caller.site, caller.address)) {
      return Error{Errc::permission_denied, std::string{insecure_port}};
    }
    if (caller.site->tls && !caller.secured) {
      auto need = secure(caller);
      if (!need || *need != TlsSession::Need::nothing) return need;
      caller.secured = true;
    }
    read = read_handshake(fd, caller.tls.get(), handshake, [&] { return handshake.wanted() == 0; });
    if (!read) return read.error();
    return handshake.wanted() == 0 ? TlsSession::Need::nothing : TlsSession::Need::input;
  }

  static Result<TlsSession::Need> secure(Caller& caller) {
    const int fd = caller.socket.native_handle();
    if (!caller.tls) {
      std::byte first{};
      const auto size = receive_plain(fd, {&first, 1}, MSG_PEEK);
      if (!size) return size.error();
      if (*size == 0) return TlsSession::Need::input;
      if (!is_tls_record(first)) {
        write_handshake(fd, nullptr, tls_required_alert());
        return fail(Errc::permission_denied, "it does not use TLS, which this interface requires");
      }
      const bool anonymous = caller.site->local.settings.privileged_ports &&
                             caller.address.second > last_privileged_port;
      auto session = TlsSession::start(caller.site->tls->current(), fd, TlsSession::Side::listener,
                                       !anonymous);
      if (!session) return session.error();
      caller.tls = *std::move(session);
    }
    return caller.tls->shake_hands();
  }

  Result<void> hand_over(Caller& caller) {
    Site& site = *caller.site;
    const Hello& offer = caller.handshake.offer();
    const Settings& settings = site.local.settings;
    const bool low_port = caller.address.second <= last_privileged_port;
    const bool lenient = low_port && settings.lenient_on_low_port;
    const Origin origin{
        *Nid::from_address(site.local.nid.net(), caller.address.first.address()),
        caller.address.second, !settings.privileged_ports,
        low_port ? settings.check_address_on_low_port : settings.check_address_on_high_port,
        lenient ? site.device.prefix_bits : Origin{}.checked_bits};
    auto peer = identify(offer, origin);
    // Lustre 2.10 and 2.12 dial from whichever address their routes pick. We dial the NID instead.
    const bool unproven = !peer && lenient && offer.source.nid.net() == origin.address.net();
    if (unproven) {
      site.turned_away(describe(caller.address), peer.error().message());
      peer = offer.source;
    }
    if (!peer) return peer.error();
    if (auto proven = caller.tls ? caller.tls->check_peer_is(peer->nid) : Result<>{}; !proven) {
      return proven;
    }
    auto permit = site.admission.admit(origin.address, peer->nid);
    if (!permit) return permit.error();
    ErrorCode ignored;
    site.deliver({.kind = Connector::Event::offered,
                  .peer = *peer,
                  .stream = caller.socket.release(ignored),
                  .hello = offer,
                  .unproven = unproven,
                  .may_share_memory = settings.shared_memory,
                  .tls = std::move(caller.tls),
                  .permit = *std::move(permit)});
    callers_.leave(caller.ticket);
    return {};
  }

  Site& site_of(const Caller& caller) const {
    return caller.site != nullptr ? *caller.site : *sites_.front();
  }

  // It leaves first, since the log line needs memory.
  void dismiss(Caller& caller, std::string_view why) {
    Site& site = site_of(caller);
    const Address address = caller.address;
    callers_.leave(caller.ticket);
    site.turned_away(describe(address), why);
  }

  static bool admits_port(const Site& site, const Address& from) {
    return site.local.settings.accept == AcceptPolicy::all || from.second <= last_privileged_port;
  }
  static constexpr std::string_view insecure_port =
      "accept=secure admits only source ports below 1024";

  Address address_;
  Socket socket_;
  asio::steady_timer pause_;
  std::vector<Site*> sites_;
  lnd::WaitingRoom<Caller> callers_;
};

}  // namespace ulnet::tcp
