// The RDMA driver, with the queue depth that a kernel client would ask for.
#pragma once

#include <ulnet/lnd/driver.hpp>

namespace ulnet::lustre {

// A kernel server logs an error for each client that asks for a deeper queue than its own, and the
// driver's default is to ask for the deepest that any kernel has. This one asks for the config's
// peer_credits, or else for Lustre's default.
class RdmaWithKernelDepth final : public lnd::Driver {
 public:
  explicit RdmaWithKernelDepth(std::shared_ptr<lnd::Driver> rdma)
      : rdma_(std::move(rdma)), tunables_(rdma_->tunables().begin(), rdma_->tunables().end()) {
    for (lnd::Tunable& tunable : tunables_) {
      if (tunable.name == "peer_credits") tunable.default_value = "8";
      // Its least value, which never exceeds peer_credits.
      if (tunable.name == "kernel_peer_credits") tunable.default_value = "2";
    }
  }

  NetType net_type() const override { return rdma_->net_type(); }
  std::span<const lnd::Tunable> tunables() const override { return tunables_; }
  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    return rdma_->open(setup);
  }
  Result<void> check(const Nid& nid, const lnd::Tunables& tunables) const override {
    return rdma_->check(nid, tunables);
  }

 private:
  const std::shared_ptr<lnd::Driver> rdma_;
  std::vector<lnd::Tunable> tunables_;
};

}  // namespace ulnet::lustre
