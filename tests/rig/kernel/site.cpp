#include "tests/rig/kernel/site.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cstdlib>
#include <stdexcept>

namespace rig {
namespace {

constexpr const Model* models[] = {&mlx5_model, &mlx5_roce_model, &bnxt_re_model, &irdma_model};

const Model& model_named(std::string_view name) {
  for (const Model* model : models) {
    if (name == model->name) return *model;
  }
  throw std::runtime_error{
      fmt::format("there is no model '{}'; there are mlx5, mlx5-roce, bnxt_re and irdma", name)};
}

void make_parents(const std::string& path) {
  for (auto slash = path.find('/', 1); slash != path.npos; slash = path.find('/', slash + 1)) {
    ::mkdir(path.substr(0, slash).c_str(), 0700);
  }
}

void put_file(const std::string& path, const std::string& text) {
  make_parents(path);
  const Descriptor file{
      ::openat(AT_FDCWD, path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)};
  if (!file || file.write((text + '\n').data(), text.size() + 1) < 0) {
    throw std::runtime_error{fmt::format("cannot write {}: {}", path, std::strerror(errno))};
  }
}

void put_link(const std::string& path, const std::string& target) {
  make_parents(path);
  if (::symlink(target.c_str(), path.c_str()) != 0 && errno != EEXIST) {
    throw std::runtime_error{fmt::format("cannot make {}: {}", path, std::strerror(errno))};
  }
}

// As "fe80:0000:...".
std::string in_groups(const Bytes& bytes) {
  std::string text;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    text +=
        fmt::format("{}{:04x}", at == 0 ? "" : ":", be16toh(load_at<std::uint16_t>(&bytes[at])));
  }
  return text;
}

// Before main(), since a program may look at sysfs before it makes any call that the rig sees.
[[gnu::constructor]] void publish_once() {
  if (site_folder() == nullptr) return;
  const std::string sys = std::string{site_folder()} + "/sys";
  if (::mkdir(sys.c_str(), 0700) != 0) return;
  try {
    put_file(sys + "/class/infiniband_verbs/abi_version", "6");
    put_file(sys + "/class/misc/rdma_cm/abi_version", "4");
    for (const Adapter& adapter : listed_adapters()) publish(adapter);
  } catch (const std::runtime_error& error) {
    fmt::print(stderr, "with-rig: {}\n", error.what());
    ::_exit(2);
  }
}

}  // namespace

const char* site_folder() { return std::getenv("ULNET_RIG_FOLDER"); }

std::vector<Adapter> listed_adapters() {
  std::vector<Adapter> adapters;
  const char* listed = std::getenv("ULNET_RIG_DEVICES");
  for (std::string_view rest = listed != nullptr ? listed : ""; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find(' '));
    adapters.push_back({static_cast<unsigned>(adapters.size()), &model_named(name)});
    rest.remove_prefix(std::min(name.size() + 1, rest.size()));
  }
  if (adapters.size() > Adapter::max_count) {
    throw std::runtime_error{fmt::format("there can be at most {} devices", Adapter::max_count)};
  }
  return adapters;
}

// UCX knows a card only by the PCI folder that its name leads to.
void publish(const Adapter& adapter) {
  const Model& model = *adapter.model;
  const std::string sys = std::string{site_folder()} + "/sys";
  const std::string pci =
      fmt::format("{}/devices/pci0000:00/0000:00:{:02x}.0", sys, adapter.index + 1);
  put_file(pci + "/vendor", fmt::format("{:#06x}", model.pci_vendor));
  put_file(pci + "/device", fmt::format("{:#06x}", model.pci_device));
  put_file(pci + "/modalias", fmt::format("pci:v{:08X}d{:08X}sv00000000sd00000000bc02sc00i00",
                                          model.pci_vendor, model.pci_device));
  const std::string device = pci + "/infiniband/" + adapter.name();
  put_file(device + "/node_type", "1: CA");
  put_file(device + "/node_guid", in_groups(bytes_of(htobe64(adapter.guid()))));
  put_file(device + "/ports/1/gids/0", in_groups(bytes_of(adapter.gid())));
  put_file(device + "/ports/1/gid_attrs/types/0", model.ethernet ? "RoCE v2" : "IB/RoCE v1");
  put_file(device + "/ports/1/pkeys/0", "0xffff");
  put_file(device + "/ports/1/state", "4: ACTIVE");
  put_file(device + "/ports/1/gid_attrs/ndevs/0", fmt::format("rig{}", adapter.index));
  put_link(device + "/device", pci);
  put_link(sys + "/class/infiniband/" + adapter.name(), device);
  // libibverbs tells a replaced device from the old one by this folder's time.
  const timespec times[] = {{0, UTIME_OMIT}, {adapter.replacements, 0}};
  ::utimensat(AT_FDCWD, device.c_str(), times, 0);

  const std::string verbs = fmt::format("{}/class/infiniband_verbs/uverbs{}", sys, adapter.index);
  put_file(verbs + "/ibdev", adapter.name());
  put_file(verbs + "/dev", fmt::format("{}:{}", uverbs_major, first_uverbs_minor + adapter.index));
  put_file(verbs + "/abi_version", std::to_string(model.abi_version));
  put_link(verbs + "/device", pci);
}

}  // namespace rig
