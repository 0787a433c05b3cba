#include <ulnet/lnd/admission.hpp>

#include <mutex>
#include <unordered_map>

#include <ulnet/support/format.hpp>

namespace ulnet::lnd {

struct Admission::Counts {
  struct Entry {
    ~Entry() {
      if (!counts) return;
      const std::lock_guard lock{counts->mutex};
      --counts->all;
      if (--counts->by_address[address] == 0) counts->by_address.erase(address);
    }
    std::shared_ptr<Counts> counts;
    Nid address;
  };

  std::mutex mutex;
  std::size_t all = 0;
  std::unordered_map<Nid, std::size_t> by_address;
};

Admission::Admission(const AdmissionLimits& limits)
    : limits_(limits), counts_(std::make_shared<Counts>()) {}

Result<Admission::Permit> Admission::admit(const Nid& address, const Nid& nid) {
  if (!limits_.allowed_nids.contains(nid)) {
    return fail(Errc::permission_denied, "{} is not in allow_nids", nid);
  }
  const auto entry = std::make_shared<Counts::Entry>();
  const std::lock_guard lock{counts_->mutex};
  if (counts_->all >= limits_.max_connections) {
    return fail(Errc::limit_reached, "callers hold max_connections ({}) already",
                limits_.max_connections);
  }
  std::size_t& own = counts_->by_address[address];
  if (own >= limits_.max_connections_per_address) {
    return fail(Errc::limit_reached, "its address has max_connections_per_address ({}) already",
                limits_.max_connections_per_address);
  }
  ++own;
  ++counts_->all;
  entry->counts = counts_;
  entry->address = address;
  return Permit{entry};
}

}  // namespace ulnet::lnd
