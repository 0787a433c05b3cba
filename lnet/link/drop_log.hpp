#pragma once

#include <array>

#include <ulnet/lnd/header.hpp>
#include <ulnet/portals.hpp>

#include "lnet/loop/message.hpp"
#include "lnet/loop/runtime.hpp"

namespace ulnet::core {

// Tells why one worker drops messages: at most one line for each cause in each period.
class DropLog {
 public:
  static constexpr std::chrono::seconds period{10};

  explicit DropLog(Runtime& runtime) : runtime_(runtime) {}

  void add(const wire::Header& header, DropCause cause, TimePoint now);

 private:
  struct Tally {
    TimePoint next_line = TimePoint::min();
    std::uint64_t untold = 0;
  };

  Runtime& runtime_;
  std::array<Tally, static_cast<std::size_t>(DropCause::destination_stalled) + 1> tallies_;
};

}  // namespace ulnet::core
