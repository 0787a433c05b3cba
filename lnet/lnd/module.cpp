// Loads drivers that are built as modules.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <sstream>

#include <ulnet/lnd/module.hpp>
#include <ulnet/support/format.hpp>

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

// Relative directories start at the binary, so that an installation works wherever it is moved.
Result<std::string> find_module(const std::string& name) {
  const auto home = own_binary().parent_path();
  std::vector<std::string> tried;
  std::istringstream directories{ULNET_MODULE_PATH};
  for (std::string directory; std::getline(directories, directory, ':');) {
    const auto place = (home / directory).lexically_normal();
    if (!place.is_absolute() || std::count(tried.begin(), tried.end(), place) != 0) continue;
    std::error_code ignored;
    if (const auto file = place / (name + ".so"); std::filesystem::exists(file, ignored)) {
      return file.string();
    }
    tried.push_back(place);
  }
  return fail(Errc::not_supported, "cannot load driver: no {}.so in {}", name,
              fmt::join(tried, ", "));
}

std::string release_text(const lnd::Release& release) {
  return fmt::format("{}.{}.{}", release.major, release.minor, release.patch);
}

Error of_another_release(const std::string& path, std::string_view which) {
  return fail(Errc::not_supported,
              "cannot load driver: {} was built for {}; build it again for ulnet {}", path, which,
              release_text(lnd::this_release));
}

// Loading a driver must not change how the program ends. Debian's libfabric brings in a library
// that takes over these signals when it is loaded.
void* open_keeping_signals(const std::string& path) {
  constexpr std::array signals{SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV, SIGTERM};
  std::array<struct sigaction, signals.size()> before{};
  for (std::size_t i = 0; i < signals.size(); ++i) ::sigaction(signals[i], nullptr, &before[i]);
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  for (std::size_t i = 0; i < signals.size(); ++i) {
    struct sigaction now {};
    ::sigaction(signals[i], nullptr, &now);
    if (now.sa_handler != before[i].sa_handler) ::sigaction(signals[i], &before[i], nullptr);
  }
  return module;
}

}  // namespace

Result<std::shared_ptr<lnd::Driver>> load_driver(const std::string& name_or_path) {
  const auto path =
      name_or_path.find('/') == std::string::npos ? find_module(name_or_path) : name_or_path;
  if (!path) return path.error();
  void* module = open_keeping_signals(*path);
  if (module == nullptr) {
    const std::string why = ::dlerror();
    // The symbol version of the C++ interface, which differs between minor releases.
    if (why.find("`ULNET_CXX_") != std::string::npos) {
      return of_another_release(*path, fmt::format("another release ({})", why));
    }
    return fail(Errc::not_supported, "cannot load driver: {}", why);
  }
  const auto* release = static_cast<const lnd::Release*>(::dlsym(module, "ulnet_driver_release"));
  auto* make = reinterpret_cast<lnd::Driver* (*)()>(::dlsym(module, "ulnet_make_driver"));
  ::dlclose(module);
  if (release == nullptr || make == nullptr) {
    return fail(Errc::not_supported, "cannot load driver: {} has no ULNET_DRIVER_MODULE", *path);
  }
  if (*release != lnd::this_release) {
    return of_another_release(*path, "ulnet " + release_text(*release));
  }
  std::shared_ptr<lnd::Driver> driver{make()};
  if (!driver) return fail(Errc::not_supported, "cannot load driver: {} made none", *path);
  return driver;
}

Result<std::shared_ptr<lnd::Driver>> rdma_driver() {
  auto driver = load_driver("o2ib");
  if (driver) return driver;
  return fail(driver.code(), "{}; RDMA needs the package ulnet-rdma, and the host's rdma-core",
              driver.error().message());
}

}  // namespace ulnet
