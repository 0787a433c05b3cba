#include "lustre_client/rpc/connection.hpp"

#include <algorithm>

#include "lustre_client/wire/replies.hpp"

namespace ulnet::lustre {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_exchanges = 32;

// A late reply must match nothing, even one that was meant for an earlier process on this NID. So
// XIDs follow the clock. Servers take the low bits of an XID for the number of a piece of bulk.
std::uint64_t next_xid() {
  static std::atomic<std::uint64_t> count =
      std::chrono::system_clock::now().time_since_epoch() / 1us;
  return ++count * 128;
}

std::string status_text(std::int32_t status) {
  return errno_text(static_cast<int>(errc_from_status(status)));
}

bool asks_for_reconnect(std::int32_t status) { return status == -ENOTCONN || status == -ENODEV; }
bool asks_for_patience(std::int32_t status) { return status == -EAGAIN || status == -EINPROGRESS; }

}  // namespace

std::string random_uuid(Node& node) {
  const std::string hex = fmt::format("{:016x}{:016x}", node.draw_secret(), node.draw_secret());
  return fmt::format("{}-{}-{}-{}-{}", hex.substr(0, 8), hex.substr(8, 4), hex.substr(12, 4),
                     hex.substr(16, 4), hex.substr(20));
}

Result<std::vector<Nid>> reachable_nids(Node& node, const std::vector<std::vector<Nid>>& nodes) {
  std::vector<Nid> reachable;
  std::string others;
  for (const auto& nids : nodes) {
    std::size_t local_end = reachable.size();
    for (const Nid& nid : nids) {
      if (nid.is_any() || std::ranges::find(reachable, nid) != reachable.end()) continue;
      // A server may list 0@lo, which here is the client itself.
      const auto distance = node.distance(nid);
      if (!distance || *distance == 0) {
        others += fmt::format(" {}", nid);
      } else {
        const std::size_t place = *distance == 1 ? local_end++ : reachable.size();
        reachable.insert(reachable.begin() + static_cast<std::ptrdiff_t>(place), nid);
      }
    }
  }
  if (!reachable.empty()) return reachable;
  return fail(Errc::no_route, "no interface or route of this client leads to its NIDs:{}", others);
}

Connection::Connection(Node& node, const Options& options, Target target)
    : worker_(node.worker()),
      options_(options),
      target_(std::move(target)),
      client_handle_(node.draw_secret() | 1) {}

Connection::~Connection() {
  close();
  has_closed_.wait();
}

Answer Connection::call(Request request, Duration patience, Bulk bulk) {
  const auto call = std::make_shared<Call>();
  call->request = std::move(request);
  call->bulk = std::move(bulk);
  call->patience = patience;
  Answer answer{call};
  worker_.post_for_certain([this, call] {
    call->made_at = worker_.now();
    waiting_.push_back(call);
    advance();
  });
  return answer;
}

void Connection::set_nids(std::vector<Nid> nids) {
  worker_.post_for_certain([this, nids = std::move(nids)] { target_.nids = nids; });
}

void Connection::close() {
  if (std::exchange(close_is_posted_, true)) return;
  worker_.post_for_certain([this] {
    close_by_ = worker_.now() + options_.connect_timeout;
    advance();
  });
}

void Connection::advance() {
  if (close_by_) return advance_closing();
  const TimePoint now = worker_.now();
  if (state_ == State::idle && !waiting_.empty()) {
    state_ = State::down;
    away_since_ = next_connect_ = now;
    why_away_ = "no reply";
  }
  if (state_ == State::down && now >= next_connect_) connect();
  review_waiting_calls();
  if (state_ == State::up && waiting_.empty() && now >= last_sent_ + target_.ping_interval) {
    enqueue(ping_request(target_.service));
  }
  while (state_ == State::up && !waiting_.empty() && exchanges_.size() < max_exchanges) {
    const CallPtr call = std::move(waiting_.front());
    waiting_.pop_front();
    if (!call->is_abandoned) send(call);
  }
  if (state_ == State::idle) return;
  const TimePoint soon = now + options_.pause;
  const bool is_calm = state_ == State::up && delayed_.empty();
  worker_.arm(*this, is_calm ? std::max(soon, last_sent_ + target_.ping_interval) : soon);
}

// A server logs an error for bulk that nobody takes, and for a request after the disconnect.
void Connection::advance_closing() {
  for (auto* calls : {&waiting_, &delayed_}) {
    for (const CallPtr& call : *calls) call->result.set_value(Errc::shut_down);
    calls->clear();
  }
  const bool is_connected = state_ == State::up || state_ == State::disconnecting;
  if (state_ == State::up && exchanges_.empty()) {
    state_ = State::disconnecting;
    close_by_ = worker_.now() + options_.connect_timeout;
    exchange(disconnect_request(target_.service), options_.connect_timeout, {}, [](auto) {});
  }
  if (exchanges_.empty()) {
    state_ = State::closed;
    disarm();
    // From a task, since the destructor may return as soon as the promise is kept.
    auto closed = std::make_shared<std::promise<void>>(std::move(closed_));
    return worker_.post_for_certain([closed] { closed->set_value(); });
  }
  // A first connect that is under way is likely to succeed, and then wants its disconnect.
  if (worker_.now() < *close_by_ && (is_connected || failed_connects_ == 0)) {
    return worker_.arm(*this, *close_by_);
  }
  for (Exchange& each : exchanges_) each.abort();
}

void Connection::review_waiting_calls() {
  const TimePoint now = worker_.now();
  const auto gives_up = [&](const CallPtr& call, TimePoint since, std::string_view why) {
    if (now < after(since, call->patience)) return call->is_abandoned.load();
    call->result.set_value(
        named(fail(Errc::timed_out, "unavailable for {} s: {}", (now - since) / 1s, why)));
    return true;
  };
  std::erase_if(delayed_, [&](const CallPtr& call) {
    if (gives_up(call, call->made_at, "the server asks to try again later")) return true;
    if (now >= call->not_before) waiting_.push_back(call);
    return now >= call->not_before;
  });
  if (state_ == State::up) return;
  std::erase_if(waiting_, [&](const CallPtr& call) {
    return gives_up(call, std::min(call->made_at, away_since_), why_away_);
  });
}

void Connection::exchange(const Request& request, Duration timeout, std::span<const Fragment> bulk,
                          Exchange::Done done) {
  last_sent_ = worker_.now();
  const auto seconds = static_cast<std::uint32_t>(std::max<std::int64_t>(timeout / 1s, 1));
  const Duration slack = std::min(options_.slack, timeout);
  const auto place = exchanges_.emplace(exchanges_.end(), worker_, slack);
  place->start(server_, request, {server_handle_, connect_count_, seconds, next_xid()}, bulk,
               [this, place, done = std::move(done)](Exchange::Outcome outcome) {
                 exchanges_.erase(place);
                 done(std::move(outcome));
                 advance();
               });
}

void Connection::enqueue(Request request) {
  const CallPtr& call = waiting_.emplace_front(std::make_shared<Call>());
  call->request = std::move(request);  // With no patience, it ends with this connection.
  call->made_at = worker_.now();
}

void Connection::connect() {
  state_ = State::connecting;
  server_ = target_.nids[nid_index_ % target_.nids.size()];
  ++connect_count_;
  // A busy server gets more time with each round.
  const auto rounds = static_cast<unsigned>(failed_connects_ / target_.nids.size());
  exchange(connect_request(target_.service, target_.uuid, target_.client_uuid, client_handle_),
           options_.connect_timeout * std::min(rounds + 1, 5U), {},
           [this](const Exchange::Outcome& outcome) { on_connect_reply(outcome); });
}

void Connection::on_connect_reply(const Exchange::Outcome& outcome) {
  if (outcome.is_lost) return retry_connect(outcome.reply.error().message(), true);
  if (!outcome.reply) return refuse_calls(outcome.reply.error());
  const Message& reply = outcome.reply->message;
  if (asks_for_reconnect(reply.status)) return retry_connect("the target is not there", true);
  if (asks_for_patience(reply.status) || reply.status == -EBUSY || reply.status == -EALREADY) {
    return retry_connect("the target is starting or recovering", false);
  }
  if (reply.status != 0) {
    return refuse_calls(fail(errc_from_status(reply.status), "{} refuses this client: {}", server_,
                             status_text(reply.status)));
  }
  const auto grant = decode_grant(reply);
  if (!grant) return refuse_calls(grant.error());
  grant_ = *grant;
  target_.on_grant(grant_);
  server_handle_ = reply.handle;
  if (target_.service == Service::mgs || close_by_) return become_up();
  // A target does not tell a lightweight client that it is recovering, and answers a glimpse then
  // without asking the writers, whose locks are not back yet. A statfs it refuses until the end.
  exchange(statfs_request(target_.service, false), options_.request_timeout, {},
           [this](const Exchange::Outcome& probe) { on_probe_reply(probe); });
}

void Connection::on_probe_reply(const Exchange::Outcome& outcome) {
  if (outcome.is_lost) return retry_connect(outcome.reply.error().message(), true);
  if (!outcome.reply) return refuse_calls(outcome.reply.error());
  const std::int32_t status = outcome.reply->message.status;
  if (asks_for_patience(status) || asks_for_reconnect(status)) {
    return retry_connect("the target is starting or recovering", false);
  }
  become_up();
}

void Connection::become_up() {
  state_ = State::up;
  failed_connects_ = 0;
  if (std::exchange(absence_is_logged_, false)) {
    options_.log(fmt::format("{} is available at {}", target_.uuid, server_));
  }
}

void Connection::retry_connect(const std::string& why, bool on_next_node) {
  state_ = State::down;
  why_away_ = fmt::format("{}: {}", server_, why);
  if (on_next_node) ++nid_index_;
  const std::size_t count = target_.nids.size();
  const bool ends_round = ++failed_connects_ % count == 0;
  next_connect_ = worker_.now();
  if (close_by_ || (on_next_node && !ends_round)) return;
  next_connect_ += pause_after(failed_connects_ / count);
  if (on_next_node) target_.on_missing();
  if (!std::exchange(absence_is_logged_, true)) {
    options_.log(fmt::format("waiting for {}: {}", target_.uuid, why_away_));
  }
}

void Connection::refuse_calls(const Error& why) {
  state_ = State::idle;
  for (auto* calls : {&waiting_, &delayed_}) {
    for (const CallPtr& call : *calls) call->result.set_value(named(why));
    calls->clear();
  }
}

// After the next connect, the server drops what it still has of these exchanges without a word.
void Connection::lose(const std::string& why) {
  state_ = State::down;
  why_away_ = fmt::format("{}: {}", server_, why);
  // A request that fails after each good connect must not spin.
  const bool is_recent = worker_.now() - away_since_ < options_.pause;
  away_since_ = worker_.now();
  next_connect_ = away_since_ + (is_recent ? options_.pause : Duration{});
  for (Exchange& each : exchanges_) each.abort();
}

void Connection::send(const CallPtr& call) {
  if (const auto fits = fit_to_grant(call->request, grant_); !fits) {
    return call->result.set_value(named(fits.error()));
  }
  const Duration expected = server_estimate_ * 5 / 4 + options_.connect_timeout;
  exchange(call->request, std::max(options_.request_timeout, expected), call->bulk.fragments,
           [this, call, count = connect_count_](Exchange::Outcome outcome) {
             on_reply(call, count, std::move(outcome));
           });
}

void Connection::on_reply(const CallPtr& call, std::uint32_t connect_count,
                          Exchange::Outcome outcome) {
  const std::int32_t status = outcome.reply ? outcome.reply->message.status : 0;
  if (outcome.is_lost || asks_for_reconnect(status)) {
    if (state_ == State::up && connect_count == connect_count_) {
      lose(outcome.is_lost ? outcome.reply.error().message() : "the server has dropped the client");
    }
    return waiting_.push_front(call);
  }
  std::size_t& room = call->request.reply_buffer_bytes;
  if (outcome.needed_bytes > room && outcome.needed_bytes <= max_message_bytes) {
    room = std::bit_ceil(outcome.needed_bytes);
    return waiting_.push_front(call);
  }
  if (!outcome.reply) return call->result.set_value(named(outcome.reply.error()));

  const Message& reply = outcome.reply->message;
  server_estimate_ = std::chrono::seconds{std::min(reply.timeout_seconds, 600U)};
  if (asks_for_patience(status)) {
    call->not_before = worker_.now() + pause_after(++call->delays);
    return delayed_.push_back(call);
  }
  if (status < 0) {
    return call->result.set_value(Error{errc_from_status(status), status_text(status), true});
  }
  if (const auto lock = granted_lock(reply); lock && state_ == State::up) {
    enqueue(cancel_request(target_.service, *lock));
  }
  call->result.set_value(std::move(outcome.reply));
}

Error Connection::named(const Error& error) const {
  return fail(error.code, "{}: {}", target_.uuid, error.message());
}

Duration Connection::pause_after(unsigned failures) const {
  return options_.pause * (1U << (std::clamp(failures, 1U, 5U) - 1));
}

}  // namespace ulnet::lustre
