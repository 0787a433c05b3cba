#include "lnd_ofi/fabric/fabric.hpp"

#include <rdma/fi_errno.h>

#include <ulnet/support/format.hpp>

namespace ulnet::ofi {
namespace {

constexpr std::size_t max_shm_addresses = 250;  // The provider has room for 256.

}  // namespace

Result<void> Fabric::open() {
  auto handles = Handles::open(provider_);
  if (!handles) return handles.error();
  if (provider_.is_shm) announce_in_process(*handles);
  handles_ = *std::move(handles);
  ++generation_;
  return {};
}

void Fabric::shut() {
  if (!handles_) return;
  // Memory that is bound to the endpoint must go before it, and other memory after it, since
  // posted operations may still use that. shm leaves memory alone unless it is polled.
  if (!provider_.has_mode(FI_MR_ENDPOINT) && !provider_.is_shm) handles_->endpoint.reset();
  drop_registrations();
  if (provider_.is_shm) retire_in_process(*handles_);
  handles_.reset();
  addresses_.clear();
  unused_addresses_ = aliases_ = 0;
}

void Fabric::drop_registrations() {
  while (!registrations_.empty()) registrations_.front().reset();
}

Result<fi_addr_t> Fabric::learn(const Nid& peer, const std::string& address) {
  if (!provider_.is_address_of(peer, address, handles_->address.size()) ||
      address == handles_->address) {
    return Error{
        Errc::protocol_error,
        provider_.is_shm
            ? "the provider shm reaches only running nodes of this user and network namespace"
            : "it gave a fabric address that cannot be its own"};
  }
  if (const auto known = addresses_.find(address); known != addresses_.end()) {
    if (known->second.users++ == 0) --unused_addresses_;
    return known->second.index;
  }
  if (is_full()) {
    return fail(Errc::limit_reached, "a worker has at most {} peers on shm", max_shm_addresses);
  }
  std::string name = address;
  if (provider_.is_shm && is_in_process(*handles_, address)) {
    if (!pair_in_process(handles_, address)) {
      return Error{Errc::connection_lost, "its fabric endpoint is closed"};
    }
    // libfabric 2.6 leaves out a step when it recognises a name of its own process, and crashes in
    // the first read. With one more slash the name is that of the same file, and not recognised.
    name.insert(name.find('/'), 1, '/');
    ++aliases_;
  }
  const auto added = addresses_.try_emplace(address).first;
  fi_addr_t& index = added->second.index;
  const int count = fi_av_insert(handles_->addresses.get(), name.data(), 1, &index, 0, nullptr);
  if (count != 1) {
    addresses_.erase(added);
    return fabric_error("fi_av_insert", count < 0 ? count : -FI_EADDRNOTAVAIL);
  }
  added->second.users = 1;
  return index;
}

void Fabric::forget(const std::string& address) {
  const auto known = addresses_.find(address);
  if (--known->second.users != 0) return;
  if (provider_.is_shm) {
    // shm would unmap the peer's queues, which commands in this endpoint's queue still refer to.
    ++unused_addresses_;
    return;
  }
  fi_av_remove(handles_->addresses.get(), &known->second.index, 1, 0);
  addresses_.erase(known);
}

bool Fabric::is_cluttered() const {
  constexpr std::size_t few = 32;
  const std::size_t used = addresses_.size() - unused_addresses_;
  return unused_addresses_ > std::max(few, 2 * used) || (unused_addresses_ != 0 && is_full());
}

bool Fabric::is_full() const {
  return provider_.is_shm && addresses_.size() + aliases_ >= max_shm_addresses;
}

Result<void> Fabric::register_local(Registration& into, std::span<std::byte> bytes) {
  if (!needs_descriptors_) return {};
  // ofi_rxm opens memory for sends to remote reads, which only frames larger than ours would need.
  // The provider below it sends from and receives into any memory that is open to local RMA.
  const bool is_rxm = provider_.name == "verbs;ofi_rxm";
  return register_memory(into, bytes, is_rxm ? FI_READ | FI_WRITE : FI_SEND | FI_RECV | FI_READ);
}

Result<void> Fabric::expose(Registration& into, std::span<std::byte> bytes) {
  return register_memory(into, bytes, FI_REMOTE_READ);
}

Result<void> Fabric::register_memory(Registration& into, std::span<std::byte> bytes,
                                     std::uint64_t access) {
  into.reset();
  const std::size_t key_bytes = provider_.info->domain_attr->mr_key_size;
  const std::uint64_t key_mask = key_bytes % 8 == 0 ? ~0ULL : (1ULL << 8 * key_bytes) - 1;
  fid_mr* region = nullptr;
  int result = -FI_ENOKEY;
  // Anyone on the fabric may try a key, so it is random. It may then be in use already.
  for (int draws = 0; draws < 8 && result == -FI_ENOKEY; ++draws) {
    const std::uint64_t key = provider_.has_mode(FI_MR_PROV_KEY) ? 0 : random_secret() & key_mask;
    result = fi_mr_reg(handles_->domain.get(), bytes.data(), bytes.size(), access, 0, key, 0,
                       &region, nullptr);
  }
  if (result != 0) return fabric_error("fi_mr_reg", result);
  Fid<fid_mr> owned{region};
  if (provider_.has_mode(FI_MR_ENDPOINT)) {
    result = fi_mr_bind(region, &endpoint()->fid, 0);
    if (result == 0) result = fi_mr_enable(region);
    if (result != 0) return fabric_error("fi_mr_enable", result);
  }
  ++tally_.registrations;
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  into.remote_ = {provider_.has_mode(FI_MR_VIRT_ADDR) ? address : 0, fi_mr_key(region)};
  into.region_ = std::move(owned);
  registrations_.push_back(into);
  return {};
}

void Fabric::copy_regions() {
  const std::uint64_t version = site_.regions.version();
  const RegionTable::Entries entries = site_.regions.entries();
  std::erase_if(regions_, [&](const auto& each) {
    const auto found = entries.find(each.first);
    return found == entries.end() || found->second.serial != each.second.entry.serial;
  });
  for (const auto& [data, entry] : entries) regions_[data].entry = entry;
  regions_version_ = version;
}

Fabric::Regions::iterator Fabric::region_of(std::span<std::byte> bytes) {
  follow_regions();
  auto found = regions_.upper_bound(bytes.data());
  if (found == regions_.begin()) return regions_.end();
  --found;
  const bool holds = bytes.data() + bytes.size() <= found->first + found->second.entry.size;
  return holds ? found : regions_.end();
}

std::optional<void*> Fabric::descriptor_in_region(std::span<std::byte> bytes) {
  const auto found = region_of(bytes);
  if (found == regions_.end()) return std::nullopt;
  auto& [entry, registration] = found->second;
  if (!registration && !register_local(registration, {found->first, entry.size})) {
    return std::nullopt;
  }
  return registration.descriptor();
}

}  // namespace ulnet::ofi
