#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <mutex>
#include <vector>

#include <ulnet/support/list.hpp>

#include "lnet/rpc/wire.hpp"

namespace ulnet::rpc {

// A service's memory of the latest call in each slot of each client. A client uses a slot again
// only when it is done with the call before, so that is all that can still be asked for. Any
// worker may use it, since a copy of a request may come by another rail. For the same reason the
// client's NID is not in the key: the service may not know that two NIDs are one node.
class History {
 public:
  struct Record {
    std::uint64_t sequence = 0;
    Exchange* running = nullptr;  // Null once it has been answered.
    bool may_run_again = false;   // It was broken off because its client seemed to have gone.
    wire::Answer answer;
    std::vector<std::byte> payload;
  };

  struct Key {
    std::uint32_t slot = 0;
    std::uint64_t client = 0;

    friend bool operator==(const Key&, const Key&) = default;
  };

 private:
  struct Entry : Record {
    Key key;
    ListHook age_hook;  // Linked once it has been answered.
  };
  struct Hash {
    using is_avalanching = void;  // NOLINT(readability-identifier-naming)
    std::size_t operator()(const Key& key) const {
      return wire::mix(wire::mix(key.client ^ secret) + key.slot);
    }
    std::uint64_t secret;
  };
  struct alignas(64) Shard {
    std::mutex mutex;
    boost::unordered_flat_map<Key, std::unique_ptr<Entry>, Hash> entries{0, Hash{}};
    List<Entry, &Entry::age_hook> by_age;
    std::size_t bytes = 0;
    Entry* latest = nullptr;  // A call that is answered at once asks for the same entry twice.
  };

 public:
  // One slot's record, under a lock while this lasts.
  class Slot {
   public:
    // Null if the slot is not remembered.
    const Record* record() const { return entry_; }
    void begin(std::uint64_t sequence, Exchange& exchange);
    // Only while the record is running.
    void finish(wire::Answer answer, std::span<const std::byte> payload, bool may_run_again);

   private:
    friend class History;
    Slot(Shard& shard, const Key& key, std::size_t budget_bytes, bool is_shared);

    Shard& shard_;
    std::unique_lock<std::mutex> lock_;
    const Key key_;
    const std::size_t budget_bytes_;
    Entry* entry_ = nullptr;
  };

  History(std::size_t budget_bytes, unsigned workers, std::uint64_t secret);
  Slot slot(const RequestId& id);

 private:
  static std::size_t cost(const Entry& entry);

  std::vector<Shard> shards_;
  std::size_t shard_budget_bytes_;
  std::uint64_t secret_;
  bool is_shared_;  // With one worker it needs no lock.
};

}  // namespace ulnet::rpc
