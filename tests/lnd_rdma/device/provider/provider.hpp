#pragma once

#include "../load.hpp"
#include "tests/rig/rig.hpp"

namespace verbs_test {

inline ::rig::Device device_of(const Station& station) {
  const std::string nid = to_string(station.nid());
  return ::rig::Device::at(nid.substr(0, nid.find('@')));
}

}  // namespace verbs_test
