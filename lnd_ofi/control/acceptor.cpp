#include "lnd_ofi/control/acceptor.hpp"

#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <ulnet/lnd/addresses.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::ofi {
namespace {

// How long to leave callers in the backlog when there is no descriptor or memory for them.
constexpr std::chrono::milliseconds shortage_pause{100};

std::string cause_of(Refusal why, const Notice& hello) {
  switch (why) {
    case Refusal::wrong_nid:
      return fmt::format("it asked for {}", hello.destination);
    case Refusal::wrong_address:
      return fmt::format("it claimed to be {}", hello.source);
    case Refusal::unprivileged:
      return "it called from a port above 1023";
    default:
      return fmt::format("it uses the provider {}", hello.protocol);
  }
}

}  // namespace

Acceptor::~Acceptor() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  ::eventfd_write(bell_.get(), 1);
  thread_.join();
}

Result<void> Acceptor::start() {
  auto listener = listen_for_callers(site_.settings);
  if (!listener) return listener.error();
  listener_ = *std::move(listener);
  bell_.reset(::eventfd(0, EFD_CLOEXEC));
  epoll_.reset(::epoll_create1(EPOLL_CLOEXEC));
  if (!watch(bell_.get(), nullptr) || !watch(listener_.get(), nullptr)) {
    return fail_errno(errno, "cannot wait for the callers of {}", site_.settings.nid);
  }
  try {
    thread_ = lnd::start_control_thread("ulnet-ofi", [this] { run(); });
  } catch (const std::system_error& error) {
    return fail_errno(error.code().value(), "cannot start the thread of {}", site_.settings.nid);
  }
  return {};
}

bool Acceptor::watch(int fd, void* owner) {
  epoll_event event{EPOLLIN, {owner}};
  return ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void Acceptor::run() {
  constexpr std::chrono::milliseconds sweep_period{250};
  for (TimePoint next_sweep{}; !stopping_;) {
    // One at a time, since a new caller may push out another.
    epoll_event event{};
    const int timeout_ms = room_.size() == 0 ? -1 : static_cast<int>(sweep_period.count());
    const auto step = [&] {
      event.data.ptr != nullptr ? hear(*static_cast<Caller*>(event.data.ptr)) : accept_callers();
    };
    if (::epoll_wait(epoll_.get(), &event, 1, timeout_ms) == 1 && !if_memory_allows(step)) {
      std::this_thread::sleep_for(shortage_pause);
    }
    if (const TimePoint now = TimePoint::clock::now(); now >= next_sweep) {
      next_sweep = now + sweep_period;
      room_.leave_if([&](const Caller& each) { return each.deadline <= now; });
    }
  }
}

void Acceptor::accept_callers() {
  sockaddr_in from{};
  socklen_t size = sizeof from;
  UniqueFd socket{::accept4(listener_.get(), reinterpret_cast<sockaddr*>(&from), &size,
                            SOCK_NONBLOCK | SOCK_CLOEXEC)};
  if (!socket) {
    if (errno == EAGAIN || errno == ECONNABORTED) return;
    site_.node.log(LogLevel::warning,
                   fail_errno(errno, "{}: cannot accept a caller", site_.settings.nid).message());
    return std::this_thread::sleep_for(shortage_pause);
  }
  const auto caller = std::make_shared<Caller>(
      Caller{Line{std::move(socket)}, Nid{site_.settings.nid.net(), ntohl(from.sin_addr.s_addr)},
             ntohs(from.sin_port), TimePoint::clock::now() + site_.settings.handshake_time});
  caller->ticket = room_.enter(caller->address, caller);
  if (!watch(caller->line.fd(), caller.get())) return room_.leave(caller->ticket);
  if (room_.size() > site_.settings.admission.max_handshakes) {
    ++tally_.callers_refused;
    room_.leave(room_.next_to_leave().ticket);
  }
}

void Acceptor::hear(Caller& waiting) {
  const auto heard = waiting.line.read();
  if (heard && !*heard) return;
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, waiting.line.fd(), nullptr);
  Caller caller = std::move(waiting);
  room_.leave(caller.ticket);

  if (heard.code() == Errc::protocol_error) {
    return turn_away(caller, Refusal::none, heard.error().message());
  }
  if (!heard) return;
  const Notice& hello = **heard;
  if (hello.type != NoticeType::hello) return turn_away(caller, Refusal::none, "it sent no hello");
  if (const Refusal why = judge(caller, hello); why != Refusal::none) {
    return turn_away(caller, why, cause_of(why, hello));
  }
  const auto permit = admission_.admit(caller.address, hello.source);
  if (!permit) {
    const bool is_full = permit.code() == Errc::limit_reached;
    return turn_away(caller, is_full ? Refusal::too_many : Refusal::not_allowed,
                     permit.error().message());
  }
  const unsigned home = site_.node.worker_of(caller_of(hello));
  site_.workers[home].calls.post(
      std::make_shared<Call>(Call{std::move(caller.line), hello, *permit}));
  site_.node.wake(home);
}

Refusal Acceptor::judge(const Caller& caller, const Notice& hello) const {
  const Nid& own = site_.settings.nid;
  if (hello.destination != own) return Refusal::wrong_nid;
  if (hello.source != caller.address || (hello.listens && hello.source == own)) {
    return Refusal::wrong_address;
  }
  if (site_.settings.is_privileged() && caller.port >= 1024) return Refusal::unprivileged;
  return hello.protocol == site_.provider.protocol ? Refusal::none : Refusal::other_protocol;
}

void Acceptor::turn_away(const Caller& caller, Refusal why, std::string_view cause) {
  ++tally_.callers_refused;
  site_.refuse(caller.line, why);
  site_.node.log(LogLevel::warning,
                 fmt::format("{}: refused a caller at {}: {}", site_.settings.nid,
                             lnd::address_text(caller.address), cause));
}

}  // namespace ulnet::ofi
