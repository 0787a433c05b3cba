// Stands between the library and both operator new and the C library, inside the test program. It
// makes one chosen call fail, and counts what is held.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace ulnet::failures {

enum class Kind : unsigned char { allocation, system_call };

// Threads are numbered in the order of their creation, and each counts its own calls. So a number
// means the same call in each run, however the threads interleave.
inline constexpr unsigned max_threads = 16;

struct Plan {
  Kind kind = Kind::allocation;
  unsigned thread = 0;
  unsigned first = 0;   // From 1; 0 fails nothing.
  unsigned length = 1;  // So many calls in a row.
};

// It lies in memory that the parent process shares.
struct Tally {
  std::array<std::array<std::atomic<unsigned>, max_threads>, 2> calls;
  std::atomic<const char*> failed;  // The name of the call, once it has.
};

void arm(const Plan& plan, Tally& tally);
void disarm();

struct Holdings {
  long blocks, mapped_bytes, descriptors, threads;
};
Holdings holdings();

// For the wrappers.
bool should_fail(Kind kind, const char* name);
void count_mapping(long bytes);
unsigned number_new_thread();
void adopt_thread_number(unsigned number);

}  // namespace ulnet::failures
