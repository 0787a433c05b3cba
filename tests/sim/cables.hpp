// The state of the wires, whichever transport runs over them: what passes, how fast, and which
// interface gets the packets for an address.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include <ulnet/lnd/driver.hpp>

#include "tests/sim/fabric.hpp"

namespace ulnet::sim {

// Tells apart the interfaces that claim one address. Null stands for one that has no rival.
using Station = const lnd::InterfaceHost*;

class Cables {
 public:
  static constexpr std::size_t small_frame_bytes = 1448;

  Cable of(const Nid& nid) const {
    const auto found = states.find(nid);
    return found == states.end() ? Cable::whole : found->second;
  }
  // Whether small frames pass.
  bool pass(const Nid& a, const Nid& b) const {
    const auto is_cut = [](Cable cable) { return cable != Cable::whole && cable != Cable::narrow; };
    return !is_cut(of(a)) && !is_cut(of(b)) && !partitions.contains(std::minmax(a, b));
  }
  // Whether so many bytes, sent at once, are lost for their size.
  bool too_large(const Nid& a, const Nid& b, std::size_t bytes) const {
    return bytes > small_frame_bytes && (of(a) == Cable::narrow || of(b) == Cable::narrow);
  }
  void set_partition(const Nid& a, const Nid& b, bool parted) {
    partitions.erase(std::minmax(a, b));
    if (parted) partitions.insert(std::minmax(a, b));
  }

  void set_speed(const Nid& nid, std::size_t bytes_per_s) {
    limits_.erase(nid);
    if (bytes_per_s != 0) limits_[nid] = {bytes_per_s};
  }
  // How many bytes a connection may book at a time, so that connections share a slow cable evenly.
  // 0 if neither cable has a limit.
  std::size_t slice_bytes(const Nid& a, const Nid& b) const {
    constexpr std::size_t slices_per_s = 30;
    std::size_t least = 0;
    for (const Nid* nid : {&a, &b}) {
      const auto found = limits_.find(*nid);
      if (found == limits_.end()) continue;
      const std::size_t slice =
          std::max<std::size_t>(256, found->second.bytes_per_s / slices_per_s);
      least = least == 0 ? slice : std::min(least, slice);
    }
    return least;
  }
  // Queues the bytes on both cables, and returns how long it takes until they have crossed.
  Duration book(const Nid& from, const Nid& to, std::size_t bytes, TimePoint now) {
    const auto queue = [&](const Nid& nid, TimePoint Limit::*direction) {
      const auto found = limits_.find(nid);
      if (found == limits_.end()) return now;
      TimePoint& free_at = found->second.*direction;
      free_at =
          std::max(free_at, now) + Duration{bytes * std::nano::den / found->second.bytes_per_s};
      return free_at;
    };
    return std::max(queue(from, &Limit::sending_until), queue(to, &Limit::receiving_until)) - now;
  }

  // Of the interfaces that claim an address, the earliest gets its packets until contest().
  void claim(const Nid& nid, Station station) { claims_[nid].push_back(station); }
  void release(const Nid& nid, Station station) { std::erase(claims_[nid], station); }
  void contest(const Nid& nid) {
    auto& rivals = claims_[nid];
    if (!rivals.empty()) std::rotate(rivals.begin(), rivals.begin() + 1, rivals.end());
  }
  bool owns(const Nid& nid, Station station) const {
    const auto found = claims_.find(nid);
    return station == nullptr || found == claims_.end() || found->second.empty() ||
           found->second.front() == station;
  }

  std::map<Nid, Cable> states;
  std::set<std::pair<Nid, Nid>> partitions;
  bool steady = false;  // See Fabric::make_steady().

 private:
  struct Limit {
    std::size_t bytes_per_s = 0;
    TimePoint sending_until{}, receiving_until{};
  };

  std::map<Nid, Limit> limits_;
  std::unordered_map<Nid, std::vector<Station>> claims_;
};

}  // namespace ulnet::sim
