// Finds out why a peer does not answer.
#pragma once

#include <string>

#include <ulnet/node.hpp>

namespace ulnet::admin {

// What the node says of a failed ping or discovery, without its "failed to ping NID: ".
std::string cause_of(const Error& error);

// Talks to an LNet acceptor beside the driver. It stops short of the HELLO, so that the peer never
// takes it for a restart of this node.
class AcceptorProbe {
 public:
  enum class Answer : std::uint8_t { refusal, other_bytes, closed, silence };

  AcceptorProbe(const Nid& source, const Nid& target, std::uint16_t port, Duration timeout)
      : source_(source), target_(target), port_(port), timeout_(timeout) {}

  // Asks for a version that nobody speaks, to which LNet answers with a refusal. Fails if there
  // is no connection.
  Result<Answer> ask_version() const;
  // LNet waits in silence if it has the NID, and closes if not.
  Result<Answer> ask_for(const Nid& nid) const;

 private:
  Result<Answer> ask(std::uint32_t version, const Nid& nid, Duration patience) const;

  Nid source_, target_;
  std::uint16_t port_;
  Duration timeout_;
};

}  // namespace ulnet::admin
