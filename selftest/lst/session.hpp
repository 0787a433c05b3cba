// The console's side of an lst session: groups, batches, and what is known of each node.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "selftest/console/cluster.hpp"

namespace ulnet::selftest {

enum class NodeState : std::uint8_t { active, busy, down, unknown };
constexpr std::array<std::string_view, 4> names_of(NodeState /*unused*/) {
  return {"Active", "Busy", "Down", "Unknown"};
}

using NodeList = std::vector<ProcessId>;
using LstReplies = std::vector<Result<lst::Message>>;

struct SessionTerms {
  std::string name{};
  std::int64_t key = 0;
  std::uint32_t features = lst::known_features;
  unsigned timeout_s = 300;
  bool force = false;
  NodeSettings node{};
};

struct TestPlan {
  std::string from, to;  // Groups.
  Workload workload{};
  std::int32_t loops = -1;
  std::size_t clients_per_set = 1, servers_per_set = 1;
  // As the groups were when the test was added.
  NodeList clients{}, servers{};
};

struct BatchPlan {
  std::string name;
  std::uint64_t id = 0;
  bool running = false;
  std::vector<TestPlan> tests{};

  // Of one test, counting from 1, or of all for 0.
  NodeList nodes(bool servers, std::size_t test = 0) const;
};

struct Group {
  std::string name;
  NodeList nodes{};
};

// The console opens with the first NIDs that it is given, since those tell which node it needs.
class LstSession {
 public:
  static constexpr std::size_t max_nodes = 16384;
  static constexpr std::size_t max_names = 4096;  // Of groups, and of batches.
  static constexpr Duration step_timeout = std::chrono::seconds{30};

  explicit LstSession(SessionTerms terms);

  const SessionTerms& terms() const { return terms_; }
  std::string id_text() const;
  const std::vector<Group>& groups() const { return groups_; }
  const std::vector<BatchPlan>& batches() const { return batches_; }
  Result<Group*> group(const std::string& name);
  Result<BatchPlan*> batch(const std::string& name);
  NodeList nodes() const;
  NodeState state(const ProcessId& node) const;

  // The group is made even if some nodes fail to join.
  Result<void> add_group(const std::string& name, const NodeList& nodes);
  Result<void> remove_from_group(const std::string& name, const NodeList& nodes);
  Result<void> delete_group(const std::string& name);
  // Invites the nodes that are not active.
  Result<void> enlist(const NodeList& nodes);
  Result<void> add_batch(const std::string& name);
  Result<void> add_test(BatchPlan& batch, TestPlan test);
  Result<void> run(BatchPlan& batch, std::uint32_t time_limit_s);
  Result<void> stop(BatchPlan& batch, bool abort);
  Result<void> end();

  Result<LstReplies> ping(const NodeList& nodes, Duration timeout);
  Result<LstReplies> stat(const NodeList& nodes, Duration timeout);
  Result<LstReplies> query(const BatchPlan& batch, std::size_t test, bool servers,
                           Duration timeout);

  // Serves the network and keeps the nodes' sessions alive, until the deadline.
  void idle_until(TimePoint deadline);

 private:
  struct KnownNode {
    NodeState state = NodeState::unknown;
    bool is_ulnet = false;
    Duration keepalive{};  // 0 if it never times out.
    TimePoint last_heard{};
  };

  Result<void> reach(const NodeList& nodes);
  Result<void> serve_if_named();
  LstReplies ask(std::span<const LstRequest> requests, Duration timeout);
  Result<LstReplies> ask_each(const NodeList& nodes, const lst::Body& body, Duration timeout);
  // Fails, naming the nodes, unless each one answers with success.
  Result<void> command(std::string_view what, std::span<const LstRequest> requests);
  Result<void> check_test(const TestPlan& test) const;
  Result<void> require_active(const NodeList& nodes) const;
  Result<void> release_unused();
  lst::BatchRequest batch_request(const BatchPlan& batch, lst::BatchOperation operation) const;

  SessionTerms terms_;
  lst::SessionId id_;
  std::unique_ptr<Console> console_;
  std::map<ProcessId, KnownNode> nodes_;
  std::vector<Group> groups_;
  std::vector<BatchPlan> batches_;
};

inline constexpr std::string_view default_batch_name = "batch";

}  // namespace ulnet::selftest
