#include "lnd_rdma/shared.hpp"

namespace ulnet::rdma {

Result<void> DeviceHolder::attach(const std::shared_ptr<Device>& device) {
  const std::lock_guard regions_lock{regions_mutex_};
  for (const auto& [data, region] : regions_) {
    if (auto added = device->add_region(region); !added) return added;
  }
  Properties properties = device->properties();
  device_ = device;
  lost_ = false;
  const std::lock_guard facts_lock{facts_mutex_};
  capabilities_ = device->capabilities();
  properties_ = std::move(properties);
  return {};
}

void DeviceHolder::mark_lost() {
  const std::lock_guard lock{regions_mutex_};
  lost_ = true;
}

bool DeviceHolder::is_free() const { return device_.expired(); }

Result<void> DeviceHolder::add_region(const lnd::Region& region) {
  decltype(regions_) record{{region.data, region}};  // So that nothing fails after registering.
  const std::lock_guard lock{regions_mutex_};
  if (const auto device = lost_ ? nullptr : device_.lock()) {
    if (auto added = device->add_region(region); !added) return added;
  }
  regions_.merge(record);
  return {};
}

void DeviceHolder::remove_region(const lnd::Region& region) {
  const std::lock_guard lock{regions_mutex_};
  regions_.erase(region.data);
  if (const auto device = device_.lock()) device->regions().remove(region);
}

Capabilities DeviceHolder::capabilities() const {
  const std::lock_guard lock{facts_mutex_};
  return capabilities_;
}

Properties DeviceHolder::properties() const {
  const std::lock_guard lock{facts_mutex_};
  return properties_;
}

}  // namespace ulnet::rdma
