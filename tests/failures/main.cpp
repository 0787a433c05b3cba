// Plays the story once for each allocation and each system call in it, in a process of its own in
// which that call fails.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "tests/failures/injector.hpp"
#include "tests/failures/story.hpp"

namespace ulnet::failures {
namespace {

constexpr const char* usage = R"(Usage: failure_test [LENGTH [new|system THREAD NUMBER]]
Fails each allocation and system call of two nodes' lives in turn, and LENGTH - 1
more after it. With a call named, plays that run alone, in this process.
)";

// Most runs wait for a timeout, and use no CPU meanwhile.
constexpr unsigned runs_at_once = 24, hang_seconds = 90;

const char* name_of(Kind kind) { return kind == Kind::allocation ? "new" : "system"; }

bool holds_no_more_than(const Holdings& before) {
  Holdings after = holdings();
  // A thread that has been joined stays listed for a moment.
  for (int i = 0; i < 2000 && after.threads != before.threads; ++i, after = holdings()) {
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  }
  if (std::memcmp(&after, &before, sizeof after) == 0) return true;
  std::fprintf(stderr, "leaked %ld blocks, %ld mapped bytes, %ld descriptors, %ld threads\n",
               after.blocks - before.blocks, after.mapped_bytes - before.mapped_bytes,
               after.descriptors - before.descriptors, after.threads - before.threads);
  return false;
}

bool run_here(const Plan& plan, Tally& tally, const std::string& folder, bool has_uring) {
  const auto pid = static_cast<unsigned>(::getpid());
  // Process ids have 22 bits, so no two runs on a host have the same addresses.
  const Stage stage{0x7f800000 + 2 * pid, folder + "/" + std::to_string(pid), has_uring};
  const Holdings before = holdings();
  arm(plan, tally);
  play_story(stage);
  disarm();
  return holds_no_more_than(before);
}

class Sweep {
 public:
  Sweep(std::string folder, bool has_uring) : folder_(std::move(folder)), has_uring_(has_uring) {}

  Tally& start(const Plan& plan) {
    if (running_.size() == runs_at_once) reap();
    auto& tally = *static_cast<Tally*>(
        ::mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    const pid_t child = ::fork();
    if (child < 0) std::abort();
    if (child == 0) {
      ::alarm(hang_seconds);
      std::_Exit(run_here(plan, tally, folder_, has_uring_) ? 0 : 1);
    }
    running_[child] = {plan, &tally};
    return tally;
  }

  // Returns whether all runs so far were good.
  bool finish() {
    while (!running_.empty()) reap();
    return bad_runs_ == 0;
  }

  void print() const {
    for (const auto& [name, count] : injected_) std::printf("%6u %s\n", count, name.c_str());
    std::printf("%u runs went wrong\n", bad_runs_);
  }
  bool has_failed(const std::string& call) const { return injected_.contains(call); }

 private:
  void reap() {
    int status = 0;
    const auto [plan, tally] = running_.extract(::wait(&status)).mapped();
    const char* call = tally->failed;
    if (call != nullptr) ++injected_[call];
    if (status == 0) return;
    ++bad_runs_;
    std::fprintf(stderr, "FAILED: %u %s %u %u (%s): %s\n", plan.length, name_of(plan.kind),
                 plan.thread, plan.first, call != nullptr ? call : "no failure",
                 WIFSIGNALED(status) ? ::strsignal(WTERMSIG(status)) : "see above");
  }

  std::string folder_;
  bool has_uring_;
  std::map<pid_t, std::pair<Plan, Tally*>> running_;
  std::map<std::string, unsigned> injected_;
  unsigned bad_runs_ = 0;
};

bool sweep_all(unsigned length, const std::string& folder, bool has_uring) {
  Sweep sweep{folder, has_uring};
  const Tally& unharmed = sweep.start({});
  if (!sweep.finish()) return false;
  for (const Kind kind : {Kind::system_call, Kind::allocation}) {
    for (unsigned thread = 0; thread < max_threads; ++thread) {
      const unsigned calls = unharmed.calls[static_cast<std::size_t>(kind)][thread];
      for (unsigned first = 1; first <= calls; ++first) sweep.start({kind, thread, first, length});
    }
  }
  bool good = sweep.finish();
  sweep.print();
  for (const char* call : {"operator new", "pthread_create", "mmap", "socket", "accept4"}) {
    if (sweep.has_failed(call)) continue;
    std::printf("%s was never intercepted\n", call);
    good = false;
  }
  return good;
}

int run_program(const std::vector<std::string>& words) {
  const auto number = [&](std::size_t place) {
    return static_cast<unsigned>(std::strtoul(words[place].c_str(), nullptr, 10));
  };
  const unsigned length = words.empty() ? 1 : number(0);
  if (length == 0 || (words.size() > 1 && words.size() != 4)) {
    std::fputs(usage, stderr);
    return 2;
  }
  std::string folder = "/tmp/ulnet-failures-XXXXXX";
  if (::mkdtemp(folder.data()) == nullptr) return 1;
  const bool has_uring = can_use_uring();
  if (!has_uring) std::puts("io_uring is forbidden here, so both nodes use epoll");
  // What the C and C++ libraries make on first use, and keep, is no leak.
  play_story({0x7f800000 + 2 * static_cast<unsigned>(::getpid()), folder + "/first", has_uring});
  bool good = false;
  if (words.size() == 4) {
    static Tally tally;
    const Kind kind = words[1] == "new" ? Kind::allocation : Kind::system_call;
    good = run_here({kind, number(2), number(3), length}, tally, folder, has_uring);
  } else {
    good = sweep_all(length, folder, has_uring);
  }
  ::rmdir(folder.c_str());
  return good ? 0 : 1;
}

}  // namespace
}  // namespace ulnet::failures

int main(int argc, char** argv) { return ulnet::failures::run_program({argv + 1, argv + argc}); }
