#include <unistd.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>

#include "lnet/loop/environment.hpp"

namespace ulnet::core {
namespace {

TEST_CASE("NUMA distances are found where node ids are sparse") {
  const auto nodes =
      std::filesystem::temp_directory_path() / ("ulnet-nodes-" + std::to_string(getpid()));
  for (const char* node : {"node0", "node8", "node250"}) {
    std::filesystem::create_directories(nodes / node);
  }
  std::ofstream{nodes / "node8/distance"} << "40 10 80\n";
  CHECK(numa_distance_in(nodes, 8, 0) == 40);
  CHECK(numa_distance_in(nodes, 8, 8) == 10);
  CHECK(numa_distance_in(nodes, 8, 250) == 80);
  CHECK(numa_distance_in(nodes, 8, 2) == 10);
  CHECK(numa_distance_in(nodes, 8, -1) == 10);
  std::filesystem::remove_all(nodes);
}

}  // namespace
}  // namespace ulnet::core
