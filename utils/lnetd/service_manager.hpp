#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include <ulnet/support/format.hpp>

namespace ulnet::lnetd {

// Tells systemd how the service is doing. A host that runs systemd has libsystemd, so the library
// is loaded only there, and other hosts and the build need none.
class ServiceManager {
 public:
  // If this fails, systemd would wait in vain for the service to be ready.
  Result<void> connect() {
    if (std::getenv("NOTIFY_SOCKET") == nullptr) return {};
    if (void* library = ::dlopen("libsystemd.so.0", RTLD_NOW)) {
      sd_notify_ = reinterpret_cast<Notify>(::dlsym(library, "sd_notify"));
    }
    if (sd_notify_ != nullptr) return {};
    return fail(Errc::not_supported, "cannot report to systemd: {}", ::dlerror());
  }

  void notify(const char* state) const {
    if (sd_notify_ != nullptr) sd_notify_(0, state);
  }

 private:
  using Notify = int (*)(int unset_environment, const char* state);
  Notify sd_notify_ = nullptr;
};

}  // namespace ulnet::lnetd
