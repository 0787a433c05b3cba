// What it costs to look a peer up and choose a path to it, against the number of peers.
#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"
#include "tests/sim/cluster.hpp"

namespace ulnet::sim {
namespace {

constexpr int choices_per_sample = 100'000, samples = 21;

// A node with two rails to each peer, which sends to some of them in a random order.
class Chooser {
 public:
  Chooser(std::uint32_t known, std::uint32_t active) : known_(known), active_(active) {
    const Net first = net_of("tcp"), second = net_of("o2ib");
    Host& host = cluster_.add({{{first, 1}, {second, 1}}});
    cluster_.world.run_for(1ms);
    parts_ = &core::Node::of(host.node()).workers.front()->parts;
    for (std::uint32_t i = 0; i < known; ++i) {
      expect(host.control().add_peer({{first, 2 + i}, {{second, 2 + i}}}));
      choose({{first, 2 + i}});
    }
    for (int i = 0; i < choices_per_sample; ++i) {
      const auto peer = static_cast<std::uint32_t>(cluster_.world.below(active)) * (known / active);
      order_.push_back({{first, 2 + peer}});
    }
  }

  void sample() {
    const auto start = std::chrono::steady_clock::now();
    for (const ProcessId& peer : order_) choose(peer);
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    nanoseconds_.push_back(took.count() / choices_per_sample);
    std::sort(nanoseconds_.begin(), nanoseconds_.end());
  }

  double quantile(double fraction) const {
    return nanoseconds_[static_cast<std::size_t>(fraction * (samples - 1))];
  }
  void print(const Chooser& base) const {
    fmt::print("{:>11} {:>12} {:>10.1f} {:>7.1f} to {:<6.1f} {:>5.2f}\n", known_, active_,
               quantile(0.5), quantile(0.25), quantile(0.75), quantile(0.5) / base.quantile(0.5));
  }

 private:
  void choose(const ProcessId& peer) {
    if (!parts_->chooser.choose(*parts_->views.view(peer), {}).is_sound())
      throw Violation{"there is no path"};
  }

  const std::uint32_t known_, active_;
  Cluster cluster_{1};
  core::WorkerParts* parts_ = nullptr;
  std::vector<ProcessId> order_;
  std::vector<double> nanoseconds_;
};

}  // namespace
}  // namespace ulnet::sim

int main() {
  using ulnet::sim::Chooser;
  std::array choosers{Chooser{10, 10}, Chooser{10'000, 10}, Chooser{10'000, 100},
                      Chooser{10'000, 10'000}};
  for (int i = 0; i < ulnet::sim::samples; ++i) {
    for (Chooser& chooser : choosers) chooser.sample();
  }
  fmt::print("peers known  peers in use  ns/choice    middle half     ratio\n");
  for (const Chooser& chooser : choosers) chooser.print(choosers.front());
}
