#include "lnet/node/node.hpp"

#include <pthread.h>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnet/node/driven_workers.hpp"
#include "lnet/node/node_control.hpp"
#include "lnet/node/parting.hpp"

namespace ulnet::core {
namespace {

// How long a thread that turns only some of the workers leaves the others unwatched.
constexpr std::chrono::microseconds driving_nap{100};

Result<void> check_options(const NodeOptions& options) {
  if (options.workers == 0 || options.workers > max_workers) {
    return fail(Errc::invalid_argument, "a node has 1 to {} workers, not {}", max_workers,
                options.workers);
  }
  if (std::find(options.drivers.begin(), options.drivers.end(), nullptr) != options.drivers.end()) {
    return fail(Errc::invalid_argument, "one of the node's drivers is null");
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<ulnet::Node>> Node::create(NodeOptions options, Environment environment) {
  if (auto valid = check_options(options); !valid) return valid.error();
  std::unique_ptr<ulnet::Node> node{new ulnet::Node};
  node->core_ = std::make_unique<Node>(*node, std::move(options), std::move(environment));
  if (auto started = node->core_->start(); !started) return started.error();
  return node;
}

Node::Node(ulnet::Node& face, NodeOptions options, Environment environment)
    : runtime(std::move(options), std::move(environment)), control(make_control(*this)) {
  for (unsigned i = 0; i < runtime.options.workers; ++i) {
    Loop& loop = *loops.emplace_back(std::make_unique<Loop>(runtime, i));
    workers.push_back(std::make_unique<Worker>(face, parts, loop, workers));
  }
}

Result<void> Node::start() {
  for (const auto& loop : loops) {
    if (runtime.environment.clock) break;
    if (auto opened = loop->sleeper.open(); !opened) return opened;
  }
  if (auto added = interfaces.add({.nid = Nid::loopback()}); !added) return added;
  threads_.reserve(workers.size());
  for (const auto& worker : workers) {
    if (!runtime.options.own_threads) break;
    if (auto started = start_thread_of(*worker); !started) return started;
  }
  return {};
}

Result<void> Node::start_thread_of(Worker& worker) {
  auto thread = start_thread(fmt::format("ulnet-{}", worker.index()), [this, &worker] {
    worker.loop.claim();
    while (!runtime.is_stopping()) worker.turn_until_busy(Duration::max());
    worker.flush_now();
    worker.parts.ports.close_all();
  });
  if (!thread) return thread.error();
  const auto handle = threads_.emplace_back(std::move(*thread)).native_handle();
  const auto& cpus = runtime.options.cpus;
  if (cpus.empty()) return {};
  const unsigned cpu = cpus[worker.index() % cpus.size()];
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (const int error = ::pthread_setaffinity_np(handle, sizeof set, &set); error != 0) {
    return fail_errno(error, "cannot pin worker {} to CPU {}", worker.index(), cpu);
  }
  return {};
}

void Node::stop() {
  if (runtime.is_stopping()) return;
  if (is_in_handler()) abort_for("a node cannot be stopped or destroyed from one of its handlers");
  if (runtime.options.own_threads) await_last_puts(parts.pinger, workers);
  if (!runtime.begin_stop()) return;
  {
    const std::lock_guard lock{parts.network.mutex};
    parts.network.publish();
  }
  for (auto& thread : threads_) thread.join();
  for (const auto& worker : workers) {
    worker->loop.claim();
    worker->flush_now();  // A PUT that a driver has copied is past failing.
    worker->parts.ports.close_all();
  }
  for (bool busy = true; busy;) {
    busy = false;
    for (const auto& worker : workers) worker->end_everything();
    for (const auto& worker : workers) busy |= worker->turn();
  }
  for (const auto& worker : workers) worker->loop.retire([&] { return worker->turn(); });
  log_lost_puts(runtime, workers);
  parts.sweeper.join();
  for (const auto& local : parts.network.interface_records) interfaces.close_driver(*local);
}

Result<OperationId> Node::submit(MessageType type, const PutRequest& request, Reach reach,
                                 const Steering& steering) {
  const bool steers = steering.other_nid || !steering.through.is_any() || !steering.avoid.is_any();
  return workers.front()->parts.operations.submit(
      type, request, {.reach = reach, .steering = steers ? &steering : nullptr});
}

std::shared_ptr<void> Node::attachment(const void* key,
                                       const std::function<std::shared_ptr<void>()>& make) {
  const std::lock_guard lock{attachments_mutex_};
  auto& attached = attachments_[key];
  if (!attached) attached = make();
  return attached;
}

Result<void> Node::check_may_block(std::string_view call) const {
  if (runtime.is_stopping())
    return fail(Errc::shut_down, "{} failed: the node has been stopped", call);
  if (is_in_handler()) {
    return fail(Errc::busy, "{} blocks, so a handler or task cannot call it", call);
  }
  return {};
}

bool Node::is_in_handler() const {
  return std::any_of(workers.begin(), workers.end(), [](const auto& worker) {
    return worker->loop.is_own_thread() && worker->loop.is_in_turn();
  });
}

// A program with one thread may block before it has ever driven its workers.
bool Node::may_borrow_workers() const {
  return !runtime.options.own_threads && creator_ == std::this_thread::get_id();
}

bool Node::block_until(const std::function<bool()>& done, Duration longest) {
  const DrivenWorkers driven{workers, may_borrow_workers()};
  const TimePoint end = after(std::chrono::steady_clock::now(), longest);
  const Duration nap = driven.all().empty() ? Duration{std::chrono::seconds{1}} : driving_nap;
  for (;;) {
    const bool busy = driven.turn();
    std::unique_lock lock{parts.network.mutex};
    if (done()) return true;
    const TimePoint time = std::chrono::steady_clock::now();
    if (time >= end || runtime.is_stopping()) return false;
    if (!busy) parts.network.changed.wait_until(lock, std::min(end, time + nap));
  }
}

void Node::drive_until(const std::atomic<bool>& done) {
  if (runtime.options.own_threads || runtime.is_stopping()) return;
  const DrivenWorkers driven{workers, may_borrow_workers()};
  if (driven.all().empty()) return;
  Worker& first = *driven.all().front();
  while (!done.load(std::memory_order_acquire)) {
    if (workers.size() == 1) {
      first.turn_until_busy(Duration::max());
    } else if (!driven.turn()) {
      first.turn_until_busy(driving_nap);
    }
  }
}

}  // namespace ulnet::core
