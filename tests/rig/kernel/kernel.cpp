#include "tests/rig/kernel/kernel.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <stdexcept>
#include <thread>

#include "tests/rig/kernel/site.hpp"

namespace rig {
namespace {

// Doorbells are plain memory, so the devices must poll. They poll less often the longer they idle.
constexpr std::chrono::nanoseconds shortest_pause = std::chrono::microseconds{20};
constexpr std::chrono::nanoseconds longest_pause = std::chrono::milliseconds{1};

// Providers map their doorbell pages at offsets that encode a command. The file is sparse.
constexpr off_t device_file_bytes = off_t{64} << 30;

std::atomic<Kernel*> the_kernel;

}  // namespace

Kernel::Kernel(const std::string& folder)
    : adapters(listed_adapters()), violations(folder), wire(folder), ids(folder, wire.process()) {
  // The thread inherits a mask that keeps the program's signals away from it.
  sigset_t all, before;
  ::sigfillset(&all);
  ::sigdelset(&all, SIGSEGV);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread{[this] { run_devices(); }}.detach();
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Kernel& Kernel::get() {
  if (Kernel* kernel = the_kernel) return *kernel;
  static std::mutex making;
  const std::lock_guard lock{making};
  if (site_folder() == nullptr) throw std::runtime_error{"this program must run under with-rig"};
  if (the_kernel == nullptr) the_kernel = new Kernel{site_folder()};
  return *the_kernel;
}

void Kernel::forget() { the_kernel = nullptr; }

// The file fails every ioctl with ENOTTY, after which libibverbs sends its commands by write().
int Kernel::open_device(unsigned index) {
  const std::lock_guard lock{mutex};
  require(index < adapters.size() && adapters[index].present, ENOENT);
  Descriptor file = own(::memfd_create("uverbs", MFD_CLOEXEC));
  require(::ftruncate(file.get(), device_file_bytes) == 0, ENOMEM);
  contexts[file.get()].adapter = &adapters[index];
  return file.release();
}

int Kernel::open_channel() {
  const std::lock_guard lock{mutex};
  return ids.open_channel();
}

void Kernel::write(int fd, std::span<const std::byte> bytes) {
  std::unique_lock lock{mutex};
  if (ids.has_channel(fd)) {
    ucma.run(fd, bytes);
    deliver();
    return;
  }
  Call call{bytes};
  if (const auto command = firmware_command(call)) {
    if (recorded_commands) recorded_commands->push_back({*command, ::gettid()});
    if (const auto cost = command_costs[*command]; cost.count() != 0) {
      lock.unlock();
      std::this_thread::sleep_for(cost);
      lock.lock();
    }
  }
  require(contexts.contains(fd), EBADF);
  uverbs.run(fd, call);
}

void Kernel::close(int fd) {
  const std::lock_guard lock{mutex};
  contexts.erase(fd);
  if (!ids.has_channel(fd)) return;
  ucma.close_channel(fd);
  deliver();
}

bool Kernel::deliver() {
  bool progress = false;
  wire.fetch();
  while (auto message = wire.next()) {
    progress |= transport.take(*message);
    if (message->subject >= Wire::Subject::connection) handshake.take(*message);
  }
  wire.flush();
  return progress;
}

bool Kernel::turn() {
  const bool progress = transport.sweep();
  return deliver() || progress;
}

void Kernel::run_until_idle() {
  while (turn()) {
  }
}

void Kernel::run_devices() {
  ::pthread_setname_np(::pthread_self(), "rig");
  for (auto last_progress = Clock::now();;) {
    std::vector<pollfd> sources;
    {
      const std::lock_guard lock{mutex};
      if (automatic ? turn() : deliver()) last_progress = Clock::now();
      sources = wire.wake_sources();
    }
    const std::chrono::nanoseconds idle = Clock::now() - last_progress;
    const timespec pause{0, std::clamp(idle / 8, shortest_pause, longest_pause).count()};
    ::ppoll(sources.data(), sources.size(), &pause, nullptr);
  }
}

}  // namespace rig
