#include "lnet/peer/exchange.hpp"

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

// Room for 16 large entries. Most nodes have fewer, and it travels as one small message.
constexpr std::size_t first_ping_bytes = wire::ping_buffer_capacity(16);

// Owns the memory of one operation, and itself, until the release.
class PortalZeroOperation final : public EventHandler {
 public:
  using OnResult = std::function<void(const Event&, std::span<const std::byte>)>;

  static void start(Node& node, MessageType type, const Question& question, SharedBytes bytes,
                    OnResult on_result) {
    const Fragment fragment{bytes->data(), bytes->size()};
    std::unique_ptr<PortalZeroOperation> self{
        new PortalZeroOperation{node, std::move(bytes), std::move(on_result)}};
    const PutRequest request{.target = question.target,
                             .portal = wire::ping_portal,
                             .match_bits = wire::ping_match_bits,
                             .fragments = {&fragment, 1},
                             .ack = true,
                             .source = question.source,
                             .timeout = question.timeout,
                             .handler = self.get()};
    const auto posted = node.workers.front()->submit(type, request, false, question.reach);
    if (posted) {
      static_cast<void>(self.release());
    } else if (posted.code() != Errc::shut_down) {
      node.network.schedule({}, [on_result = std::move(self->on_result_), code = posted.code()] {
        await_memory([&] { on_result(Event{.status = code}, {}); });
      });
    }
  }

  void on_event(const Event& event) override {
    if (event.type != EventType::unlink && event.status != Errc::shut_down) {
      const std::lock_guard lock{node_.network.mutex};
      await_memory([&] {
        on_result_(event, std::span{*bytes_}.first(
                              std::min<std::size_t>(event.size_bytes, bytes_->size())));
      });
    }
    if (event.released) delete this;
  }

 private:
  PortalZeroOperation(Node& node, SharedBytes bytes, OnResult on_result)
      : node_(node), bytes_(std::move(bytes)), on_result_(std::move(on_result)) {}

  Node& node_;
  SharedBytes bytes_;
  OnResult on_result_;
};

void ask_for(Node& node, const Question& question, std::size_t room, const OnAnswer& on_answer) {
  PortalZeroOperation::start(
      node, MessageType::get, question, std::make_shared<std::vector<std::byte>>(room),
      [&node, question, room, on_answer](const Event& event, std::span<const std::byte> bytes) {
        if (event.status != Errc::ok) return on_answer(event.status, event);
        const auto answer = wire::decode_ping_buffer(bytes, node.network.settings.max_interfaces);
        // The room only grows, and decoding bounds it, so this ends.
        if (answer.code() == Errc::truncated && bytes.size() == room) {
          return ask_for(node, question, *wire::ping_buffer_length(bytes), on_answer);
        }
        on_answer(answer, event);
      });
}

}  // namespace

void ask(Node& node, const Question& question, const OnAnswer& on_answer) {
  await_memory([&] { ask_for(node, question, first_ping_bytes, on_answer); });
}

void push(Node& node, const Question& question, const SharedBytes& buffer,
          const Callback<void(Errc)>& on_result) {
  await_memory([&] {
    PortalZeroOperation::start(node, MessageType::put, question, buffer,
                               [on_result](const Event& event, auto) { on_result(event.status); });
  });
}

}  // namespace ulnet::core
