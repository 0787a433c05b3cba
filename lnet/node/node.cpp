// A node's life: its threads, calls that block, and its end.
#include "lnet/node/node.hpp"

#include <pthread.h>

#include <csignal>

#include <ulnet/support/format.hpp>
#include <ulnet/support/no_memory.hpp>

#include "lnet/node/driven_workers.hpp"
#include "lnet/node/loopback.hpp"

namespace ulnet::core {
namespace {

// How long a thread that turns only some of the workers leaves the others unwatched.
constexpr std::chrono::microseconds driving_nap{100};

// A thread inherits the mask, so the application's signals never land on ours.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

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
  std::unique_ptr<ulnet::Node> node{
      new ulnet::Node{std::make_unique<Node>(std::move(options), std::move(environment))}};
  if (auto started = node->core_->start(); !started) return started.error();
  return node;
}

Node::Node(NodeOptions given_options, Environment given_environment)
    : options(std::move(given_options)),
      environment(std::move(given_environment)),
      portals(options.workers),
      loopback_(loopback_driver()) {
  for (unsigned i = 0; i < options.workers; ++i) {
    workers.push_back(std::make_unique<Worker>(*this, i, options.workers));
  }
}

Result<void> Node::start() {
  for (const auto& worker : workers) {
    if (environment.clock) break;
    if (auto opened = worker->sleeper().open(); !opened) return opened;
  }
  if (auto added = add_interface({.nid = Nid::loopback()}); !added) return added;
  for (const auto& worker : workers) {
    if (!options.own_threads) break;
    if (auto started = start_thread(*worker); !started) return started;
  }
  return {};
}

Result<void> Node::start_thread(Worker& worker) {
  try {
    const SignalsBlocked blocked;
    threads_.emplace_back([this, &worker] {
      while (!is_stopping()) worker.turn_until_busy(Duration::max());
      worker.close_ports();
    });
  } catch (const std::system_error& error) {
    return fail_errno(error.code().value(), "cannot start worker {}", worker.index());
  }
  const auto thread = threads_.back().native_handle();
  ::pthread_setname_np(thread, fmt::format("ulnet-{}", worker.index()).c_str());
  if (options.cpus.empty()) return {};
  const unsigned cpu = options.cpus[worker.index() % options.cpus.size()];
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (const int error = ::pthread_setaffinity_np(thread, sizeof set, &set); error != 0) {
    return fail_errno(error, "cannot pin worker {} to CPU {}", worker.index(), cpu);
  }
  return {};
}

void Node::stop() {
  if (stopping_.exchange(true)) return;
  for (const auto& worker : workers) worker->wake();
  for (auto& thread : threads_) thread.join();
  for (const auto& worker : workers) {
    worker->claim();
    worker->close_ports();
  }
  for (bool busy = true; busy;) {
    busy = false;
    for (const auto& worker : workers) worker->end_everything();
    for (const auto& worker : workers) busy |= worker->turn();
  }
  for (const auto& worker : workers) worker->retire();
  for (const auto& local : network.interface_records) close_driver(*local);
}

std::uint64_t Node::draw_secret() {
  return environment.secrets ? environment.secrets()
                             : (environment.seed + ++secrets_drawn_) * 0x9e3779b97f4a7c15U;
}

void Node::log(LogLevel level, std::string_view text) {
  if (!options.log) return;
  if_memory_allows([&] { write_log(level, text); });
}

void Node::write_log(LogLevel level, std::string_view text) {
  if (level >= LogLevel::warning) {
    const auto dropped = log_limiter_.admit(now());
    if (!dropped) return;
    if (*dropped != 0) options.log(level, fmt::format("{} more lines were left out", *dropped));
  }
  options.log(level, text);
}

std::shared_ptr<lnd::Driver> Node::driver_for(NetType type) const {
  if (type == NetType::lo) return loopback_;
  for (const auto& driver : options.drivers) {
    if (driver->net_type() == type) return driver;
  }
  return nullptr;
}

void Node::note_lost_link() {
  ++lost_links_;
  for (const auto& worker : workers) worker->wake();
}

Result<void> Node::check_may_block(std::string_view call) const {
  if (is_stopping()) return fail(Errc::shut_down, "{} failed: the node has been stopped", call);
  if (is_in_handler()) {
    return fail(Errc::busy, "{} blocks, so a handler or task cannot call it", call);
  }
  return {};
}

bool Node::is_in_handler() const {
  return std::any_of(workers.begin(), workers.end(), [](const auto& worker) {
    return worker->is_own_thread() && worker->is_in_turn();
  });
}

// A program with one thread may block before it has ever driven its workers.
bool Node::may_borrow_workers() const {
  return !options.own_threads && creator_ == std::this_thread::get_id();
}

bool Node::block_until(const std::function<bool()>& done, Duration longest) {
  const DrivenWorkers driven{workers, may_borrow_workers()};
  const TimePoint end = after(std::chrono::steady_clock::now(), longest);
  const Duration nap = driven.all().empty() ? Duration{std::chrono::seconds{1}} : driving_nap;
  for (;;) {
    const bool busy = driven.turn();
    std::unique_lock lock{network.mutex};
    if (done()) return true;
    const TimePoint time = std::chrono::steady_clock::now();
    if (time >= end || is_stopping()) return false;
    if (!busy) network.changed.wait_until(lock, std::min(end, time + nap));
  }
}

void Node::drive_until(const std::atomic<bool>& done) {
  if (options.own_threads || is_stopping()) return;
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
