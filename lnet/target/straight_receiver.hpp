#pragma once

#include "lnet/target/copy_guard.hpp"

namespace ulnet::core {

// Takes a whole PUT from its sender itself with no record: matched and placed in one step.
class StraightReceiver {
 public:
  StraightReceiver(Loop& loop, Portals& portals, PutLedger& ledger, Intake& intake,
                   Transmitter& transmitter, const CopyGuard& guard)
      : loop_(loop),
        table_(portals.table(loop.index)),
        ledger_(ledger),
        intake_(intake),
        transmitter_(transmitter),
        guard_(guard) {}

  // Fills in the entry for the PUT's event, or returns false with no other effect.
  bool take(WorkerLink& arrival, const wire::Header& header, const std::byte* payload,
            EventQueue::Entry& entry);
  // Sends the ACK that follows the entry's event.
  [[gnu::noinline]] void acknowledge(const EventQueue::Entry& entry);

 private:
  [[gnu::flatten, gnu::noinline]] bool take_with_handle(WorkerLink& arrival,
                                                        const wire::Header& header,
                                                        const std::byte* payload,
                                                        EventQueue::Entry& entry);

  Loop& loop_;
  MatchTable& table_;
  PutLedger& ledger_;
  Intake& intake_;
  Transmitter& transmitter_;
  const CopyGuard& guard_;
};

}  // namespace ulnet::core
