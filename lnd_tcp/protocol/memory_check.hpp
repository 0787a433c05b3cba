// Whether the CPU may touch all of a payload. Each run of adjacent pieces costs a system call.
#pragma once

#include <ulnet/lnd/payload.hpp>
#include <ulnet/support/accessible.hpp>

namespace ulnet::tcp {

template <class Check>
bool holds_for_all(lnd::Payload payload, Check check) {
  std::span<std::byte> run;
  for (const auto piece : payload) {
    if (piece.data() == run.data() + run.size()) {
      run = {run.data(), run.size() + piece.size()};
      continue;
    }
    if (!check(run)) return false;
    run = piece;
  }
  return check(run);
}

inline bool is_readable(lnd::Payload payload) { return holds_for_all(payload, can_read); }
inline bool is_writable(lnd::Payload payload) { return holds_for_all(payload, can_write); }

}  // namespace ulnet::tcp
