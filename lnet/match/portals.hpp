#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "lnet/match/match_table.hpp"

namespace ulnet::core {

// A node's portals: one match table for each worker, and the PUTs that wait on lazy portals. Any
// thread may call it. Calls that end a wait hand the messages back, to be resumed at home.
class Portals {
 public:
  explicit Portals(unsigned workers);

  MatchTable& table(unsigned worker) { return *tables_[worker]; }

  Result<BufferId> attach(unsigned worker, const MatchEntry& entry,
                          const MemoryDescriptor& descriptor, bool on_device, ReadyQueue& resumed);
  void set_lazy(std::uint32_t portal, bool lazy, ReadyQueue& resumed);
  // For a service that cannot share its portal. False if another has it.
  bool reserve(std::uint32_t portal) { return !portals_[portal].reserved.exchange(true); }
  bool is_reserved(std::uint32_t portal) const {
    return portal < portal_count && portals_[portal].reserved;
  }
  void end_reservation(std::uint32_t portal) { portals_[portal].reserved = false; }

  // The receiving worker's own buffers come first, which keeps the event on its thread. With
  // Match::none and `held` set, the request waits.
  Match match(Message& request, const std::shared_ptr<const NidList>& sender_nids);
  // False if the wait has ended already, and the request is on its way home.
  [[gnu::noinline]] bool stop_waiting(Message& request);

 private:
  enum class Kind : std::uint8_t { unused, unique, wildcard };
  struct Portal {
    std::atomic<Kind> kind{Kind::unused};
    std::atomic<bool> lazy{false};
    std::atomic<bool> reserved{false};
    WaitList waiting;  // Under lazy_mutex_.
  };

  Match search(Message& request, const NidList& sender_nids);
  [[gnu::noinline]] Match wait_for_buffer(Message& request,
                                          const std::shared_ptr<const NidList>& sender_nids);
  void offer(Portal& portal, unsigned worker, BufferId buffer, ReadyQueue& resumed);

  std::vector<std::unique_ptr<MatchTable>> tables_;
  std::mutex lazy_mutex_;  // Taken before any table's lock.
  std::array<Portal, portal_count> portals_;
};

}  // namespace ulnet::core
