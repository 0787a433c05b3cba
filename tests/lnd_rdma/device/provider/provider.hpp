#pragma once

#include "../load.hpp"
#include "tests/rig/rig.hpp"

namespace verbs_test {

inline ::rig::Device device_of(const Station& station) {
  const std::string nid = to_string(station.nid());
  return ::rig::Device::at(nid.substr(0, nid.find('@')));
}

// Fails the first station's "queue pair" or "completion queue" under load, or plays its "removal".
inline void check_failure_passes(Duo& duo, const std::string& failure) {
  ::rig::Device device = device_of(duo.a);
  device.set_paused(true);
  Load load(duo);
  if (failure == "queue pair") device.fail_queue_pairs();
  if (failure == "completion queue") device.fail_completion_queues();
  if (failure == "removal") device.remove();
  device.set_paused(false);
  CHECK(load.finish() != 0);
  if (failure == "removal") {
    duo.until("the device be left", [&] { return device.usage() == ::rig::Usage{}; });
    device.restore();
  }
  check_recovery(duo);
}

}  // namespace verbs_test
