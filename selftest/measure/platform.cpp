#include "selftest/measure/platform.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>
#include <thread>

namespace ulnet::selftest {
namespace {

std::string cpuinfo_field(const std::string& name) {
  std::ifstream file{"/proc/cpuinfo"};
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with(name) && colon != std::string::npos) return line.substr(colon + 2);
  }
  return {};
}

}  // namespace

std::string describe_machine() {
  const std::string model = cpuinfo_field("model name");
  const std::string cpus = fmt::format("{} CPUs", std::thread::hardware_concurrency());
  if (model.starts_with("QEMU TCG")) return "emulated guest (QEMU TCG), " + cpus;
  const bool is_virtual = cpuinfo_field("flags").find(" hypervisor") != std::string::npos;
  return (is_virtual ? "virtual machine, " : "") + (model.empty() ? cpus : model + ", " + cpus);
}

std::string describe_rdma_device(const std::string& name) {
  std::string description;
  std::getline(std::ifstream{"/sys/class/infiniband/" + name + "/node_desc"}, description);
  if (description == "rxe") return "Soft-RoCE " + name;
  return description.starts_with("Software iWARP") ? "Soft-iWARP " + name : name;
}

std::string host_name() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

}  // namespace ulnet::selftest
