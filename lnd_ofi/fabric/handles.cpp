#include "lnd_ofi/fabric/handles.hpp"

#include <rdma/fi_cm.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include <ulnet/support/format.hpp>

#include "lnd_ofi/control/notice.hpp"
#include "lnd_ofi/random.hpp"

namespace ulnet::ofi {
namespace {

// Calls a function that makes an object, and takes that over.
template <class Object, class Make>
int own_result(Fid<Object>& owner, Make make) {
  Object* object = nullptr;
  const int result = make(&object);
  if (result == 0) owner.reset(object);
  return result;
}

// A provider that has no descriptor to sleep on is polled instead.
int open_completions(Handles& handles) {
  fi_cq_attr attributes{};
  attributes.size = 4096;
  attributes.format = FI_CQ_FORMAT_MSG;
  attributes.wait_obj = FI_WAIT_FD;
  const auto make = [&](fid_cq** out) {
    return fi_cq_open(handles.domain.get(), &attributes, out, nullptr);
  };
  if (own_result(handles.completions, make) == 0 &&
      fi_control(&handles.completions->fid, FI_GETWAIT, &handles.wait_fd) == 0) {
    return 0;
  }
  handles.wait_fd = -1;
  attributes.wait_obj = FI_WAIT_NONE;
  return own_result(handles.completions, make);
}

// shm names an endpoint after its PID. A peer that still has the queues of an earlier process with
// that PID would send to those.
void name_uniquely(fi_info& info) {
  const std::string name = fmt::format("fi_shm://{}:{}", ::getpid(), random_secret() >> 16);
  char* copy = ::strdup(name.c_str());
  if (copy == nullptr) throw std::bad_alloc{};
  std::free(std::exchange(info.src_addr, copy));
  info.src_addrlen = name.size() + 1;
}

// It mirrors a list that libfabric itself keeps for the whole process.
struct InProcess {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<Handles>> live;
};

InProcess& in_process() {
  static auto* all = new InProcess;  // A node may outlive this module's static objects.
  return *all;
}

}  // namespace

Result<std::shared_ptr<Handles>> Handles::open(const Provider& provider) {
  const auto failed = [&](std::string_view call, int result) {
    return fabric_error(fmt::format("cannot open the provider {}: {}", provider.name, call),
                        result);
  };
  auto made = std::make_shared<Handles>();
  Handles& all = *made;
  all.info = {fi_dupinfo(provider.info.get()), fi_freeinfo};
  fi_info* info = all.info.get();
  if (info == nullptr) throw std::bad_alloc{};
  if (provider.is_shm) name_uniquely(*info);

  int result = own_result(
      all.fabric, [&](fid_fabric** out) { return fi_fabric(info->fabric_attr, out, nullptr); });
  if (result != 0) return failed("fi_fabric", result);
  result = own_result(all.domain, [&](fid_domain** out) {
    return fi_domain(all.fabric.get(), info, out, nullptr);
  });
  if (result != 0) return failed("fi_domain", result);
  fi_av_attr table{};
  table.type = FI_AV_TABLE;
  result = own_result(all.addresses, [&](fid_av** out) {
    return fi_av_open(all.domain.get(), &table, out, nullptr);
  });
  if (result != 0) return failed("fi_av_open", result);
  result = open_completions(all);
  if (result != 0) return failed("fi_cq_open", result);
  result = own_result(all.endpoint, [&](fid_ep** out) {
    return fi_endpoint(all.domain.get(), info, out, nullptr);
  });
  if (result != 0) return failed("fi_endpoint", result);

  fid_ep* endpoint = all.endpoint.get();
  result = fi_ep_bind(endpoint, &all.addresses->fid, 0);
  if (result == 0) result = fi_ep_bind(endpoint, &all.completions->fid, FI_TRANSMIT | FI_RECV);
  if (result != 0) return failed("fi_ep_bind", result);
  result = fi_enable(endpoint);
  if (result != 0) return failed("fi_enable", result);

  std::size_t size = max_address_bytes;
  all.address.resize(size);
  result = fi_getname(&endpoint->fid, all.address.data(), &size);
  if (result != 0) return failed("fi_getname", result);
  all.address.resize(info->addr_format == FI_ADDR_STR ? all.address.find('\0') + 1 : size);
  return made;
}

bool is_in_process(const Handles& own, const std::string& address) {
  // An address is fi_shm://PID: and more numbers.
  const std::size_t after_pid = own.address.find(':', own.address.find("//")) + 1;
  return address.compare(0, after_pid, own.address, 0, after_pid) == 0;
}

void announce_in_process(const std::shared_ptr<Handles>& own) {
  const std::lock_guard lock{in_process().mutex};
  in_process().live[own->address] = own;
}

bool pair_in_process(const std::shared_ptr<Handles>& own, const std::string& address) {
  const std::lock_guard lock{in_process().mutex};
  const auto found = in_process().live.find(address);
  if (found == in_process().live.end()) return false;
  const auto other = found->second.lock();
  if (std::ranges::count(own->neighbours, other) == 0) own->neighbours.push_back(other);
  if (std::ranges::count(other->neighbours, own) == 0) other->neighbours.push_back(own);
  return true;
}

void retire_in_process(Handles& own) {
  const std::lock_guard lock{in_process().mutex};
  in_process().live.erase(own.address);
  own.neighbours.clear();
}

}  // namespace ulnet::ofi
