// A client and a server on two nets, with two routers between them.
#pragma once

#include "tests/lnet/scenario.hpp"

namespace ulnet::sim {

struct Routed : Scenario {
  Routed() {
    for (Host* router : {&first, &second}) {
      route(client, "o2ib", router->nid(0));
      route(server, "tcp", router->nid(1));
    }
    world.run_for(100ms);
  }

  static void route(Host& host, const char* net, const Nid& gateway, int hops = -1,
                    std::uint32_t priority = 0) {
    (void)host.control().remove_route(net_of(net), gateway);
    expect(host.control().add_route({net_of(net), gateway, hops, priority}));
  }
  std::string why_down(std::size_t index) { return client.control().routes().at(index).why_down; }

  const HostConfig router_config{.nids = {}, .settings = {.routing = 1, .small_buffers = 16}};
  Host& first = add({"10.0.0.1@tcp", "10.0.1.1@o2ib"}, router_config);
  Host& second = add({"10.0.0.2@tcp", "10.0.1.2@o2ib"}, router_config);
  Host& client = add({"10.0.0.10@tcp"});
  Host& server = add({"10.0.1.20@o2ib"});
};

inline const Spread both_routers{{"10.0.1.1@o2ib", 5}, {"10.0.1.2@o2ib", 5}};
inline const Spread second_router{{"10.0.1.2@o2ib", 10}};

}  // namespace ulnet::sim
