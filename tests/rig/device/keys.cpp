#include "tests/rig/device/keys.hpp"

namespace rig {
namespace {

constexpr unsigned remote_rights = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

}  // namespace

std::uint32_t Keys::add_region(std::uint32_t index, const ib_uverbs_reg_mr& command, bool of_ring) {
  keys_[index] = {.kind = of_ring ? Kind::ring : Kind::region,
                  .value = index << 8,
                  .domain = command.pd_handle,
                  .rights = command.access_flags,
                  .start = command.hca_va,
                  .size_bytes = command.length,
                  .target = command.start};
  return index << 8;
}

std::uint32_t Keys::add_window(std::uint32_t index, std::uint32_t domain) {
  keys_[index] = {.kind = Kind::free_window, .value = index << 8, .domain = domain};
  return index << 8;
}

bool Keys::uses_domain(std::uint32_t domain) const {
  return std::ranges::any_of(keys_, [&](const auto& key) { return key.second.domain == domain; });
}

Keys::Access Keys::reach(const User& user, const ibv_sge& range, unsigned rights) const {
  const auto found = keys_.find(range.lkey >> 8);
  if (found == keys_.end()) return {.why = "the key does not exist"};
  const Key& key = found->second;
  if (key.value != range.lkey || key.kind == Kind::free_window || key.kind == Kind::ring) {
    return {.why = "the key is not valid"};
  }
  if (key.domain != user.domain) return {.why = "the key is of another protection domain"};
  if ((key.rights & rights) != rights) return {.why = "the key lacks the access right"};
  const std::uint64_t offset = range.addr - key.start;
  if (range.addr < key.start || offset > key.size_bytes || range.length > key.size_bytes - offset) {
    return {.why = "the range leaves the key's memory"};
  }
  if (key.kind == Kind::region) return {.memory = memory_at(key.target + offset)};

  if ((rights & remote_rights) == 0) return {.why = "a window's key is for remote access only"};
  if (key.queue_pair != user.queue_pair) return {.why = "the window is of another queue pair"};
  return reach(user, {key.target + offset, range.length, key.region}, 0);
}

const char* Keys::bind(const User& user, const WorkRequest& request) {
  const auto found = keys_.find(request.key >> 8);
  if (found == keys_.end() || found->second.kind != Kind::free_window) {
    return "the key is not that of a free window";
  }
  if (found->second.domain != user.domain) return "the window is of another protection domain";
  const ibv_sge& range = request.entries.at(0);
  const bool writable = (request.window_access & IBV_ACCESS_REMOTE_WRITE) != 0;
  const Access region =
      reach(user, range, IBV_ACCESS_MW_BIND | (writable ? IBV_ACCESS_LOCAL_WRITE : 0));
  if (region.memory == nullptr) return region.why;
  found->second = {.kind = Kind::bound_window,
                   .value = request.key,
                   .domain = user.domain,
                   .rights = request.window_access,
                   .start = request.remote_address,
                   .size_bytes = range.length,
                   .target = range.addr,
                   .region = range.lkey,
                   .queue_pair = user.queue_pair};
  return nullptr;
}

const char* Keys::invalidate(const User& user, std::uint32_t key) {
  const auto found = keys_.find(key >> 8);
  if (found == keys_.end() || found->second.kind != Kind::bound_window ||
      found->second.value != key) {
    return "the key is not that of a bound window";
  }
  if (found->second.queue_pair != user.queue_pair) return "the window is of another queue pair";
  found->second.kind = Kind::free_window;
  return nullptr;
}

void Keys::add_to(Usage& usage) const {
  for (const auto& [index, key] : keys_) {
    if (key.kind == Kind::ring) continue;
    if (key.kind == Kind::region) {
      ++usage.regions;
      usage.registered_bytes += key.size_bytes;
    } else {
      ++usage.windows;
    }
    if (key.kind == Kind::bound_window) ++usage.bound_windows;
    if (key.kind != Kind::free_window && (key.rights & IBV_ACCESS_REMOTE_WRITE) != 0) {
      usage.remotely_writable_bytes += key.size_bytes;
    }
  }
}

}  // namespace rig
