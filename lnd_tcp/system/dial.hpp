#pragma once

#include "lnd_tcp/protocol/handshake.hpp"
#include "lnd_tcp/system/asio.hpp"

namespace ulnet::tcp {

// Short enough to need none.
inline Failure out_of_memory() {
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

  void start(bool tie_to_device) {
    if (peer_.nid.address().size() != site_.local.nid.address().size()) {
      return give_up(Errc::no_route, lnd::Health::local_no_route,
                     fmt::format("{} has another kind of address", site_.local.nid));
    }
    if (!settings_.allowed_nids.contains(peer_.nid)) {
      return give_up(Errc::permission_denied, lnd::Health::remote_error,
                     fmt::format("it is not in allow_nids of {}", site_.local.nid));
    }
    const bool control = offer_.type == ConnectionType::control;
    target_ = address_of(peer_.nid, control ? settings_.accept_port : settings_.accept_port_bulk,
                         site_.device);
    auto fd = connect(tie_to_device);
    if (!fd) return give_up(fd.error());
    if (ErrorCode error; socket_.assign(target_.protocol(), fd->get(), error)) {
      return give_up(errc_from_errno(error.value()), lnd::Health::local_error, error.message());
    }
    fd->release();
    deadline_ = std::chrono::steady_clock::now() + settings_.sock_timeout;
    check_after(stall_time);
    socket_.async_wait(Socket::wait_write, then(&Dial::send_offer));
  }

 private:
  static constexpr std::uint16_t first_source_port = 512;

  std::function<void(const ErrorCode&)> then(void (Dial::*step)()) {
    return [weak = weak_from_this(), step](const ErrorCode& /*error*/) {
      const auto self = weak.lock();
      try {
        if (self) (*self.*step)();
      } catch (const std::bad_alloc&) {
        self->report_({.peer = self->peer_, .failure = out_of_memory()});
      }
    };
  }

  Result<UniqueFd> connect(bool tie_to_device) {
    const bool wants_privilege =
        settings_.privileged_ports || settings_.accept == AcceptPolicy::secure;
    if (!wants_privilege) return connect_from(0, tie_to_device);
    for (auto port = last_privileged_port; port >= first_source_port; --port) {
      if (port == settings_.accept_port || port == settings_.accept_port_bulk) continue;
      auto fd = connect_from(port, tie_to_device);
      if (fd.code() == Errc::permission_denied) {
        warn_of_source_port();
        return connect_from(0, tie_to_device);
      }
      if (fd.code() != Errc::address_in_use) return fd;
    }
    return fail(Errc::address_in_use, "every source port from {} to {} is in use",
                first_source_port, last_privileged_port);
  }

  Result<UniqueFd> connect_from(std::uint16_t port, bool tie_to_device) {
    auto fd = open_socket(site_, tie_to_device);
    if (!fd) return fd;
    // Either way a port is shared between destinations; there are only 512 low ones.
    enable_option(fd->get(), SOL_SOCKET, SO_REUSEADDR);
    enable_option(fd->get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT);
    const Address source = address_of(site_.local.nid, port, site_.device);
    if (::bind(fd->get(), source.data(), source.size()) != 0) {
      const int error = errno;  // Asio's formatting clears it.
      return fail_errno(error, "cannot bind to {}", describe(source));
    }
    if (::connect(fd->get(), target_.data(), target_.size()) == 0 || errno == EINPROGRESS) {
      return fd;
    }
    if (errno == EADDRNOTAVAIL) return fail(Errc::address_in_use, "no source port is free");
    return connect_error(errno);
  }

  void warn_of_source_port() {
    if (std::exchange(site_.warned_of_source_port, true)) return;
    site_.local.node.log(
        LogLevel::warning,
        fmt::format("{} dials from a high port, as it lacks CAP_NET_BIND_SERVICE; peers with "
                    "accept=secure, the kernel's default, will hang up on it",
                    site_.local.nid));
  }

  Error connect_error(int error) const {
    if (error != ECONNREFUSED) return {errc_from_errno(error), errno_text(error)};
    return fail(Errc::connection_refused, "connection refused; nothing listens on port {} there",
                target_.port());
  }

  void send_offer() {
    const int fd = socket_.native_handle();
    int error = 0;
    socklen_t size = sizeof error;
    ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
    ErrorCode ignored;
    source_port_ = socket_.local_endpoint(ignored).port();
    if (error != 0) return give_up(connect_error(error));
    // A node that nobody can dial, or whose word is not taken, goes by its port.
    anonymous_ = source_port_ > last_privileged_port &&
                 (settings_.privileged_ports || settings_.accept == AcceptPolicy::none);
    // So does one that calls the process that listens on its own NID.
    anonymous_ = anonymous_ || peer_.nid == site_.local.nid;
    if (anonymous_) offer_.source.pid = user_pid_flag | source_port_;
    handshake_.emplace(offer_, peer_);
    if (!write_handshake(fd, nullptr, site_.tls ? handshake_->request() : handshake_->opening())) {
      return give_up({Errc::connection_lost, {}});
    }
    if (!site_.tls) return read_answer();
    auto session =
        TlsSession::start(site_.tls->current(), fd, TlsSession::Side::caller,
                          settings_.typed_connections && !anonymous_ && offer_.version > 2);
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
    tls_->send(handshake_->hello());
    read_answer();
  }

  void read_answer() {
    const auto result = read_handshake(socket_.native_handle(), tls_.get(), *handshake_,
                                       [&] { return handshake_->wanted() == 0; });
    if (!result) return give_up(result.error());
    if (handshake_->wanted() != 0) {
      return socket_.async_wait(Socket::wait_read, then(&Dial::read_answer));
    }
    ErrorCode ignored;
    report_({.kind = Connector::Event::answered,
             .peer = peer_,
             .stream = socket_.release(ignored),
             .hello = handshake_->answer(),
             .anonymous = anonymous_,
             .tls = std::move(tls_)});
  }

  void check_after(Duration delay) {
    timer_.expires_at(std::min(deadline_, std::chrono::steady_clock::now() + delay));
    timer_.async_wait(then(&Dial::check));
  }

  void check() {
    if (std::chrono::steady_clock::now() >= deadline_) {
      return give_up(Errc::timed_out, lnd::Health::network_timeout,
                     fmt::format("timed out; port {} {} within sock_timeout", target_.port(),
                                 handshake_ ? "accepted, but sent no HELLO" : "did not answer"));
    }
    // A peer whose TCP has taken our offer is only slow.
    if (!handshake_ || socket_health(socket_.native_handle()).retrying) {
      report_({.kind = Connector::Event::stalled, .peer = peer_});
    }
    check_after(stall_repeat);
  }

  // A listener hangs up without a word, so we can only list the reasons that it may have had.
  std::string explain_hang_up() const {
    std::string text = fmt::format(
        "it hung up in the handshake (our source port was {}); it may not have that NID, or not "
        "believe or allow {}",
        source_port_, site_.local.nid);
    if (source_port_ > last_privileged_port) {
      text +=
          ", or have accept=secure, which needs a source port below 1024 and so "
          "CAP_NET_BIND_SERVICE here";
    }
    if (site_.tls) text += ", or not use TLS";
    return text;
  }

  void give_up(const Error& error) {
    switch (error.code) {
      case Errc::connection_lost:
        return give_up(error.code, lnd::Health::remote_dropped, explain_hang_up());
      case Errc::connection_refused:
      case Errc::unreachable:
      case Errc::no_route:
      case Errc::network_down:
        return give_up(error.code, lnd::Health::remote_dropped, error.message());
      case Errc::timed_out:
        return give_up(error.code, lnd::Health::network_timeout, error.message());
      case Errc::permission_denied:
        if (!handshake_) return give_up(error.code, lnd::Health::local_error, error.message());
        // Only an admin can mend it, who may never see the status of a message.
        site_.local.node.log(LogLevel::warning,
                             fmt::format("{} cannot connect to {}: {}", site_.local.nid, peer_.nid,
                                         error.message()));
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
  Address target_;
  TimePoint deadline_;
  std::uint16_t source_port_ = 0;
  bool anonymous_ = false;
  std::optional<ActiveHandshake> handshake_;
  std::shared_ptr<TlsSession> tls_;
};

}  // namespace ulnet::tcp
