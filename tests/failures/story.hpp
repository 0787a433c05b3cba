#pragma once

#include <string>

namespace ulnet::failures {

struct Stage {
  unsigned address;  // The first of two loopback addresses.
  std::string admin_path;
  bool has_uring;
};

bool can_use_uring();

// The life of two nodes, from their creation to their end. A step that fails is repeated, and must
// succeed in the end: otherwise the process exits with status 1 and says why.
void play_story(const Stage& stage);

}  // namespace ulnet::failures
