#include "lnet/discovery/pinger.hpp"

namespace ulnet::core {
namespace {

// Room for 16 large entries. Most nodes have fewer, and it travels as one small message.
constexpr std::size_t first_ping_bytes = wire::ping_buffer_capacity(16);
constexpr std::chrono::seconds repeat_period{1};

// A ping or a push, with its repeats.
struct PortalZeroExchange {
  using OnResult = std::function<void(const Event&, std::span<const std::byte>)>;

  Pinger& pinger;
  MessageType type;
  Question question;
  SharedBytes bytes;  // What a push sends; for a ping, a model of the room for the answer.
  OnResult on_result;
  bool ended = false;
  std::optional<OperationId> first{}, latest{};
};
using ExchangeRef = std::shared_ptr<PortalZeroExchange>;

// Owns the memory of one operation, and itself, until the release.
class PortalZeroOperation final : public EventHandler {
 public:
  // The first operation waits for the whole timeout, since a path may only be slow. Each repeat
  // gives way to the next.
  static Result<OperationId> start(const ExchangeRef& exchange) {
    const Question& question = exchange->question;
    const bool is_repeat = exchange->first.has_value();
    auto bytes = is_repeat && exchange->type == MessageType::get
                     ? std::make_shared<std::vector<std::byte>>(exchange->bytes->size())
                     : exchange->bytes;
    const Fragment fragment{bytes->data(), bytes->size()};
    std::unique_ptr<PortalZeroOperation> self{
        new PortalZeroOperation{exchange, std::move(bytes), is_repeat}};
    const PutRequest request{.target = question.target,
                             .portal = wire::ping_portal,
                             .match_bits = wire::ping_match_bits,
                             .fragments = {&fragment, 1},
                             .ack = true,
                             .source = question.source,
                             .timeout = question.timeout,
                             .handler = self.get(),
                             .allow_repeats = true,
                             .gateway = question.gateway};
    auto posted =
        exchange->pinger.workers.submit(exchange->type, request, question.reach, question.steering);
    if (posted) static_cast<void>(self.release());
    return posted;
  }

  void on_event(const Event& event) override {
    const bool gave_way = is_repeat_ && event.status == Errc::cancelled;
    if (event.type != EventType::unlink && event.status != Errc::shut_down && !gave_way) {
      end_exchange(event);
    }
    if (event.released) delete this;
  }

 private:
  PortalZeroOperation(ExchangeRef exchange, SharedBytes bytes, bool is_repeat)
      : exchange_(std::move(exchange)), bytes_(std::move(bytes)), is_repeat_(is_repeat) {}

  void end_exchange(const Event& event) {
    PortalZeroExchange& exchange = *exchange_;
    const std::lock_guard lock{exchange.pinger.network.mutex};
    if (std::exchange(exchange.ended, true)) return;
    if (exchange.first != exchange.latest) {
      exchange.pinger.workers.first_worker().cancel(is_repeat_ ? *exchange.first
                                                               : *exchange.latest);
    }
    const std::size_t size = std::min<std::size_t>(event.size_bytes, bytes_->size());
    with_reserve([&] { exchange.on_result(event, std::span{*bytes_}.first(size)); });
  }

  ExchangeRef exchange_;
  SharedBytes bytes_;
  bool is_repeat_;
};

void repeat_later(const ExchangeRef& exchange) {
  exchange->pinger.network.schedule(repeat_period, [weak = std::weak_ptr{exchange}] {
    const ExchangeRef exchange = weak.lock();
    if (!exchange || exchange->ended) return;
    ulnet::Worker& worker = exchange->pinger.workers.first_worker();
    // One that is still queued has not been lost.
    if (worker.has_left(*exchange->latest)) {
      if (exchange->latest != exchange->first) worker.cancel(*exchange->latest);
      const auto posted = with_reserve([&] { return PortalZeroOperation::start(exchange); });
      exchange->latest = posted ? *posted : *exchange->first;
    }
    repeat_later(exchange);
  });
}

void begin_exchange(PortalZeroExchange plan) {
  const auto exchange = std::make_shared<PortalZeroExchange>(std::move(plan));
  const auto posted = PortalZeroOperation::start(exchange);
  if (posted) {
    exchange->first = exchange->latest = *posted;
    if (exchange->question.repeat) repeat_later(exchange);
  } else if (posted.code() != Errc::shut_down) {
    exchange->pinger.network.schedule({}, [exchange, code = posted.code()] {
      with_reserve([&] { exchange->on_result(Event{.status = code}, {}); });
    });
  }
}

void ask_for(Pinger& pinger, const Question& question, std::size_t room,
             const OnAnswer& on_answer) {
  begin_exchange(
      {pinger, MessageType::get, question, std::make_shared<std::vector<std::byte>>(room),
       [&pinger, question, room, on_answer](const Event& event, std::span<const std::byte> bytes) {
         if (event.status != Errc::ok) return on_answer(event.status, event);
         const auto answer =
             wire::decode_ping_buffer(bytes, pinger.network.settings.max_interfaces);
         // The room only grows, and decoding bounds it, so this ends.
         if (bytes.size() == room && (answer || answer.code() == Errc::truncated)) {
           const std::size_t whole = *wire::ping_buffer_length(bytes) + wire::ping_trailer_bytes;
           if (whole > room) return ask_for(pinger, question, whole, on_answer);
         }
         on_answer(answer, event);
       }});
}

}  // namespace

void Pinger::ask(const Question& question, const OnAnswer& on_answer) {
  const std::size_t room = question.full_size ? wire::full_size_probe_bytes : first_ping_bytes;
  with_reserve([&] { ask_for(*this, question, room, on_answer); });
}

void Pinger::push(const Question& question, const SharedBytes& buffer,
                  const Callback<void(Errc)>& on_result) {
  with_reserve([&] {
    begin_exchange({*this, MessageType::put, question, buffer,
                    [on_result](const Event& event, auto) { on_result(event.status); }});
  });
}

}  // namespace ulnet::core
