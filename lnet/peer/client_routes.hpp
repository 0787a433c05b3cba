#pragma once

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <mutex>
#include <unordered_map>

#include <ulnet/portals.hpp>
#include <ulnet/support/no_memory.hpp>

namespace ulnet::core {

struct LocalNi;

// Nobody can dial a user process, so only a router that it has dialled can reach it. This remembers
// the routers through which each such client has been heard. Any thread may call it.
class ClientRoutes {
 public:
  struct Sighting {
    Nid router;
    const LocalNi* local;
    TimePoint time;
  };
  // The latest comes first.
  using Sightings = boost::container::small_vector<Sighting, 1>;

  static constexpr std::size_t max_clients = 1 << 18, max_routers_of_a_client = 16;

  // Anyone can make up clients, so they get no memory from the reserve.
  void add(const ProcessId& client, const Sighting& sighting) {
    const std::lock_guard lock{mutex_};
    if (sighting.time >= next_sweep_) {
      std::erase_if(clients_, [&](const auto& each) {
        return each.second.front().time + memory < sighting.time;
      });
      next_sweep_ = sighting.time + memory;
    }
    if (clients_.size() >= max_clients && !clients_.contains(client)) return;
    if_memory_allows([&] {
      Sightings all{sighting};
      for (const Sighting& each : find_locked(client)) {
        if (each.router != sighting.router && all.size() < max_routers_of_a_client)
          all.push_back(each);
      }
      clients_[client] = std::move(all);
    });
  }

  Sightings find(const ProcessId& client) const {
    const std::lock_guard lock{mutex_};
    return with_reserve([&] { return find_locked(client); });
  }

 private:
  static constexpr Duration memory = std::chrono::hours{1};

  Sightings find_locked(const ProcessId& client) const {
    const auto found = clients_.find(client);
    return found == clients_.end() ? Sightings{} : found->second;
  }

  mutable std::mutex mutex_;
  std::unordered_map<ProcessId, Sightings> clients_;
  TimePoint next_sweep_;
};

}  // namespace ulnet::core
