#include <unistd.h>

#include <cstdlib>

#include <ulnet/shm.hpp>

#include "tests/conformance/subject.hpp"
#include "tests/lnd_shm/forbid.hpp"

namespace ulnet::conformance {
namespace {

// The PID keeps two runs in one network namespace apart.
Setup shm_pair() {
  const auto first = static_cast<std::uint32_t>(2 * ::getpid());
  const Net net{NetType::shm, 9};
  return {.driver = shm_driver(),
          .interfaces = {InterfaceConfig{{net, first}}, InterfaceConfig{{net, first + 1}}},
          .spans_processes = true};
}

// The first messages go by TCP, and the others by shared memory.
Setup tcp_pair() {
  const std::uint32_t first = 127U << 24 | 1U << 23 | 2 * ::getpid();
  const Net net{NetType::tcp, 0};
  const std::map<std::string, std::string> tunables{{"accept_port", "15985"}};
  return {.driver = tcp_driver(),
          .interfaces = {InterfaceConfig{{net, first}, {}, tunables},
                         InterfaceConfig{{net, first + 1}, {}, tunables}},
          .spans_processes = true};
}

}  // namespace

std::vector<Subject> subjects() {
  static bool contains = std::getenv("ULNET_TEST_CONTAINED") != nullptr;
  if (std::exchange(contains, false)) test::forbid_system_call(SYS_process_vm_readv);
  return {{"shm", shm_pair}, {"tcp within one host", tcp_pair}};
}

}  // namespace ulnet::conformance
