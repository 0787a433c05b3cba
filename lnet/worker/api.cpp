// The public face of a worker.
#include "lnet/worker/worker.hpp"

namespace ulnet {
namespace {

core::Worker& core_of(Worker& worker) { return static_cast<core::Worker&>(worker); }
const core::Worker& core_of(const Worker& worker) {
  return static_cast<const core::Worker&>(worker);
}

[[gnu::noinline]] void claim_to_drive(core::Loop& loop) {
  if (loop.runtime.is_inherited()) core::abort_for("a forked child cannot drive its parent's node");
  if (loop.runtime.options.own_threads && !loop.runtime.is_stopping()) {
    core::abort_for(
        "a worker that has a thread cannot be driven; turn NodeOptions::own_threads off");
  }
  loop.claim();  // This waits for a blocking call that has borrowed the worker.
  if (loop.is_in_turn())
    core::abort_for("a worker cannot be driven from a handler, or by two threads");
}

core::Worker& to_drive(Worker& worker) {
  core::Worker& self = core_of(worker);
  if (!self.loop.is_own_thread() || self.loop.is_in_turn()) [[unlikely]] {
    claim_to_drive(self.loop);
  }
  return self;
}

}  // namespace

Result<OperationId> Worker::put(const PutRequest& request) {
  return core_of(*this).parts.straight_sender.put(request);
}
Errc Worker::inject(const PutRequest& request) {
  return core_of(*this).parts.straight_sender.inject(request);
}

Result<OperationId> Worker::get(const GetRequest& request) {
  return core_of(*this).parts.operations.submit(wire::MessageType::get,
                                                {.target = request.target,
                                                 .portal = request.portal,
                                                 .match_bits = request.match_bits,
                                                 .fragments = request.fragments,
                                                 .offset = request.offset,
                                                 .at_most_once = request.at_most_once,
                                                 .source = request.source,
                                                 .timeout = request.timeout,
                                                 .handler = request.handler,
                                                 .user_data = request.user_data,
                                                 .gateway = request.gateway,
                                                 .urgent = request.urgent},
                                                {.exact_size = request.exact_size});
}

Result<BufferId> Worker::attach(const MatchEntry& entry, const MemoryDescriptor& descriptor) {
  core::Loop& loop = core_of(*this).loop;
  core::SharedParts& node = core_of(*this).parts.node;
  if (entry.portal == wire::ping_portal) return Errc::not_permitted;
  const auto no_stop = loop.hold_off_stop();
  if (loop.runtime.is_stopping()) return Errc::shut_down;
  core::ReadyQueue resumed;
  auto id = node.portals.attach(loop.index, entry, descriptor,
                                node.memory->on_device(descriptor.fragments), resumed);
  if (!resumed.empty()) loop.send_home(std::move(resumed));
  return id;
}

Result<void> Worker::unlink(BufferId buffer) {
  const auto& workers = core_of(*this).all;
  const unsigned index = SlotId::worker(static_cast<std::uint64_t>(buffer));
  if (index >= workers.size() || core_of(*this).loop.runtime.is_inherited()) return Errc::not_found;
  core::Worker& owner = *workers[index];
  const auto no_stop = owner.loop.hold_off_stop();
  const auto idle = owner.parts.node.portals.table(index).unlink(buffer);
  if (!idle) return idle.code();
  if (*idle != nullptr) owner.parts.requests.announce_unlink(**idle);
  return {};
}

void Worker::recall(BufferId buffer) {
  core::WorkerParts& parts = core_of(*this).parts;
  core::MatchTable& table = parts.node.portals.table(index());
  const auto idle = table.unlink(buffer);
  if (!idle) return;
  if (*idle != nullptr) return parts.requests.announce_unlink(**idle);
  table.force_by(buffer, now() + lnd::release_grace);
  parts.recall.start_sweeps();
}

bool Worker::post(std::function<void()> task) {
  core::Loop& loop = core_of(*this).loop;
  const auto no_stop = loop.hold_off_stop();
  if (loop.runtime.is_stopping()) return false;
  loop.post_task(std::move(task));
  return true;
}

void Worker::arm(Timer& timer, TimePoint due) {
  core::Loop& loop = core_of(*this).loop;
  loop.timers.arm(timer, due);
  loop.note_work();
}

bool Worker::is_multi_rail(const ProcessId& peer) {
  const core::PeerView* view = peer.nid.is_any() ? nullptr : core_of(*this).parts.views.view(peer);
  return view != nullptr && view->multi_rail;
}

void Worker::cancel(OperationId operation) { core_of(*this).parts.operations.cancel(operation); }
bool Worker::has_left(OperationId operation) {
  return core_of(*this).parts.operations.has_left(operation);
}
void Worker::forgo_response(OperationId operation) {
  core_of(*this).parts.operations.forgo_response(operation);
}
void Worker::post_for_certain(std::function<void()> task) {
  core_of(*this).loop.post_for_certain(std::move(task));
}
Node& Worker::node() const { return core_of(*this).face; }
unsigned Worker::index() const { return core_of(*this).loop.index; }
bool Worker::is_own_thread() const { return core_of(*this).loop.is_own_thread(); }
TimePoint Worker::now() const { return core_of(*this).loop.time(); }
void Worker::flush() { core_of(*this).flush_now(); }
bool Worker::progress() { return to_drive(*this).turn(); }
bool Worker::progress(Duration max_wait) { return to_drive(*this).turn_until_busy(max_wait); }
bool Worker::prepare_wait() { return to_drive(*this).arm_wait_fd(); }

Result<int> Worker::wait_fd() try {
  core::Loop& loop = core_of(*this).loop;
  if (loop.runtime.options.own_threads) {
    return fail(Errc::not_permitted,
                "worker {} has a thread; turn NodeOptions::own_threads off to drive it",
                loop.index);
  }
  return loop.sleeper.combined_fd();
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

}  // namespace ulnet
