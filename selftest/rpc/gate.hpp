#pragma once

#include <string>
#include <string_view>
#include <unordered_set>

#include <ulnet/portals.hpp>

namespace ulnet::selftest {

// Whose requests a node serves: anyone's, or, in an agent that a console has launched, only those
// of that console and of the nodes that it names.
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
