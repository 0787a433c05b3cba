// Declares a driver's counters from one list of their names.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <ulnet/statistics.hpp>
#include <ulnet/support/counter.hpp>

#define ULNET_DECLARE_COUNTER(name) ::ulnet::Counter name;
#define ULNET_ADD_COUNTER(name) sums[#name] += (name).get();

// Defines the struct `Type`, with a Counter for each X(name) in the macro `LIST`:
//   #define MY_COUNTERS(X) X(frames_sent) X(payload_bytes_copied)
//   ULNET_DRIVER_COUNTERS(MyCounters, MY_COUNTERS);
// Give each thread its own, and add them all up in Interface::report().
// NOLINTBEGIN(bugprone-macro-parentheses): the name of a struct cannot have them.
#define ULNET_DRIVER_COUNTERS(Type, LIST)                                  \
  struct alignas(64) Type {                                                \
    LIST(ULNET_DECLARE_COUNTER)                                            \
    void add_to(::ulnet::Counters& sums) const { LIST(ULNET_ADD_COUNTER) } \
  }
// NOLINTEND(bugprone-macro-parentheses)
