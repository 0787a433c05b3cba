// The public handle of an Exchange, which also guards against its misuse.
#include <cstdio>

#include "lnet/rpc/dispatcher.hpp"
#include "lnet/rpc/relay.hpp"

namespace ulnet::rpc {
namespace {

void complain_of_empty(const char* call) {
  std::fprintf(stderr, "ulnet: Request::%s() on a request that has been answered or moved\n", call);
}

Exchange& checked(Exchange* exchange, const char* call = __builtin_FUNCTION()) {
  if (exchange == nullptr) [[unlikely]] {
    complain_of_empty(call);
    std::abort();
  }
  return *exchange;
}

Errc check_usable(const Exchange* exchange) {
  if (exchange == nullptr) return Errc::invalid_argument;
  return exchange->dispatcher().is_usable() ? Errc::ok : Errc::shut_down;
}

// Empties the request. Null if it cannot be answered.
Exchange* take_to_answer(Exchange*& exchange, const char* call = __builtin_FUNCTION()) {
  Exchange* taken = std::exchange(exchange, nullptr);
  if (taken == nullptr) complain_of_empty(call);
  return check_usable(taken) == Errc::ok ? taken : nullptr;
}

}  // namespace

std::uint32_t Request::opcode() const { return checked(exchange_).header().opcode; }
Priority Request::priority() const { return checked(exchange_).header().priority; }
std::uint64_t Request::trace_id() const { return checked(exchange_).header().trace_id; }
std::span<const std::byte> Request::body() const { return checked(exchange_).body(); }
ProcessId Request::client() const { return checked(exchange_).client(); }
RequestId Request::id() const { return checked(exchange_).id(); }
bool Request::may_be_duplicate() const { return checked(exchange_).header().resent; }
TimePoint Request::deadline() const { return checked(exchange_).deadline(); }
unsigned Request::worker() const { return checked(exchange_).dispatcher().worker_index; }

bool Request::is_cancelled() const {
  return checked(exchange_).is_cancelled() || check_usable(exchange_) != Errc::ok;
}

std::uint64_t Request::bulk_source_bytes() const {
  return checked(exchange_).header().source.size_bytes;
}

std::uint64_t Request::bulk_sink_bytes() const {
  return checked(exchange_).header().sink.size_bytes;
}

Session Request::session() {
  Exchange& exchange = checked(exchange_);
  if (check_usable(exchange_) != Errc::ok) {
    return SessionState::handle(std::make_shared<SessionState>(
        ~std::uint64_t{0}, 0, exchange.client(), *exchange.dispatcher().shared->caller));
  }
  const auto& session = exchange.join_session();
  session->is_followed = true;
  return SessionState::handle(session);
}

void Request::on_cancel(std::function<void()> function) {
  Exchange& exchange = checked(exchange_);
  if (check_usable(exchange_) == Errc::ok) exchange.set_on_cancel(std::move(function));
}

Pending<> Request::read_bulk(const Sink& to, std::uint64_t offset) {
  if (const Errc error = check_usable(exchange_); error != Errc::ok) return detail::refused(error);
  return exchange_->transfer(wire::Channel::source, to.fragments(), offset);
}

Pending<> Request::write_bulk(const Source& from, std::uint64_t offset) {
  if (const Errc error = check_usable(exchange_); error != Errc::ok) return detail::refused(error);
  return exchange_->transfer(wire::Channel::sink, from.fragments(), offset);
}

Forwarding Request::forward(Client& client, const Call& next, const Sink& buffer,
                            std::uint64_t offset) {
  if (const Errc error = check_usable(exchange_); error != Errc::ok) {
    return {detail::refused(error), detail::refused<Reply>(error)};
  }
  return Relay::forward(*exchange_, client.caller_, next, buffer.fragments(), offset);
}

void Request::reply(const Source& body, std::int32_t status) {
  if (Exchange* exchange = take_to_answer(exchange_)) exchange->reply(body.fragments(), status);
}

void Request::fail(Errc error) {
  if (Exchange* exchange = take_to_answer(exchange_)) exchange->fail_for_handler(error);
}

}  // namespace ulnet::rpc
