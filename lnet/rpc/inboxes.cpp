#include "lnet/rpc/inboxes.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::rpc {
namespace {

constexpr std::size_t smallest_inbox_bytes = 128 << 10;
constexpr std::ptrdiff_t inboxes_with_room = 4;

}  // namespace

Inboxes::Inboxes(WorkOwner& owner, Reader& reader, std::uint32_t portal, std::size_t message_bytes)
    : owner_(owner), reader_(reader), portal_(portal), message_bytes_(message_bytes) {}

Result<void> Inboxes::open() {
  if (auto allocated = allocate(inboxes_.front()); !allocated) return allocated;
  if (const Errc error = attach(overflow_); error != Errc::ok) {
    return fail(
        error, "cannot serve portal {}: {}", portal_,
        error == Errc::not_permitted ? "it has buffers for single peers" : to_string(error));
  }
  post_to(owner_.worker, [this] { refill(); });
  return {};
}

Result<void> Inboxes::allocate(Inbox& inbox) const {
  if (inbox.memory.size() != 0) return {};
  auto memory =
      owner_.node.allocate(std::max(smallest_inbox_bytes, std::bit_ceil(2 * message_bytes_)));
  if (!memory) return memory.error();
  inbox.memory = *std::move(memory);
  return {};
}

Errc Inboxes::attach(Inbox& inbox) {
  inbox.owner = &owner_;
  const Fragment room = inbox.memory.fragment();
  const auto id = owner_.worker.attach(
      {.portal = portal_, .ignore_bits = ~std::uint64_t{0}, .insert_first = true},
      {.fragments = {&room, 1},
       .accept_put = true,
       .truncate = true,
       .never_ack = true,
       .max_size_bytes = &inbox == &overflow_ ? 0 : message_bytes_,
       .handler = this,
       .user_data = static_cast<std::uint64_t>(&inbox - inboxes_.data())});
  if (id) {
    inbox.id = *id;
  } else {
    inbox.owner.reset();
  }
  return id.code();
}

// A full inbox is replaced even while a slow sender's request keeps it from being released.
void Inboxes::refill() {
  auto missing = inboxes_with_room - std::count_if(inboxes_.begin(), inboxes_.end(),
                                                   [](const Inbox& each) { return each.has_room; });
  for (Inbox& inbox : inboxes_) {
    if (closed_ || missing <= 0 || &inbox == &overflow_) return;
    if (inbox.owner || !allocate(inbox)) continue;
    if (attach(inbox) != Errc::ok) return;
    inbox.has_room = true;
    --missing;
  }
}

void Inboxes::on_event(const Event& event) {
  Inbox& inbox = inboxes_[event.user_data];
  const bool overflowed = &inbox == &overflow_;
  if (event.type == EventType::put && event.status == Errc::ok) {
    reader_.arrived(event, inbox.memory.bytes().subspan(event.offset, event.size_bytes),
                    !overflowed);
  }
  if (!event.released && event.offset + event.size_bytes + message_bytes_ <= inbox.memory.size())
      [[likely]] {
    return;
  }
  inbox.has_room = false;
  if (overflowed) {
    for (Inbox& each : inboxes_) each.has_room = false;
  }
  const auto last_to_go = event.released ? std::move(inbox.owner) : nullptr;
  overflowed&& event.released ? reader_.inboxes_closed() : refill();
}

void Inboxes::close() {
  closed_ = true;
  for (const Inbox& inbox : inboxes_) {
    if (inbox.owner) (void)owner_.worker.unlink(inbox.id);
  }
}

}  // namespace ulnet::rpc
