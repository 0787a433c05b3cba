#include "lnet/rpc/inboxes.hpp"

#include "lnet/base/format.hpp"

namespace ulnet::rpc {
namespace {

constexpr std::size_t smallest_inbox_bytes = 128 << 10;
constexpr std::uint64_t inboxes_with_room = 4;

}  // namespace

Inboxes::Inboxes(detail::Home& home, Reader& reader, std::uint32_t portal,
                 std::size_t message_bytes)
    : home_(home), reader_(reader), portal_(portal), message_bytes_(message_bytes) {}

Result<void> Inboxes::open() {
  const auto id = attach(inboxes_.front());
  if (!id) {
    return fail(id.code(), "cannot serve portal {}: {}", portal_,
                id.code() == Errc::not_permitted ? "it has buffers for single peers"
                                                 : id.error().message());
  }
  first_id_ = *id;
  home_.worker.post_for_certain([this] { refill(); });
  return {};
}

Result<BufferId> Inboxes::attach(Inbox& inbox) {
  if (inbox.memory.size() == 0) {
    auto memory = home_.worker.node().memory.allocate(
        std::max(smallest_inbox_bytes, std::bit_ceil(2 * message_bytes_)));
    if (!memory) return memory.error();
    inbox.memory = *std::move(memory);
  }
  inbox.turn = attached_++;
  inbox.home = &home_;
  const Fragment room = inbox.memory.fragment();
  // It takes anything: what matched nothing would wait on the lazy portal for ever.
  auto id =
      home_.worker.attach({.portal = portal_, .ignore_bits = ~std::uint64_t{0}},
                          {.fragments = {&room, 1},
                           .accept_put = true,
                           .truncate = true,
                           .never_ack = true,
                           .max_size_bytes = message_bytes_,
                           .handler = this,
                           .user_data = static_cast<std::uint64_t>(&inbox - inboxes_.data())});
  if (!id) {
    --attached_;
    inbox.home.reset();
  }
  return id;
}

// A full inbox is replaced even while a slow sender's request keeps it from being released.
void Inboxes::refill() {
  for (Inbox& inbox : inboxes_) {
    if (closed_ || attached_ >= filling_ + inboxes_with_room) return;
    if (inbox.home) continue;
    if (const auto id = attach(inbox)) {
      inbox.id = *id;
    } else if (inbox.memory.size() != 0) {
      return;
    }
  }
}

void Inboxes::on_event(const Event& event) {
  Inbox& inbox = inboxes_[event.user_data];
  if (event.type == EventType::put && event.status == Errc::ok) {
    reader_.arrived(event, inbox.memory.bytes().subspan(event.offset, event.size_bytes));
  }
  if (!event.released && inbox.turn <= filling_) [[likely]] {
    return;
  }
  filling_ = std::max(filling_, inbox.turn + (event.released ? 1 : 0));
  const auto last_to_go = event.released ? std::move(inbox.home) : nullptr;
  refill();
}

void Inboxes::close() {
  closed_ = true;
  (void)home_.worker.unlink(first_id_);
  for (const Inbox& inbox : inboxes_) {
    if (inbox.home) (void)home_.worker.unlink(inbox.id);
  }
}

}  // namespace ulnet::rpc
