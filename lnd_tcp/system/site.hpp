#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "lnd_tcp/endpoint/endpoint.hpp"
#include "lnd_tcp/system/device.hpp"
#include "lnd_tcp/tls/credentials.hpp"
#include "lnd_tcp/tls/review.hpp"

namespace ulnet::tcp {

// Carries the results of handshakes from the control thread to one worker.
class Mailbox {
 public:
  ~Mailbox();
  // Turns an offer away, and closes its stream, if so many events wait already.
  bool post(Connector::Event event, std::size_t max_offers);
  bool has_events() const { return has_events_.load(); }
  std::vector<Connector::Event> take_events();

 private:
  std::mutex mutex_;
  std::vector<Connector::Event> events_;
  std::atomic<bool> has_events_ = false;
};

// Counts the accepted connections of each address. It must outlive its leases.
class AddressCounts {
 public:
  // Null if the address has `limit` already. Any thread may drop a lease.
  std::shared_ptr<void> lease(const Nid& address, std::size_t limit);

 private:
  struct Lease;

  std::mutex mutex_;
  std::unordered_map<Nid, std::size_t> counts_;
};

enum class DeviceBinding : std::uint8_t { automatic, never, always };

// One interface as the control thread sees it.
struct Site {
  void deliver(unsigned worker, Connector::Event event);
  void turned_away(std::string_view caller, std::string_view why);
  // Tells the workers of certificates that have been revoked, have expired or have been renewed.
  // Returns how long to wait before the next call.
  Duration review_certificates();

  Local local;
  Device device;
  DeviceBinding binding;
  std::unique_ptr<TlsCredentials> tls;  // Null on a plain interface.
  AddressCounts accepted;
  std::deque<Mailbox> mailboxes;  // One for each worker.

  // Only the control thread writes these.
  Counter handshakes_failed{}, tls_sessions{}, tls_kernel_sessions{};
  TlsReview tls_review{};
  bool link_up = true;
  bool warned_of_source_port = false;
};

}  // namespace ulnet::tcp
