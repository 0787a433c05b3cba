#include "lnet/c/request_handles.hpp"

#include <mutex>

#include <ulnet/support/no_memory.hpp>

#include "lnet/c/handles.hpp"

namespace ulnet::c {
namespace {

constexpr unsigned count_shift = 48;

void* address_in(ulnet_request* handle) {
  return to_context(to_user_data(handle) & ((std::uint64_t{1} << count_shift) - 1));
}

std::uint16_t count_in(ulnet_request* handle) { return to_user_data(handle) >> count_shift; }

}  // namespace

ulnet_request* RequestHandles::add(rpc::Request request, std::shared_ptr<ulnet_node> node) {
  Slot* slot = nullptr;
  if (!if_memory_allows([&] {
        const std::lock_guard lock{lock_};
        slot = first_free_ != nullptr ? first_free_ : &slots_.emplace_back(*this);
        first_free_ = slot->next_free;
      })) {
    request.fail(Errc::no_memory);
    return nullptr;
  }
  slot->content.emplace(Taken{std::move(node), std::move(request)});
  return static_cast<ulnet_request*>(
      to_context(to_user_data(slot) | std::uint64_t{slot->uses} << count_shift));
}

rpc::Request* RequestHandles::find(ulnet_request* handle) {
  auto* slot = static_cast<Slot*>(address_in(handle));
  return slot != nullptr && slot->uses == count_in(handle) ? &slot->content->request : nullptr;
}

const std::shared_ptr<ulnet_node>& RequestHandles::node_of(ulnet_request* handle) {
  return static_cast<Slot*>(address_in(handle))->content->node;
}

std::optional<RequestHandles::Taken> RequestHandles::take(ulnet_request* handle) {
  Slot& slot = *static_cast<Slot*>(address_in(handle));
  std::uint16_t count = count_in(handle);
  if (!slot.uses.compare_exchange_strong(count, count + 1)) return std::nullopt;
  auto taken = std::exchange(slot.content, std::nullopt);
  // A thread of the parent may have held the lock at the fork.
  if (taken->node->node->is_inherited()) return taken;
  const std::lock_guard lock{slot.owner.lock_};
  slot.next_free = std::exchange(slot.owner.first_free_, &slot);
  return taken;
}

}  // namespace ulnet::c
