#pragma once

#include <poll.h>
#include <sys/random.h>

#include "lnd_tcp/system/asio.hpp"

namespace ulnet::tcp {

// Short enough to need none.
inline lnd::Failure out_of_memory() {
  return {Errc::no_memory, lnd::Health::local_error, "out of memory"};
}

// One outgoing connection, from connect() to the peer's HELLO. Destroying it cancels it.
class Dial : public std::enable_shared_from_this<Dial> {
 public:
  // `report` gets the events, and may destroy the dial on any but `stalled`.
  Dial(asio::io_context& io, Site& site, const ProcessId& peer, const Hello& offer,
       std::function<void(Connector::Event)> report)
      : site_(site),
        settings_(site.local.settings),
        peer_(peer),
        offer_(offer),
        report_(std::move(report)),
        socket_(io),
        timer_(io) {}
  Dial(const Dial&) = delete;
  // A socket that lingered would keep a client from dialling from its own port again.
  ~Dial() {
    if (ErrorCode ignored; socket_.is_open()) socket_.set_option(Socket::linger{true, 0}, ignored);
  }

  void start(bool tie_to_device) {
    if (peer_.nid.address().size() != site_.local.nid.address().size()) {
      return give_up(Errc::no_route, lnd::Health::local_no_route,
                     fmt::format("{} has another kind of address", site_.local.nid));
    }
    if (!settings_.limits.allowed_nids.contains(peer_.nid)) {
      return give_up(Errc::permission_denied, lnd::Health::remote_error,
                     fmt::format("it is not in allow_nids of {}", site_.local.nid));
    }
    const bool control = offer_.type == ConnectionType::control;
    port_ = control ? settings_.accept_port : settings_.accept_port_bulk;
    tie_to_device_ = tie_to_device;
    deadline_ = std::chrono::steady_clock::now() + settings_.sock_timeout;
    check_after(lnd::stall_time);
    connect();
  }

 private:
  // TCP doubles the pause between its SYNs, and would find a host that is back up to 32 s late.
  // A new socket sends them at 0, 1 and 3 s at least, so replacing it keeps the gaps to 2 s.
  static constexpr std::chrono::seconds unanswered_socket_life{4};

  void connect() {
    const bool first = site_.own_port && !gives_name(offer_);
    auto fd = connect_socket({site_.local.nid, peer_.nid, port_, site_.device.index,
                              tie_to_device_ ? site_.device.name : ""},
                             settings_, first ? local_port(site_.own_port->get()) : 0);
    if (!fd) return give_up(fd.error());
    source_port_ = local_port(fd->get());
    if (source_port_ > last_privileged_port && settings_.wants_low_port() &&
        !std::exchange(site_.warned_of_source_port, true)) {
      site_.local.log(LogLevel::warning,
                      "dials from a high port, as it lacks CAP_NET_BIND_SERVICE; peers with "
                      "accept=secure, the kernel's default, will hang up on it");
    }
    if (ErrorCode error; socket_.assign(protocol_of(peer_.nid), fd->get(), error)) {
      return give_up(errc_from_errno(error.value()), lnd::Health::local_error, error.message());
    }
    fd->release();
    socket_opened_ = std::chrono::steady_clock::now();
    socket_.async_wait(Socket::wait_write, then(&Dial::send_offer));
  }

  // A socket that has connected or failed is about to reach send_offer().
  bool needs_new_socket() {
    pollfd state{socket_.native_handle(), POLLOUT, 0};
    return !handshake_ &&
           std::chrono::steady_clock::now() - socket_opened_ >= unanswered_socket_life &&
           ::poll(&state, 1, 0) == 0;
  }

  std::function<void(const ErrorCode&)> then(void (Dial::*step)()) {
    return [weak = weak_from_this(), step](const ErrorCode& error) {
      if (error == asio::error::operation_aborted) return;
      const auto self = weak.lock();
      try {
        if (self) (*self.*step)();
      } catch (const std::bad_alloc&) {
        self->report_({.peer = self->peer_, .failure = out_of_memory()});
      }
    };
  }

  void send_offer() {
    const int fd = socket_.native_handle();
    if (const int error = socket_error(fd))
      return give_up({errc_from_errno(error), errno_text(error)});
    // A node that nobody can dial, or whose word is not taken, goes by its port. So does one that
    // calls the process that listens on its own NID.
    const bool is_privileged = source_port_ <= last_privileged_port;
    site_.goes_by_port = settings_.anonymous || (!is_privileged && settings_.goes_by_high_port());
    const bool anonymous = site_.goes_by_port || peer_.nid == site_.local.nid;
    if (anonymous && !gives_name(offer_)) {
      // Low ports change hands between connections, so none of them can be a lasting name.
      const bool names_held_port = is_privileged && site_.own_port;
      offer_.source.pid =
          user_pid_flag | (names_held_port ? local_port(site_.own_port->get()) : source_port_);
      offer_.destination.pid = user_pid_flag;
      if (::getrandom(&offer_.source_incarnation, sizeof offer_.source_incarnation, 0) < 0) {
        return give_up(fail_errno(errno, "cannot draw a secret"));
      }
    }
    handshake_.emplace(offer_, peer_);
    const Bytes first = site_.tls ? encode(AcceptorRequest::to(peer_.nid)) : handshake_->opening();
    if (!write_handshake(fd, nullptr, first)) return give_up({Errc::connection_lost, {}});
    if (!site_.tls) return read_answer();
    auto session =
        TlsSession::start(site_.tls->current(), fd, TlsSession::Side::caller,
                          settings_.typed_connections && !anonymous && offer_.version > 2);
    if (!session) return give_up(session.error());
    tls_ = *std::move(session);
    secure();
  }

  void secure() {
    const auto need = tls_->shake_hands();
    if (!need) return give_up(need.error());
    if (*need != TlsSession::Need::nothing) {
      return socket_.async_wait(wait_for(*need), then(&Dial::secure));
    }
    if (const auto proven = tls_->check_peer_is(peer_.nid); !proven) {
      tls_->refuse(proven.error().message());
      return give_up(proven.error());
    }
    // If it has hung up on our certificate, its reason is still there to be read.
    tls_->send(encode(offer_));
    read_answer();
  }

  void read_answer() {
    const auto result = read_handshake(socket_.native_handle(), tls_.get(), *handshake_,
                                       [&] { return handshake_->wanted() == 0; });
    if (!result) return give_up(result.error());
    if (handshake_->wanted() != 0) {
      return socket_.async_wait(Socket::wait_read, then(&Dial::read_answer));
    }
    const bool is_first =
        offer_.type == ConnectionType::control || offer_.type == ConnectionType::any;
    const bool may_share_memory =
        settings_.shared_memory && is_first && is_local_address(peer_.nid);
    ErrorCode ignored;
    report_({.kind = Connector::Event::answered,
             .peer = peer_,
             .stream = socket_.release(ignored),
             .hello = handshake_->answer(),
             .secret = asks_for_name(offer_) ? offer_.source_incarnation : 0,
             .may_share_memory = may_share_memory,
             .tls = std::move(tls_)});
  }

  void check_after(Duration delay) {
    timer_.expires_at(std::min(deadline_, std::chrono::steady_clock::now() + delay));
    timer_.async_wait(then(&Dial::check));
  }

  void check() {
    if (std::chrono::steady_clock::now() >= deadline_) {
      return give_up(Errc::timed_out, lnd::Health::network_timeout,
                     fmt::format("timed out; port {} {} within sock_timeout", port_,
                                 handshake_ ? "accepted, but sent no HELLO" : "did not answer"));
    }
    // A peer whose TCP has taken our offer is only slow.
    if (!handshake_ || socket_health(socket_.native_handle()).retrying) {
      report_({.kind = Connector::Event::stalled, .peer = peer_});
    }
    check_after(lnd::stall_repeat);
    if (!needs_new_socket()) return;
    ErrorCode ignored;
    close_socket(socket_.release(ignored), true);
    connect();
  }

  // A listener hangs up without a word, so we can only list the reasons that it may have had.
  std::string explain_hang_up() const {
    const char* port =
        ", or have accept=secure, which needs a source port below 1024 and so CAP_NET_BIND_SERVICE "
        "here";
    return fmt::format(
        "it hung up in the handshake (our source port was {}); it may not have that NID, or not "
        "believe or allow {}{}{}",
        source_port_, site_.local.nid, source_port_ > last_privileged_port ? port : "",
        site_.tls ? ", or not use TLS" : "");
  }

  void give_up(const Error& error) {
    switch (error.code) {
      case Errc::connection_lost:
        return give_up(error.code, lnd::Health::remote_dropped, explain_hang_up());
      case Errc::connection_refused:
        return give_up(error.code, lnd::Health::remote_dropped,
                       fmt::format("connection refused; nothing listens on port {} there", port_));
      case Errc::unreachable:
      case Errc::no_route:
      case Errc::network_down:
        return give_up(error.code, lnd::Health::remote_dropped, error.message());
      case Errc::timed_out:
        return give_up(error.code, lnd::Health::network_timeout, error.message());
      case Errc::permission_denied:
        if (!handshake_) return give_up(error.code, lnd::Health::local_error, error.message());
        // Only an admin can mend it, who may never see the status of a message.
        site_.local.log(LogLevel::warning, "cannot connect to {}: {}", peer_.nid, error.message());
        return give_up(error.code, lnd::Health::remote_error, error.message());
      case Errc::protocol_error:
      case Errc::not_supported:
        return give_up(Errc::protocol_error, lnd::Health::remote_error, error.message());
      default:
        return give_up(error.code, lnd::Health::local_error, error.message());
    }
  }

  void give_up(Errc status, lnd::Health health, std::string_view why) {
    report_({.kind = Connector::Event::failed,
             .peer = peer_,
             .failure = {status, health, fmt::format("cannot connect to {}: {}", peer_.nid, why)}});
  }

  Site& site_;
  const Settings& settings_;
  ProcessId peer_;
  Hello offer_;
  std::function<void(Connector::Event)> report_;
  Socket socket_;
  asio::steady_timer timer_;
  TimePoint deadline_, socket_opened_;
  bool tie_to_device_ = false;
  std::uint16_t port_ = 0, source_port_ = 0;
  std::optional<ActiveHandshake> handshake_;
  std::shared_ptr<TlsSession> tls_;
};

}  // namespace ulnet::tcp
