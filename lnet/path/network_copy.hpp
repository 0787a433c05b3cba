#pragma once

#include "lnet/peer/network.hpp"

namespace ulnet::core {

// One worker's copy of the node's settings and interfaces, so that its data path takes no lock.
class NetworkCopy {
 public:
  // `adopt` brings the worker's parts up to date, and calls copy() on its way.
  NetworkCopy(const Network& network, std::function<void()> adopt)
      : network_(network), adopt_(std::move(adopt)) {}

  void keep_current() {
    if (generation_ != network_.generation()) [[unlikely]] {
      adopt_();
    }
  }
  // The next keep_current() adopts the network even if that has not changed.
  void outdate() { generation_ = straight_generation_ = 0; }
  // Whether this copy is current, no fault rule is set, and the node is not stopping.
  bool allows_straight_path() const { return straight_generation_ == network_.generation(); }

  // Call this with the network's lock held.
  void copy() {
    interfaces = network_.interfaces;
    removed_interfaces.clear();
    for (const auto& local : network_.interface_records) {
      if (!local->active) removed_interfaces.push_back(local.get());
    }
    settings = network_.settings;
    forward_until = settings.routing != 0 ? TimePoint::max() : network_.forward_until;
    has_protected_interface =
        any_interface([](const LocalNi& local) { return local.is_protected.get(); });
    generation_ = network_.generation();
    straight_generation_ =
        network_.faults.empty() && !network_.runtime.is_stopping() ? generation_ : 0;
  }

  template <class Predicate>
  bool any_interface(Predicate holds) const {
    for (const LocalNi* local : interfaces) {
      if (holds(*local)) return true;
    }
    return false;
  }
  Duration transaction_timeout() const {
    return std::chrono::seconds{settings.transaction_timeout};
  }

  control::Settings settings;
  std::vector<LocalNi*> interfaces;  // 0@lo comes first.
  std::vector<const LocalNi*> removed_interfaces;
  TimePoint forward_until;
  bool has_protected_interface = false;

 private:
  const Network& network_;
  const std::function<void()> adopt_;
  std::uint64_t generation_ = 0, straight_generation_ = 0;
};

}  // namespace ulnet::core
