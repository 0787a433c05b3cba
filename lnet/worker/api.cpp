// The public face of a worker.
#include "lnet/node/node.hpp"

namespace ulnet {
namespace {

core::Worker& core_of(const Worker& worker) {
  return static_cast<core::Worker&>(const_cast<Worker&>(worker));
}

}  // namespace

std::unique_lock<std::mutex> core::Worker::hold_off_stop() {
  return is_own_thread() ? std::unique_lock<std::mutex>{} : std::unique_lock{foreign_mutex_};
}

Result<OperationId> Worker::put(const PutRequest& request) {
  return core_of(*this).submit(wire::MessageType::put, request, false,
                               core::Operation::Reach::any_nid);
}

Result<OperationId> Worker::get(const GetRequest& request) {
  return core_of(*this).submit(wire::MessageType::get,
                               {.target = request.target,
                                .portal = request.portal,
                                .match_bits = request.match_bits,
                                .fragments = request.fragments,
                                .offset = request.offset,
                                .at_most_once = request.at_most_once,
                                .source = request.source,
                                .timeout = request.timeout,
                                .handler = request.handler,
                                .user_data = request.user_data},
                               request.exact_size, core::Operation::Reach::any_nid);
}

Result<BufferId> Worker::attach(const MatchEntry& entry, const MemoryDescriptor& descriptor) {
  core::Worker& self = core_of(*this);
  core::Node& node = self.node();
  if (entry.portal == wire::ping_portal) return Errc::not_permitted;
  const auto no_stop = self.hold_off_stop();
  if (node.is_stopping()) return Errc::shut_down;
  core::ReadyQueue resumed;
  auto id = node.portals.attach(self.index(), entry, descriptor,
                                node.memory.on_device(descriptor.fragments), resumed);
  self.send_home(std::move(resumed));
  return id;
}

Result<void> Worker::unlink(BufferId buffer) {
  core::Node& node = core_of(*this).node();
  const unsigned owner = SlotId::worker(static_cast<std::uint64_t>(buffer));
  if (owner >= node.workers.size()) return Errc::not_found;
  const auto no_stop = node.workers[owner]->hold_off_stop();
  const auto idle = node.portals.table(owner).unlink(buffer);
  if (!idle) return idle.code();
  if (*idle != nullptr) node.workers[owner]->announce_unlink(**idle);
  return {};
}

void Worker::cancel(OperationId operation) {
  core::Node& node = core_of(*this).node();
  const auto id = static_cast<std::uint64_t>(operation);
  if (SlotId::worker(id) < node.workers.size()) {
    node.workers[SlotId::worker(id)]->cancel_operation(id);
  }
}

bool Worker::post(std::function<void()> task) {
  core::Worker& self = core_of(*this);
  const auto no_stop = self.hold_off_stop();
  if (self.node().is_stopping()) return false;
  self.post_task(std::move(task));
  return true;
}

void Worker::post_for_certain(std::function<void()> task) {
  core_of(*this).post_for_certain(std::move(task));
}
Node& Worker::node() const { return *core_of(*this).node().face; }
unsigned Worker::index() const { return core_of(*this).index(); }
bool Worker::is_own_thread() const { return core_of(*this).is_own_thread(); }
TimePoint Worker::now() const { return core_of(*this).time(); }
void Worker::arm(Timer& timer, TimePoint due) { core_of(*this).timers().arm(timer, due); }
void Worker::recall(BufferId buffer) { core_of(*this).recall(buffer); }
bool Worker::has_left(OperationId operation) { return core_of(*this).has_left(operation); }
void Worker::forgo_response(OperationId operation) { core_of(*this).forgo_response(operation); }
bool Worker::is_multi_rail(const ProcessId& peer) {
  const core::PeerView* view = core_of(*this).paths().view(peer);
  return view != nullptr && view->multi_rail;
}

void Worker::flush() { core_of(*this).flush_now(); }
bool Worker::progress() { return core_of(*this).turn(); }
bool Worker::progress(Duration max_wait) { return core_of(*this).turn_until_busy(max_wait); }
bool Worker::prepare_wait() { return core_of(*this).arm_wait_fd(); }
Result<int> Worker::wait_fd() try {
  return core_of(*this).sleeper().combined_fd();
} catch (const std::bad_alloc&) {
  return Errc::no_memory;
}

}  // namespace ulnet
