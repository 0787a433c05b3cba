#include "lustre_client/rpc/callbacks.hpp"

#include <algorithm>

namespace ulnet::lustre {
namespace {

constexpr std::uint32_t callback_portal = 15, callback_reply_portal = 16;

}  // namespace

Callbacks::Callbacks(Worker& worker) : worker_(worker) {
  worker_.post_for_certain([this] {
    for (std::size_t index = 0; index < slots_.size(); ++index) attach(index);
  });
}

Callbacks::~Callbacks() {
  const auto drained = std::make_shared<std::promise<void>>();
  const auto has_drained = drained->get_future();
  worker_.post_for_certain([this, drained] {
    is_closing_ = true;
    for (const Slot& slot : slots_) {
      if (slot.buffer) worker_.recall(*slot.buffer);
    }
    drained_ = drained;
    report_if_drained();
  });
  has_drained.wait();
}

void Callbacks::attach(std::size_t index) {
  Slot& slot = slots_[index];
  const Fragment room{slot.bytes.data(), slot.bytes.size()};
  const auto buffer = worker_.attach({.portal = callback_portal, .ignore_bits = UINT64_MAX},
                                     {.fragments = {&room, 1},
                                      .accept_put = true,
                                      .threshold = 1,
                                      .handler = this,
                                      .user_data = index});
  if (buffer) slot.buffer = *buffer;
}

void Callbacks::on_event(const Event& event) {
  Slot& slot = slots_[event.user_data];
  if (event.type == EventType::put && event.status == Errc::ok) {
    const auto request = Message::decode(std::span{slot.bytes}.first(event.size_bytes));
    if (request && !request->is_reply) {
      Bytes refusal = encode_callback_refusal(request->opcode);
      const Fragment text{refusal.data(), refusal.size()};
      // If the answer cannot be sent, the server repeats the callback or evicts the client.
      static_cast<void>(worker_.inject({.target = event.source,
                                        .portal = callback_reply_portal,
                                        .match_bits = event.match_bits,
                                        .fragments = {&text, 1},
                                        .offset = final_reply_offset,
                                        .source = event.target.nid}));
    }
  }
  if (!event.released) return;
  slot.buffer.reset();
  is_closing_ ? report_if_drained() : attach(event.user_data);
}

void Callbacks::report_if_drained() {
  const auto is_attached = [](const Slot& slot) { return slot.buffer.has_value(); };
  if (!drained_ || std::ranges::any_of(slots_, is_attached)) return;
  worker_.post_for_certain([drained = std::move(drained_)] { drained->set_value(); });
}

}  // namespace ulnet::lustre
