#pragma once

#include <memory>
#include <vector>

#include "selftest/load/checker.hpp"
#include "selftest/rpc/context.hpp"
#include "selftest/wire/control.hpp"

namespace ulnet::selftest {

// The server's side of put and get: buffers for one client, and a count of what reached them.
class Target final : EventHandler {
 public:
  Target(Context& context, Checker& checker, const Workload& workload)
      : context_(context), checker_(checker), workload_(workload) {}

  Result<void> open(std::uint64_t id);
  const control::Tally& tally() const { return tally_; }

  void stop();
  bool idle() const { return attached_ == 0; }

 private:
  void on_event(const Event& event) override;
  void verify(const Event& put);

  Context& context_;
  MemoryBudget::Charge charge_{nullptr, {}};
  Checker& checker_;
  Workload workload_;
  std::vector<Buffer> buffers_;
  std::vector<BufferId> ids_;
  std::size_t attached_ = 0;
  control::Tally tally_;
};

}  // namespace ulnet::selftest
