#pragma once

#include <functional>
#include <list>
#include <memory>

#include "selftest/node/agent.hpp"
#include "selftest/wire/relay.hpp"

namespace ulnet::selftest {

// A node's selftest: the agent, and the RPCs that consoles on this host send through the node.
// Only the node's first worker may call it.
//
// Unless it has been opened, the agent exists only while such a console uses it, and serves only
// the nodes that the console names.
class Station {
 public:
  // An lst console is heard from at least every 34 s, and any other twice a second.
  static constexpr Duration console_lease = std::chrono::seconds{120};
  using Done = std::function<void(Result<relay::Reply>)>;

  Station(Node& node, const ServiceOptions& options);

  // Serves those whom the gate admits, until stop().
  Result<void> open(Gate gate);
  // `done` runs once, by the request's timeout.
  void submit(const relay::Request& request, Done done);

  void stop();
  bool idle() const { return retired_agents_.idle() && retired_calls_.idle(); }

 private:
  struct Errand {
    relay::Reply reply;
    std::vector<std::unique_ptr<OwnedCall>> calls;  // Null where the answer is in already.
    std::size_t open_calls = 0;
    Duration timeout{};
    TimePoint deadline{};
    Done done;
  };

  Agent& agent();
  Result<void> serve(std::span<const std::string> nids);
  Result<void> look_up(std::span<const std::string> nids, relay::Reply& reply) const;
  Result<std::unique_ptr<OwnedCall>> ask(const relay::Question& question, relay::Answer& answer);
  void conclude(Errand& errand);
  void on_errand_timer();

  ServiceOptions options_;
  Context context_;
  std::unique_ptr<Agent> agent_;
  bool is_open_ = false;
  bool stopped_ = false;
  std::list<Errand> errands_;
  TimePoint lease_end_{};
  Retired<Agent> retired_agents_{context_.worker};
  Retired<OwnedCall> retired_calls_{context_.worker};
  TaskTimer errand_timer_{[this] { on_errand_timer(); }};
  TaskTimer lease_timer_{[this] { retired_agents_.add(std::move(agent_)); }};
};

}  // namespace ulnet::selftest
