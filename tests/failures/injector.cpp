#include "tests/failures/injector.hpp"

#include <dirent.h>

#include <algorithm>
#include <cstdlib>
#include <new>

namespace ulnet::failures {
namespace {

Plan armed_plan;
std::atomic<Tally*> armed_tally{nullptr};
std::atomic<long> live_blocks{0}, live_mapped_bytes{0};
std::atomic<unsigned> threads_made{0};
thread_local unsigned thread_number = 0;

long count_entries(const char* path) {
  DIR* folder = ::opendir(path);
  long count = 0;
  while (::readdir(folder) != nullptr) ++count;
  ::closedir(folder);
  return count;
}

void* take_block(std::size_t size, std::size_t alignment) {
  void* block = nullptr;
  if (should_fail(Kind::allocation, "operator new") ||
      ::posix_memalign(&block, alignment, std::max<std::size_t>(size, 1)) != 0) {
    throw std::bad_alloc{};
  }
  ++live_blocks;
  return block;
}

void give_block(void* block) {
  if (block != nullptr) --live_blocks;
  std::free(block);
}

}  // namespace

void arm(const Plan& plan, Tally& tally) {
  armed_plan = plan;
  threads_made = 0;
  armed_tally = &tally;
}

void disarm() { armed_tally = nullptr; }

Holdings holdings() {
  return {live_blocks, live_mapped_bytes, count_entries("/proc/self/fd"),
          count_entries("/proc/self/task")};
}

bool should_fail(Kind kind, const char* name) {
  Tally* tally = armed_tally;
  if (tally == nullptr || thread_number >= max_threads) return false;
  const unsigned number = ++tally->calls[static_cast<std::size_t>(kind)][thread_number];
  const Plan& plan = armed_plan;
  if (kind != plan.kind || thread_number != plan.thread || plan.first == 0 || number < plan.first ||
      number >= plan.first + plan.length) {
    return false;
  }
  if (number == plan.first) tally->failed = name;
  return true;
}

void count_mapping(long bytes) { live_mapped_bytes += bytes; }
unsigned number_new_thread() { return ++threads_made; }
void adopt_thread_number(unsigned number) { thread_number = number; }

}  // namespace ulnet::failures

// The array and nothrow forms call these.
void* operator new(std::size_t size) {
  return ulnet::failures::take_block(size, alignof(std::max_align_t));
}
void* operator new(std::size_t size, std::align_val_t alignment) {
  return ulnet::failures::take_block(size, static_cast<std::size_t>(alignment));
}
void operator delete(void* block) noexcept { ulnet::failures::give_block(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept {
  ulnet::failures::give_block(block);
}
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
  ulnet::failures::give_block(block);
}
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  ulnet::failures::give_block(block);
}
