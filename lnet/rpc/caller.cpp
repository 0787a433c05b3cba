// A client: its slots and its life.
#include "lnet/rpc/caller.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::rpc {

Result<OutgoingCall*> Caller::take_slot() {
  if (OutgoingCall* slot = slots.take()) [[likely]] {
    return slot;
  }
  const std::lock_guard lock{growth_mutex_};
  if (slot_count_ == wire::max_slots) return Errc::limit_reached;
  auto memory = worker.node().allocate(wire::header_bytes + wire::checksum_bytes);
  if (!memory) return memory.code();
  auto& slot = slots.adopt(std::make_unique<OutgoingCall>(*this, slot_count_, *std::move(memory)));
  ++slot_count_;
  return &slot;
}

Pending<Reply> Caller::call(const Call& call) {
  OutgoingCall* slot = nullptr;
  Errc status = Errc::ok;
  try {
    const auto taken = take_slot();
    if (taken) slot = *taken;
    status = taken ? slot->prepare(call) : taken.code();
  } catch (const std::bad_alloc&) {
    status = Errc::no_memory;
  }
  if (status == Errc::ok) return slot->launch();
  if (slot != nullptr) slots.give(*slot);
  return Pending<Reply>{detail::PendingBase{status}};
}

std::uint64_t Caller::id_for(const Nid& server) {
  if (const auto known = ids_.find(server); known != ids_.end()) [[likely]] {
    return known->second;
  }
  return with_reserve([&] { return ids_[server] = worker.node().draw_secret(); });
}

void Caller::cancel_all() {
  while (!running.empty()) running.front().cancel();
}

Result<std::unique_ptr<Client>> Client::create(Node& node, const ClientOptions& options) try {
  if (options.worker >= node.worker_count()) {
    return fail(Errc::invalid_argument, "there is no worker {}: the node has {}", options.worker,
                node.worker_count());
  }
  auto caller = std::make_unique<Caller>(node.worker(options.worker));
  std::unique_ptr<Client> client{new Client{*caller}};
  intrusive_ptr_add_ref(caller.release());
  return client;
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

Client::~Client() {
  caller_.worker.post_for_certain([caller = &caller_] {
    caller->cancel_all();
    intrusive_ptr_release(caller);
  });
}

Pending<Reply> Client::call(const Call& call) { return caller_.call(call); }

}  // namespace ulnet::rpc
