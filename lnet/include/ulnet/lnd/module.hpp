// Makes a shared object a driver module, which load_driver() and lnetd can load.
//
// Tied to the release: a driver is built again for each release of ulnet.
#pragma once

#include <ulnet/version.h>

#include <cstdint>
#include <memory>

#include <ulnet/lnd/driver.hpp>

namespace ulnet::lnd {

// Every release has this layout, so that each can tell a module of another one.
struct Release {
  std::uint32_t major, minor, patch;

  friend bool operator==(const Release&, const Release&) = default;
};

inline constexpr Release this_release{ULNET_VERSION_MAJOR, ULNET_VERSION_MINOR,
                                      ULNET_VERSION_PATCH};

}  // namespace ulnet::lnd

// Once in a module, outside any namespace: ULNET_DRIVER_MODULE(std::make_unique<MyDriver>())
#define ULNET_DRIVER_MODULE(new_driver)                                                      \
  extern "C" [[gnu::visibility("default")]] const ulnet::lnd::Release ulnet_driver_release = \
      ulnet::lnd::this_release;                                                              \
  extern "C" [[gnu::visibility("default")]] ulnet::lnd::Driver* ulnet_make_driver() {        \
    return (new_driver).release();                                                           \
  }
