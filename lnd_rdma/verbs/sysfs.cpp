#include "lnd_rdma/verbs/sysfs.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include <ulnet/support/format.hpp>

namespace ulnet::rdma {
namespace {

std::ifstream open_in_sysfs(const std::string& path) {
  const char* const root = ::secure_getenv("SYSFS_PATH");
  return std::ifstream{fmt::format("{}/{}", root != nullptr ? root : "/sys", path)};
}

}  // namespace

std::optional<unsigned> kernel_lnet_service() {
  unsigned port = 0;
  auto parameter = open_in_sysfs("module/ko2iblnd/parameters/service");
  return parameter >> port ? std::optional{port} : std::nullopt;
}

unsigned links_of_port(const std::string& device, std::uint8_t port) {
  std::string interface, mode;
  open_in_sysfs(fmt::format("class/infiniband/{}/ports/{}/gid_attrs/ndevs/0", device, port)) >>
      interface;
  open_in_sysfs(fmt::format("class/net/{}/bonding/mode", interface)) >> mode;
  if (mode != "802.3ad" && mode != "balance-xor") return 1;
  auto members = open_in_sysfs(fmt::format("class/net/{}/bonding/slaves", interface));
  const auto count = std::distance(std::istream_iterator<std::string>{members}, {});
  return std::max(static_cast<unsigned>(count), 1U);
}

}  // namespace ulnet::rdma
