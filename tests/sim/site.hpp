// Clients and servers on default settings, with or without routers between them, and the checks of
// how well they were served.
#pragma once

#include "tests/sim/run.hpp"

namespace ulnet::sim {

// How soon traffic must have left a path that failed.
inline constexpr Duration longest_recovery = 5s;
// An operation on a sound and idle path takes less than this.
inline constexpr Duration prompt = 1s;

struct Layout {
  std::size_t clients = 1, servers = 1;
  std::size_t client_rails = 1, server_rails = 1;
  // With none, second rails may be on a net of their own. Otherwise each side has one net.
  std::size_t routers = 0;
  bool kernel_routers = false;
  bool shaped = false;               // Only nets of which Fabric::can_shape() holds.
  std::uint32_t router_buffers = 0;  // In each pool, so that a small load fills it. 0: the default.
  bool servers_start = true;
};

class Site {
 public:
  Site(Run& run, const Layout& layout);

  // Every client and server exchange a message each way, and all discovery comes to an end.
  void warm_up();
  // A PUT with an ACK, or a GET.
  Order any_order(std::size_t least_bytes, std::size_t most_bytes);
  // Calls `step` a few times each second.
  void pace(Duration time, const std::function<void()>& step);

  // The checks are about the operations that start after this call.
  void begin_measuring();
  // Waits for their results. Each must succeed, within so long of its start or of `not_before`.
  void require_served(const char* check, Duration longest, TimePoint not_before = {});
  // No node has dropped or resent a message.
  void require_untroubled();
  // Operations were held up in no more than so many separate periods, for each initiator.
  void require_few_stalls(std::size_t most);
  Report finish();

  Host& client() { return *clients.front(); }
  Host& server() { return *servers.front(); }

  struct Gateway {
    Nid near, far;
    Host* host;  // One of these two is null.
    KernelRouter* kernel;
  };

  std::vector<Host*> clients, servers;
  std::vector<Gateway> gateways;

 private:
  Net any_net(int number);
  void add_gateway(Net near, Net far);
  Host& add_host(const std::vector<Net>& nets, HostConfig config, bool starts);

  Run& run_;
  World& world_ = run_.world;
  const Layout layout_;
  std::size_t machines_ = 0, first_measured_ = 0;
};

}  // namespace ulnet::sim
