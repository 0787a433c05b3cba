#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <catch2/catch.hpp>

namespace ulnet::test {

// Holds one of the process's soft limits at or below a value, for as long as it lives.
class LoweredLimit {
 public:
  LoweredLimit(int resource, rlim_t most) : resource_(resource) {
    REQUIRE(getrlimit(resource, &before_) == 0);
    const rlimit lower{std::min(most, before_.rlim_cur), before_.rlim_max};
    REQUIRE(setrlimit(resource, &lower) == 0);
  }
  LoweredLimit(const LoweredLimit&) = delete;
  ~LoweredLimit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

}  // namespace ulnet::test
