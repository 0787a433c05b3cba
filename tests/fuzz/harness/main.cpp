// libFuzzer's entry points. It leaves flags that start with two dashes to us:
//   fuzz --target=NAME [--seeds=FOLDER] [LIBFUZZER_FLAG]... [FOLDER|FILE]...
#include <fstream>
#include <map>

#include "tests/fuzz/harness/target.hpp"

namespace ulnet::fuzz {
namespace {

Target chosen_target{};

void choose_target(std::span<char*> arguments) {
  const std::map<std::string_view, Target> targets{
      {"admin", admin_target()},
      {"config", config_target()},
      {"discovery", discovery_target()},
      {"handshakes", handshakes_target()},
      {"lustre", lustre_target()},
      {"nids", nids_target()},
      {"rdma", rdma_target()},
      {"rpc", rpc_target()},
      {"selftest", selftest_target()},
      {"shm", shm_target()},
      {"tcp", tcp_target()},
  };
  const auto value_of = [&](std::string_view flag) {
    for (const std::string_view argument : arguments) {
      if (argument.starts_with(flag)) return argument.substr(flag.size());
    }
    return std::string_view{};
  };

  const auto found = targets.find(value_of("--target="));
  if (found == targets.end()) {
    fmt::print(stderr, "Give --target= with one of:");
    for (const auto& each : targets) fmt::print(stderr, " {}", each.first);
    fmt::print(stderr, "\n");
    std::exit(2);
  }
  chosen_target = found->second;

  const std::string_view folder = value_of("--seeds=");
  if (folder.empty()) return;
  unsigned count = 0;
  for (const Bytes& seed : chosen_target.seeds()) {
    std::ofstream file{fmt::format("{}/seed-{:02}", folder, ++count), std::ios::binary};
    require(static_cast<bool>(file << text_of(seed)), "cannot write a seed into {}", folder);
  }
}

}  // namespace
}  // namespace ulnet::fuzz

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  ulnet::fuzz::choose_target({*argv, static_cast<std::size_t>(*argc)});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ulnet::fuzz::chosen_target.run(std::as_bytes(std::span{data, size}));
  return 0;
}
