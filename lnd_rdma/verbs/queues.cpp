#include "lnd_rdma/verbs/queues.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet::rdma {
namespace {

unsigned completions_for(const WorkerQueues& queues, unsigned queue_depth) {
  const Device& device = queues.device();
  return QueuePair::send_depth_for(device, queue_depth) +
         (queues.shared_queue() != nullptr ? 0 : QueuePair::receive_depth_for(device, queue_depth));
}

}  // namespace

Result<std::shared_ptr<WorkerQueues>> WorkerQueues::create(std::shared_ptr<Device> device,
                                                           unsigned worker) {
  std::shared_ptr<WorkerQueues> queues{new WorkerQueues{std::move(device), worker}};
  const Device& on = queues->device();
  queues->channel_.reset(::ibv_create_comp_channel(on.context()));
  if (!queues->channel_) return on.failure(errno, "a completion channel");
  make_nonblocking(queues->channel_->fd);
  if (on.capabilities().thread_domains) queues->make_thread_domain();
  if (auto grown = queues->slots_.grow(); !grown) return grown.error();
  if (auto made = queues->make_shared_queue(); !made) return made.error();
  if (on.capabilities().sink_key == SinkKey::window) {
    queues->first_windows_ = on.make_windows(first_windows);
  }
  return queues;
}

// A device that has run out of doorbell pages still works, with locks.
void WorkerQueues::make_thread_domain() {
  ibv_td_init_attr thread{};
  thread_domain_.reset(::ibv_alloc_td(device_->context(), &thread));
  if (!thread_domain_) return;
  ibv_parent_domain_init_attr parent{};
  parent.pd = device_->domain();
  parent.td = thread_domain_.get();
  parent_domain_.reset(::ibv_alloc_parent_domain(device_->context(), &parent));
}

Result<void> WorkerQueues::make_shared_queue() {
  const unsigned depth = device_->capabilities().srq_depth;
  if (depth == 0) return {};
  ibv_srq_init_attr attributes{};
  attributes.attr.max_wr = depth;
  attributes.attr.max_sge = 1;
  shared_queue_.reset(::ibv_create_srq(domain(), &attributes));
  if (!shared_queue_) return device_->failure(errno, "a shared receive queue");
  auto receives = ReceiveQueue::create(*device_, {.shared = shared_queue()}, depth);
  if (!receives) return receives.error();
  shared_receives_ = std::move(*receives);
  return {};
}

Result<CompletionQueue*> WorkerQueues::reserve_completions(unsigned entries) {
  for (const auto& queue : completions_) {
    if (queue->reserve(entries)) return queue.get();
  }
  // Any one queue may get the completions of all shared buffers. Providers round the size up to
  // one less than a power of two.
  const unsigned shared = device_->capabilities().srq_depth;
  const unsigned planned = 4096U << 2 * std::min<std::size_t>(completions_.size(), 3);
  const unsigned size = std::max(planned, std::bit_ceil(shared + entries + 1)) - 1;
  auto queue = CompletionQueue::create(*device_, channel_.get(), size, worker_);
  if (!queue) return queue.error();
  if (!(*queue)->reserve(shared + entries)) {
    return fail(Errc::limit_reached, "a completion queue of {} cannot hold {} entries",
                device_->name(), shared + entries);
  }
  return completions_.emplace_back(std::move(*queue)).get();
}

Result<void> WorkerQueues::make_dc_target(const DcLink& link) {
  if (dc_completions_ == nullptr) {
    const auto completions = reserve_completions(device_->settings().srq_depth);
    if (!completions) return completions.error();
    dc_completions_ = *completions;
  }
  auto made = DcTarget::create(*device_, domain(), dc_completions_->handle(), link);
  if (!made) return made.error();
  dc_target_ = std::move(*made);
  return {};
}

Result<std::unique_ptr<Initiator>> Initiator::create(const std::shared_ptr<WorkerQueues>& queues) {
  const Device& device = queues->device();
  const unsigned entries = QueuePair::send_depth_for(device, device.settings().peer_credits);
  const auto completions = queues->reserve_completions(entries);
  if (!completions) return completions.error();

  std::unique_ptr<Initiator> made{with_reserve([&] {
    return new Initiator{queues, **completions, entries};
  })};
  auto queue_pair = QueuePair::create_initiator(device, queues->domain(), (*completions)->handle());
  if (!queue_pair) return queue_pair.error();
  made->queue_pair_ = std::move(*queue_pair);
  const auto started = queues->dc_target()->link().start_initiator(made->queue_pair_, device);
  if (!started) return started.error();
  return made;
}

Initiator::~Initiator() {
  queue_pair_.destroy();  // This takes its entries out of the completion queue.
  completions_.unreserve(reserved_);
}

Result<std::unique_ptr<ConnectionQueues>> ConnectionQueues::create(
    const std::shared_ptr<WorkerQueues>& queues, std::uint32_t id, unsigned queue_depth) {
  const Device& device = queues->device();
  ibv_srq* shared = queues->shared_queue();
  const unsigned entries = completions_for(*queues, queue_depth);
  const auto completions = queues->reserve_completions(entries);
  if (!completions) return completions.error();

  std::unique_ptr<ConnectionQueues> made{with_reserve([&] {
    return new ConnectionQueues{queues, id, **completions, entries};
  })};
  auto queue_pair = QueuePair::create(
      device, {made->queues_->domain(), made->completions_.handle(), shared, queue_depth, id});
  if (!queue_pair) return queue_pair.error();
  made->queue_pair_ = std::move(*queue_pair);
  return made;
}

Result<std::unique_ptr<ConnectionQueues>> ConnectionQueues::create_dc(
    const std::shared_ptr<WorkerQueues>& queues, std::uint32_t id, rdma_cm_id& cm_id) {
  auto path = make_dc_path(cm_id, queues->device());
  if (!path) return path.error();
  std::unique_ptr<ConnectionQueues> made{
      new ConnectionQueues{queues, id, *queues->dc_completions(), 0}};
  made->queue_pair_ = QueuePair::stand_in(queues->device(), invent_queue_pair_number());
  made->dc_path_ = std::move(*path);
  made->dc_address_ = queues->dc_target()->admit_sender();
  return made;
}

ConnectionQueues::~ConnectionQueues() {
  if (dc_address_) queues_->dc_target()->forget_sender(*dc_address_);
  completions_.unreserve(reserved_);
}

Result<void> ConnectionQueues::initialise(rdma_cm_id& cm_id) {
  auto moved = queue_pair_.move_to(IBV_QPS_INIT, cm_id, queues_->device());
  if (moved) queue_pair_.offer_options(cm_id);
  return moved;
}

Result<void> ConnectionQueues::start(rdma_cm_id& cm_id, unsigned queue_depth) {
  const Device& device = queues_->device();
  queue_pair_.adopt_options(cm_id);
  // Again for an initiator: only now do the attributes allow the peer to write.
  if (auto moved = initialise(cm_id); !moved) return moved;
  if (queues_->shared_queue() == nullptr) {
    auto receives =
        ReceiveQueue::create(device, {.queue_pair = queue_pair_.handle(), .connection_id = id_},
                             QueuePair::receive_depth_for(device, queue_depth));
    if (!receives) return receives.error();
    receives_ = std::move(*receives);
    // The depth may have come down from the proposal.
    const unsigned needed =
        queue_pair_.send_depth() + QueuePair::receive_depth_for(device, queue_depth);
    completions_.unreserve(std::exchange(reserved_, needed) - needed);
  }
  if (auto moved = queue_pair_.move_to(IBV_QPS_RTR, cm_id, device); !moved) return moved;
  return queue_pair_.move_to(IBV_QPS_RTS, cm_id, device);
}

bool ConnectionQueues::stop() {
  const std::lock_guard lock{ending_mutex_};
  if (dc_address_) return !initiator_ || initiator_->queue_pair().move_to_error();
  return queue_pair_.handle() != nullptr && queue_pair_.move_to_error();
}

void ConnectionQueues::add_bound_window(Owned<ibv_mw> window) {
  with_reserve([&] { bound_windows_.push_back(std::move(window)); });
}

void ConnectionQueues::dismantle() {
  const std::lock_guard lock{ending_mutex_};
  bound_windows_.clear();  // Soft-RoCE destroys no queue pair that has one.
  queue_pair_.destroy();
  receives_.reset();
  initiator_.reset();
  dc_path_.reset();
}

}  // namespace ulnet::rdma
