// The files that the kernel knows through a mount, under the numbers by which it names them.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include <ulnet/portals.hpp>

#include "lustre_client/wire/replies.hpp"

namespace ulnet::lustre {

// Any thread may call. The root has the number 1.
class InodeTable {
 public:
  struct Known {
    Inode inode;
    TimePoint fetched_at;
    std::uint64_t size = 0;   // As the kernel was last told.
    std::uint64_t opens = 0;  // So far.
    std::uint64_t parent_inode_number = 0;
    std::uint64_t references = 0;
  };

  // Adds a reference, and returns the number.
  std::uint64_t remember(const Inode& inode, const Fid& parent) {
    const std::lock_guard lock{mutex_};
    const auto [place, is_new] = numbers_.emplace(inode.fid, next_number_);
    if (is_new) ++next_number_;
    Known& known = known_[place->second];
    ++known.references;
    known.parent_inode_number = inode_number(parent);
    known.inode = inode;
    known.fetched_at = std::chrono::steady_clock::now();
    if (inode.has_size) known.size = inode.extent.size;
    return place->second;
  }

  void forget(std::uint64_t number, std::uint64_t references) {
    const std::lock_guard lock{mutex_};
    Known& known = known_.at(number);
    known.references -= references;
    if (known.references != 0) return;
    numbers_.erase(known.inode.fid);
    known_.erase(number);
  }

  // Calls the function with the file's record, under the table's lock.
  template <class Function>
  auto with(std::uint64_t number, Function function) {
    const std::lock_guard lock{mutex_};
    return function(known_.at(number));
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Known> known_;
  std::map<Fid, std::uint64_t> numbers_;
  std::uint64_t next_number_ = 1;
};

}  // namespace ulnet::lustre
