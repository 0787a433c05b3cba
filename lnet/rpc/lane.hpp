#pragma once

#include <ulnet/support/counter.hpp>

#include "lnet/rpc/exchange.hpp"
#include "lnet/rpc/flows.hpp"
#include "lnet/rpc/history.hpp"
#include "lnet/rpc/inboxes.hpp"
#include "lnet/rpc/pool.hpp"
#include "lnet/rpc/shares.hpp"

namespace ulnet::rpc {

// What the lanes of a service have in common.
struct ServiceState {
  const ServiceOptions options;
  Service::Handler handler;
  History history;
};

// One worker's part of a service: it admits requests, and sorts out their copies.
class Lane final : public detail::Home, Inboxes::Reader, EventHandler {
 public:
  Lane(Worker& worker, std::shared_ptr<ServiceState> state);

  // Any thread. No handler runs after close() has returned.
  Result<void> open() { return inboxes_.open(); }
  void close();
  void add_counters(Counters& counters) const;

  // False if the handler will have no event.
  bool answer(const Path& path, const RequestId& id, wire::Answer answer, Fragment payload,
              EventHandler& handler);
  void end_exchange(Exchange& exchange, std::size_t places_taken);

  const std::shared_ptr<ServiceState> shared;
  Shares places;  // Taken by exchanges.
  Pool<Transfer> transfers;
  Flows flows;
  Run run;  // Scratch.

 private:
  void arrived(const Event& event, std::span<const std::byte> message, bool had_room) override;
  Exchange* admit(const Event& event, const RequestId& id, const wire::Header& header,
                  std::span<const std::byte> body);
  Exchange* take_exchange(const ProcessId& client, std::span<const std::byte> body);
  void cancel(const RequestId& id);
  void run_handler(Exchange& exchange);
  void refuse(const Event& event, const RequestId& id, wire::Answer why);
  void on_event(const Event& event) override;

  Inboxes inboxes_;
  Pool<Exchange> exchanges_;
  Shares refusals_;  // That have not left.
  std::atomic<bool> closed_{false}, in_handler_{false};
  Counter requests_, duplicates_, busy_, rejected_, in_progress_;
};

}  // namespace ulnet::rpc
