#pragma once

#include <random>
#include <string>
#include <string_view>
#include <unordered_set>

#include <ulnet/portals.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::selftest {

// A secret that an agent gets as the first line of its input, where `ps` does not show it.
inline std::string random_key() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

// Whose requests a node serves: anyone's, or only those of one console and of the nodes that it
// names. That console has launched the node, or works through it.
class Gate {
 public:
  // The key is a secret that the console shows. With none, the gate is open.
  explicit Gate(std::string key = {}) : key_(std::move(key)) {}

  bool is_open() const { return key_.empty(); }
  void admit(const Nid& nid) { admitted_.insert(nid); }
  bool admits(const Event& request) const {
    return is_open() || admitted_.contains(request.initiator.nid) ||
           admitted_.contains(request.source.nid);
  }

  // Whether the text starts with the key, which is then cut off. It takes as long for any guess.
  bool take_key(std::string_view& text) const {
    if (text.size() < key_.size()) return false;
    int difference = 0;
    for (std::size_t index = 0; index < key_.size(); ++index)
      difference |= key_[index] ^ text[index];
    text.remove_prefix(key_.size());
    return difference == 0;
  }

 private:
  std::string key_;
  std::unordered_set<Nid> admitted_;
};

}  // namespace ulnet::selftest
