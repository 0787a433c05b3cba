#include "lnd_tcp/endpoint/link.hpp"

#include <utility>

namespace ulnet::tcp {
namespace {

// The type that is wanted comes first, then those that carry anything, and last the one that is
// kept for ACKs. Among equals the shortest queue wins, and then the one unused for longest.
Connection* best_connection(const Link& link, ConnectionType wanted) {
  const auto cost = [&](const Connection& each) {
    const int rank = each.type == wanted ? 0 : each.is_bulk_in() ? 2 : 1;
    return std::pair{rank, each.writer.queued_bytes()};
  };
  Connection* best = nullptr;
  for (const auto& each : link.connections) {
    if (each->retiring) continue;
    if (best == nullptr || cost(*each) < cost(*best) ||
        (cost(*each) == cost(*best) && each->last_write < best->last_write)) {
      best = each.get();
    }
  }
  return best;
}

}  // namespace

Connection::Connection(Link& owner, StreamId id, const Hello& hello, lnd::Host& host,
                       bool checksums, bool signals)
    : link(owner),
      stream(id),
      type(inverse(hello.type)),
      writer(hello.version, checksums, signals),
      reader(host, owner.peer, hello, signals, tag()) {}

Connection* Link::connection_for(bool large) const {
  return best_connection(*this, large ? ConnectionType::bulk_out : ConnectionType::control);
}

Connection* Link::connection_for_noop() const {
  return best_connection(*this, ConnectionType::bulk_in);
}

}  // namespace ulnet::tcp
