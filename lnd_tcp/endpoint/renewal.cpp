// A connection whose TLS key or certificate is due for renewal is replaced while its link goes on.
// Each end stops giving it messages, sends what it has queued there, and then a farewell. It closes
// when both farewells have passed, so nothing is lost. The end that dials opens the new one.
#include <algorithm>

#include <ulnet/support/format.hpp>

#include "lnd_tcp/endpoint/endpoint.hpp"

namespace ulnet::tcp {
namespace {

// If both ends retire a connection at once, one is still left.
constexpr std::size_t least_connections_to_retire = 3;

bool is_finished(const Connection& connection) {
  return connection.retiring && connection.farewell_heard && connection.writer.empty() &&
         !connection.unconfirmed;
}

}  // namespace

void Endpoint::review(const Connector::Event& event) {
  Link* link = find_link(event.peer);
  if (link == nullptr) return;
  for (const auto& connection : link->connections) {
    const Engine::Health health = engine_->health(connection->stream);
    connection->worn |= health.worn;
    if (health.distrusted && event.kind == Connector::Event::distrusted && !link->failure) {
      local_.node.log(LogLevel::warning, fmt::format("{} closes its connections to {}: {}",
                                                     local_.nid, link->peer, event.failure.why));
      condemn(*link, event.failure.status, event.failure.health, event.failure.why);
    }
  }
  visit_by(*link, now_);
}

// Returns when to look again.
TimePoint Endpoint::renew_connections(Link& link) {
  auto& all = link.connections;
  for (auto each = all.begin(); each != all.end();) {
    Connection& connection = **each;
    if (connection.farewell_heard && !connection.retiring) retire(connection);
    if (!is_finished(connection)) {
      ++each;
      continue;
    }
    pump_.remove(connection, false);
    connection.reader.abandon(Errc::connection_lost);
    ++counters_.connections_renewed;
    each = all.erase(each);
  }
  const auto is_retiring = [](const auto& each) { return each->retiring; };
  if (std::ranges::any_of(all, is_retiring)) return now_ + check_interval;
  const auto worn = std::ranges::find_if(
      all, [](const auto& each) { return each->worn && each->writer.has_signals(); });
  if (worn == all.end() || all.size() < least_connections_to_retire) return TimePoint::max();
  retire(**worn);
  return now_ + check_interval;
}

void Endpoint::retire(Connection& connection) {
  Link& link = connection.link;
  connection.retiring = true;
  link.small_messages = link.connection_for(false);
  link.state.retired(connection.type);
  connection.writer.finish();
  pump_.has_output(connection);
  if (link.small_messages == nullptr) {
    broke(link, Errc::connection_lost, "it has retired its last connection");
  }
}

}  // namespace ulnet::tcp
