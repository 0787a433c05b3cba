// A worker's DC initiators. Each serves one connection at a time, so that a peer's frames keep
// their order, and an error or a silence is one peer's alone. Making and destroying one are
// firmware commands, so the connector does both.
#pragma once

#include <boost/intrusive/list.hpp>
#include <memory>
#include <vector>

#include "lnd_rdma/shared.hpp"

namespace ulnet::rdma {

class InitiatorPool {
 public:
  // It leaves the line when it is destroyed.
  class Waiter : public boost::intrusive::list_base_hook<
                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
   public:
    virtual void grant(std::unique_ptr<Initiator> initiator) = 0;

   protected:
    ~Waiter() = default;
  };

  InitiatorPool(Shared& shared, unsigned worker, Tally& tally)
      : shared_(shared), worker_(worker), tally_(tally) {}
  InitiatorPool(const InitiatorPool&) = delete;
  ~InitiatorPool() { tally_.dc_initiators -= owned_; }

  bool has_waiters() const { return !waiters_.empty(); }
  // If so, a borrower must find out at once when its requests are done.
  bool is_scarce() const { return 2 * idle_.size() < size_; }

  // Null if none is idle.
  std::unique_ptr<Initiator> take();
  void wait(Waiter& waiter);
  // It must have no unfinished request.
  void give(std::unique_ptr<Initiator> initiator);
  // One that was taken will not come back.
  void write_off();
  // The connector's answer.
  void refill(std::vector<std::unique_ptr<Initiator>> made);

  // Before a tick, for each borrower whose peer has acknowledged nothing since the last.
  void count_stalled() { ++stalled_; }
  // Returns whether it needs another tick. `caught_up`: the last poll left no completion behind.
  bool tick(bool caught_up);

 private:
  void ask_for_more();

  Shared& shared_;
  const unsigned worker_;
  Tally& tally_;
  const unsigned size_ = shared_.settings.dc_initiators;
  unsigned limit_ = size_;  // What the pool may grow to while connections wait.
  unsigned owned_ = 0, asked_ = 0, stalled_ = 0;
  std::uint64_t completions_at_tick_ = 0;
  unsigned pause_ticks_ = 0;  // Once the device has refused.
  // The one that came back last goes out first, while the card still has it in its cache.
  std::vector<std::unique_ptr<Initiator>> idle_;
  boost::intrusive::list<Waiter, boost::intrusive::constant_time_size<false>> waiters_;
};

}  // namespace ulnet::rdma
