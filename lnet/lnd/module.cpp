// Loads drivers that are built as modules.
#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include <ulnet/lnd/driver.hpp>

#include "lnet/base/format.hpp"

namespace ulnet {
namespace {

// The program or shared library that this code is linked into.
std::filesystem::path own_binary() {
  Dl_info info{};
  link_map* map = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&own_binary), &info, reinterpret_cast<void**>(&map),
            RTLD_DL_LINKMAP);
  const bool in_library = map != nullptr && map->l_name[0] != '\0';
  std::error_code ignored;
  return std::filesystem::canonical(in_library ? map->l_name : "/proc/self/exe", ignored);
}

}  // namespace

Result<std::shared_ptr<lnd::Driver>> load_driver(const std::string& path) {
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (module == nullptr) return fail(Errc::not_supported, "cannot load driver: {}", ::dlerror());
  auto* make = reinterpret_cast<lnd::Driver* (*)()>(::dlsym(module, "ulnet_make_driver"));
  ::dlclose(module);
  if (make == nullptr) return fail(Errc::not_supported, "{} is no ulnet driver", path);
  return std::shared_ptr<lnd::Driver>{make()};
}

Result<std::shared_ptr<lnd::Driver>> rdma_driver() {
  // Beside the binary, so that a build or an installation works wherever it is moved. A program
  // elsewhere that links the static library finds the module where it was built.
  const auto beside = own_binary().parent_path() / "../lib/ulnet/o2ib.so";
  std::error_code ignored;
  return load_driver(std::filesystem::exists(beside, ignored) ? beside.string()
                                                              : ULNET_MODULE_DIR "/o2ib.so");
}

}  // namespace ulnet
