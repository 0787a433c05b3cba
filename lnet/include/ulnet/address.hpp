// From a host's name to its NID, and an interface for a client that has no address in its code.
#pragma once

#include <string_view>

#include <ulnet/node.hpp>

namespace ulnet {

#pragma GCC visibility push(default)

// "store1", "store1@o2ib" or any NID. Without a net, it is tcp. Of a name with several addresses it
// takes the first IPv4 one, if there is any. Blocks while the system's resolver works.
Result<Nid> resolve(std::string_view host);

// Resolves "HOST[:PORT][@NET]", and makes sure that the node can call that server. If the node has
// neither an interface on the net nor a route to it, it gets an interface that does not listen, at
// the address from which this host reaches the server. An IPv6 address with a port is written in
// brackets. Not from a handler.
Result<Nid> reach(Node& node, std::string_view server);

#pragma GCC visibility pop

}  // namespace ulnet
