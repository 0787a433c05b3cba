// The connection to one target. It connects on first use, finds the target on any of its nodes,
// pings it, and repeats calls across evictions, restarts and failovers. No request changes a
// server, so each repeat is a new RPC and nothing is ever replayed.
#pragma once

#include <deque>
#include <list>

#include "lustre_client/rpc/call.hpp"
#include "lustre_client/wire/requests.hpp"

namespace ulnet::lustre {

// In the form that servers show for their clients.
std::string random_uuid(Node& node);

// The NIDs to try, node by node, the nearest of each first. It fails if none can be reached.
Result<std::vector<Nid>> reachable_nids(Node& node, const std::vector<std::vector<Nid>>& nodes);

// Any thread but the worker's may call. The node must have its own threads.
class Connection final : private Timer {
 public:
  struct Target {
    Service service = Service::mdt;
    std::string uuid;
    std::vector<Nid> nids;  // At least one.
    std::string client_uuid;
    Duration ping_interval = std::chrono::seconds{25};
    // Runs on the worker each time that all NIDs have been tried in vain.
    std::function<void()> on_missing = [] {};
    // Runs on the worker after each connect.
    std::function<void(const Grant&)> on_grant = [](const Grant&) {};
  };

  Connection(Node& node, const Options& options, Target target);
  // Closes, and waits for that.
  ~Connection();

  // The call fails once the target has been away for `patience`. A lock that its reply grants is
  // cancelled at once.
  Answer call(Request request, Duration patience, Bulk bulk = {});
  void set_nids(std::vector<Nid> nids);
  // Begins to disconnect, after the calls that are on the wire.
  void close();

 private:
  enum class State : std::uint8_t { idle, down, connecting, up, disconnecting, closed };
  using CallPtr = std::shared_ptr<Call>;

  void expire() override { advance(); }
  void advance();
  void advance_closing();
  void review_waiting_calls();
  void exchange(const Request& request, Duration timeout, std::span<const Fragment> bulk,
                Exchange::Done done);
  void enqueue(Request request);

  void connect();
  void on_connect_reply(const Exchange::Outcome& outcome);
  void on_probe_reply(const Exchange::Outcome& outcome);
  void become_up();
  void retry_connect(const std::string& why, bool on_next_node);
  void refuse_calls(const Error& why);
  void lose(const std::string& why);

  void send(const CallPtr& call);
  void on_reply(const CallPtr& call, std::uint32_t connect_count, Exchange::Outcome outcome);

  Error named(const Error& error) const;
  Duration pause_after(unsigned failures) const;

  Worker& worker_;
  const Options& options_;
  Target target_;
  const std::uint64_t client_handle_;
  std::promise<void> closed_;
  std::future<void> has_closed_ = closed_.get_future();
  bool close_is_posted_ = false;

  // The rest belongs to the worker.
  State state_ = State::idle;
  std::optional<TimePoint> close_by_;
  std::size_t nid_index_ = 0;
  Nid server_;
  std::uint64_t server_handle_ = 0;
  std::uint32_t connect_count_ = 0;
  Grant grant_;
  Duration server_estimate_{};
  TimePoint last_sent_, away_since_, next_connect_;
  unsigned failed_connects_ = 0;
  std::string why_away_;
  bool absence_is_logged_ = false;
  std::deque<CallPtr> waiting_, delayed_;
  std::list<Exchange> exchanges_;
};

}  // namespace ulnet::lustre
