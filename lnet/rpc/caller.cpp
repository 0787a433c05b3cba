#include "lnet/rpc/caller.hpp"

namespace ulnet::rpc {

Caller::Caller(Worker& worker, ClientOptions options)
    : WorkOwner(worker), options_(std::move(options)) {}

Result<OutgoingCall*> Caller::take_slot() {
  if (OutgoingCall* slot = slots.take()) [[likely]] {
    return slot;
  }
  const std::lock_guard lock{growth_mutex_};
  if (slot_count_ == wire::max_slots) return Errc::limit_reached;
  auto memory = node.allocate(wire::long_header_bytes + wire::checksum_bytes);
  if (!memory) return memory.code();
  auto& slot = slots.adopt(std::make_unique<OutgoingCall>(*this, slot_count_, *std::move(memory)));
  ++slot_count_;
  return &slot;
}

Result<OutgoingCall*> Caller::prepare(const Call& call, const OutgoingCall::Extras& extras) {
  if (!is_usable()) [[unlikely]] {
    return Errc::shut_down;
  }
  OutgoingCall* slot = nullptr;
  Errc status = Errc::ok;
  try {
    const auto taken = take_slot();
    if (taken) slot = *taken;
    status = taken ? slot->prepare(call, extras) : taken.code();
  } catch (const std::bad_alloc&) {
    status = Errc::no_memory;
  }
  if (status != Errc::ok) [[unlikely]] {
    if (slot != nullptr) slots.give(*slot);
    return status;
  }
  return slot;
}

Pending<Reply> Caller::call(const Call& call, const OutgoingCall::Extras& extras) {
  const auto slot = prepare(call, extras);
  if (!slot) [[unlikely]] {
    return detail::refused<Reply>(slot.code());
  }
  return (*slot)->launch();
}

std::uint64_t Caller::look_up_id(const Nid& server) {
  if (const auto known = ids_.find(server); known != ids_.end()) return known->second;
  return with_reserve([&] { return ids_[server] = node.draw_secret(); });
}

Heartbeat& Caller::heartbeat_for(const Nid& server, std::uint32_t portal) {
  const ServiceName name{server, portal};
  if (const auto known = heartbeats_.find(name); known != heartbeats_.end()) return known->second;
  const std::lock_guard lock{heartbeats_mutex_};
  Heartbeat::Listener& listener = *this;
  return with_reserve([&] {
           return heartbeats_.try_emplace(name, *this, listener, server, portal, id_for(server),
                                          options_.server_patience);
         })
      .first->second;
}

void Caller::set_watched(const Nid& server, std::uint32_t portal, bool watched) {
  run_on(worker, [caller = boost::intrusive_ptr{this}, server, portal, watched] {
    caller->heartbeat_for(server, portal).set_watched(watched);
    caller->keep_ticking();
  });
}

void Caller::note_followed(const Nid& server, std::uint32_t portal) {
  heartbeat_for(server, portal).note_followed();
  keep_ticking();
}

std::uint64_t Caller::session(const Nid& server, std::uint32_t portal) const {
  const std::lock_guard lock{heartbeats_mutex_};
  const auto found = heartbeats_.find({server, portal});
  return found == heartbeats_.end() ? 0 : found->second.session(node.now());
}

// The first tick comes at once, so that a watch need not wait for its first heartbeat.
void Caller::start_ticking() {
  if (is_closed_) return;
  if (!listed_hook.is_linked()) node_state->of_worker(worker.index()).call_lists.push_back(*this);
  worker.arm(*this, worker.now());
}

// A call that ends within one tick causes no heartbeat.
void Caller::expire() {
  const TimePoint now = worker.now();
  worker.arm(*this, now + tick_period);
  for (OutgoingCall& call : running_) {
    if (call.is_to_client()) {
      call.check_session();
    } else if (now - call.started() >= tick_period) {
      heartbeat_for(call.server(), call.portal()).note_slow_call();
    }
  }
  bool is_needed = std::exchange(was_used_, false) || !running_.empty();
  for (auto& entry : heartbeats_) is_needed |= entry.second.tick();
  if (!is_needed && !was_used_) disarm();
}

void Caller::presence_changed(const ServerEvent& event) {
  if (options_.on_server) gate_.run([&] { options_.on_server(event); });
}

void Caller::describe_calls(TimePoint now, std::vector<CallRecord>& records) const {
  for (const OutgoingCall& call : running_) records.push_back(call.describe(now));
}

void Caller::close(Errc result) {
  gate_.close(worker);
  post_to(worker, [caller = boost::intrusive_ptr{this}, result] {
    caller->is_closed_ = true;
    caller->disarm();
    caller->listed_hook.unlink();
    while (!caller->running_.empty()) caller->running_.front().stop(result);
    for (auto& entry : caller->heartbeats_) entry.second.close();
    caller->has_left_worker_ = true;
  });
}

}  // namespace ulnet::rpc
