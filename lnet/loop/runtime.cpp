#include "lnet/loop/runtime.hpp"

#include <pthread.h>

#include <csignal>

#include <cstdio>

#include "lnet/loop/loop.hpp"

namespace ulnet::core {
namespace {

// A child has its parent's nodes, with their connections but without their threads.
unsigned forks = 0;
std::mutex live_runtimes_mutex;
Queue<Runtime, &Runtime::next_live> live_runtimes;

}  // namespace

Runtime::Runtime(NodeOptions options, Environment environment)
    : options(std::move(options)), environment(std::move(environment)) {
  [[maybe_unused]] static const int registered = ::pthread_atfork(
      [] { live_runtimes_mutex.lock(); }, [] { live_runtimes_mutex.unlock(); }, disown_all);
  const std::lock_guard lock{live_runtimes_mutex};
  loops.reserve(max_workers);
  live_runtimes.push_back(*this);
}

Runtime::~Runtime() {
  const std::lock_guard lock{live_runtimes_mutex};
  live_runtimes.remove(*this);
}

unsigned fork_count() { return forks; }

void Runtime::disown_all() {
  ++forks;
  for (Runtime* runtime = live_runtimes.front(); runtime != nullptr; runtime = runtime->next_live) {
    runtime->inherited_ = runtime->stopping_ = true;
    for (Loop* loop : runtime->loops) loop->disown();
  }
  live_runtimes_mutex.unlock();
}

void abort_for(const char* mistake) {
  std::fprintf(stderr, "ulnet: %s\n", mistake);
  std::abort();
}

std::uint64_t Runtime::draw_secret() {
  return environment.secrets ? environment.secrets()
                             : (environment.seed + ++secrets_drawn_) * 0x9e3779b97f4a7c15U;
}

void Runtime::log(LogLevel level, std::string_view text) {
  if (!options.log) return;
  if_memory_allows([&] {
    const auto dropped = level >= LogLevel::warning ? log_limiter_.admit(now()) : 0;
    if (!dropped) return;
    if (*dropped != 0) options.log(level, fmt::format("{} more lines were left out", *dropped));
    options.log(level, text);
  });
}

Result<std::thread> start_thread(const std::string& name, std::function<void()> body) try {
  // A new thread inherits the signal mask.
  struct SignalsBlocked {
    ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t all{}, before{};
  } blocked;
  ::sigfillset(&blocked.all);
  ::pthread_sigmask(SIG_BLOCK, &blocked.all, &blocked.before);
  std::thread thread{std::move(body)};
  ::pthread_setname_np(thread.native_handle(), name.c_str());
  return thread;
} catch (const std::system_error& error) {
  return fail_errno(error.code().value(), "cannot start the thread {}", name);
}

}  // namespace ulnet::core
