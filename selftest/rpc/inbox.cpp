#include "selftest/rpc/inbox.hpp"

#include <algorithm>

namespace ulnet::selftest {

// Requests pack back to back. The buffers are few and small, to stay in the cache; the portal is
// lazy for the burst that outruns them.
Inbox::Inbox(Context& context, std::uint32_t portal, std::size_t max_request_bytes,
             RequestHandler& handler)
    : context_(context),
      portal_(portal),
      max_request_bytes_(max_request_bytes),
      buffer_bytes_(max_request_bytes + 16384),
      handler_(handler),
      buffers_(4) {}

Result<void> Inbox::open() {
  open_ = true;
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    buffers_[index].bytes = std::make_unique_for_overwrite<std::byte[]>(buffer_bytes_);
    if (auto attached = attach(index); !attached) return attached;
  }
  return context_.node.set_lazy(portal_, true);
}

void Inbox::stop() {
  if (!std::exchange(open_, false)) return;
  static_cast<void>(context_.node.set_lazy(portal_, false));
  for (const Buffer& buffer : buffers_) {
    if (buffer.id) static_cast<void>(context_.worker.unlink(*buffer.id));
  }
}

bool Inbox::idle() const {
  return std::none_of(buffers_.begin(), buffers_.end(),
                      [](const Buffer& buffer) { return buffer.id.has_value(); });
}

Result<void> Inbox::attach(std::size_t index) {
  const Fragment memory{buffers_[index].bytes.get(), buffer_bytes_};
  const auto id = context_.worker.attach({.portal = portal_, .ignore_bits = ~std::uint64_t{0}},
                                         {.fragments = {&memory, 1},
                                          .accept_put = true,
                                          .truncate = true,
                                          .max_size_bytes = max_request_bytes_,
                                          .handler = this,
                                          .user_data = index});
  if (!id) return id.error();
  buffers_[index].id = *id;
  return {};
}

void Inbox::on_event(const Event& event) {
  Buffer& buffer = buffers_[event.user_data];
  if (open_ && event.type == EventType::put) {
    ++context_.counters.received;
    if (event.status == Errc::ok && event.size_bytes == event.requested_bytes) {
      handler_.on_request(event, {buffer.bytes.get() + event.offset, event.size_bytes});
    } else {
      ++context_.counters.dropped;
    }
  }
  if (!event.released) return;
  buffer.id.reset();
  if (open_ && !attach(event.user_data)) ++context_.counters.errors;
}

}  // namespace ulnet::selftest
