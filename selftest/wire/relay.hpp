// What a console asks of the node that it works through. The node is in the console's own process,
// or it is lnetd, which takes these records as JSON on its admin socket.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ulnet::selftest::relay {

inline constexpr const char* admin_command = "selftest";
inline constexpr double max_timeout_seconds = 3600;

// One RPC to a test node.
struct Question {
  std::string node{};
  std::vector<std::uint8_t> lst_message{}, lst_bulk{};
  // Without an lst message, a request of the control protocol.
  std::uint8_t verb = 0;
  std::uint64_t id = 0;
  std::string argument{};
};

struct Answer {
  int status = 0;      // An errno.
  std::string text{};  // The control protocol's reply, or what went wrong.
  std::vector<std::uint8_t> lst_message{};
};

struct Request {
  // Makes the node a test node that serves these NIDs, besides those that it was given before.
  std::vector<std::string> serve{};
  std::vector<std::string> look_up{};  // NIDs.
  std::vector<Question> questions{};
  double timeout_seconds = 0;  // Of the questions, which are sent together.
};

struct Interface {
  std::string nid{};
  std::map<std::string, std::string> tunables{};
};

struct Peer {
  bool reachable = false;           // It is on a net of the node, or the node has a route to it.
  std::vector<std::string> nids{};  // The one looked up, and any that discovery has found with it.
};

struct Reply {
  // The first three are filled in only for a request that looks NIDs up.
  std::vector<Interface> interfaces{};
  unsigned workers = 1;
  std::vector<Peer> peers{};
  std::vector<Answer> answers{};
};

}  // namespace ulnet::selftest::relay
