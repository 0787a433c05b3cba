#pragma once

#include "lnet/link/link_monitor.hpp"
#include "lnet/match/portals.hpp"
#include "lnet/target/put_ledger.hpp"

namespace ulnet::core {

// Keeps a request from its buffer if it is meant for another node, or is a copy of an earlier one.
class CopyGuard {
 public:
  CopyGuard(Loop& loop, const NetworkCopy& copy, Portals& portals, PutLedger& ledger,
            Intake& intake, LinkMonitor& monitor, PerWorker<CopyGuard>& all)
      : loop_(loop),
        copy_(copy),
        portals_(portals),
        ledger_(ledger),
        intake_(intake),
        monitor_(monitor),
        all_(all) {
    all[loop.index] = this;
  }

  bool is_addressee(const wire::Handle& handle) const;
  // Returns nothing if the request goes on to be matched.
  [[gnu::noinline]] std::optional<lnd::Verdict::Kind> screen(Message& request);
  // `kept` is empty if the request was not placed.
  void leave_ledger(Message& request, std::optional<std::uint32_t> kept) {
    if (request.stream != nullptr) loop_.send_home(ledger_.end(request, kept, loop_.now()));
  }
  // For a GET that has matched.
  [[gnu::noinline]] void review_numbered_get(Message& get);
  // Returns whether the request keeps its place in its buffer for now, and gets its event later.
  [[gnu::noinline]] bool parks(Message& request);
  // The initiator of a numbered GET has its REPLY.
  void take_receipt(const wire::Handle& handle);
  // For a copy that waits. Returns false if the wait is over already.
  bool stop_waiting(Message& copy);
  // The node is stopping, so no copy can come.
  void end_parking() { deadlines_.hurry_all(); }

 private:
  bool is_for_former_name(const Message& request) const;
  bool uses_up_buffer(const Message& request);
  void hurry_original_of(Message& copy);
  void wait_due(Message& message);

  Loop& loop_;
  const NetworkCopy& copy_;
  Portals& portals_;
  PutLedger& ledger_;
  Intake& intake_;
  LinkMonitor& monitor_;
  const PerWorker<CopyGuard>& all_;
  Deadlines deadlines_{loop_, [this](Message& message) { wait_due(message); }};
};

}  // namespace ulnet::core
