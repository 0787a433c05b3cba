#include "selftest/console/lnetd_console.hpp"

#include <thread>

#include <ulnet/support/format.hpp>

#include "lnet/admin/protocol.hpp"
#include "lnet/admin/socket.hpp"
#include "selftest/console/requests.hpp"
#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {

Result<std::unique_ptr<LnetdConsole>> LnetdConsole::connect(const NodeSettings& settings,
                                                            std::span<const ProcessId> nodes) {
  if (settings.admin_socket.empty()) return Errc::network_down;
  std::unique_ptr<LnetdConsole> console{new LnetdConsole{settings}};
  const auto lnetd = look_up(*console, nodes);
  if (!lnetd) return lnetd.error();
  if (lnetd->interfaces.empty() || std::ranges::none_of(lnetd->peers, &relay::Peer::reachable)) {
    return console->no_path_to(nodes[0].nid);
  }
  if (auto adopted = console->adopt(*lnetd, nodes[0].nid.net()); !adopted) return adopted.error();
  return console;
}

Result<void> LnetdConsole::adopt(const relay::Reply& lnetd, Net first_net) {
  if (settings_.cpu) return fail(Errc::not_supported, "--cpus cannot pin lnetd");
  for (const relay::Interface& interface : lnetd.interfaces) {
    const auto nid = Nid::parse(interface.nid);
    if (!nid) return nid.error();
    nids_.push_back(*nid);
    for (const auto& [key, value] : settings_.tunables_of(nid->net().type)) {
      const auto own = interface.tunables.find(key);
      if (own != interface.tunables.end() && own->second == value) continue;
      return fail(Errc::not_supported, "lnetd does not have {}={} on {}", key, value, *nid);
    }
  }
  put_first(first_net);
  if (!settings_.interface.empty()) {
    const auto named = std::ranges::find_if(nids_, [&](const Nid& nid) {
      const auto wanted = nid_of_interface(settings_.interface, nid.net());
      return wanted && *wanted == nid;
    });
    if (named == nids_.end()) {
      return fail(Errc::not_supported, "lnetd has no NID on {}", settings_.interface);
    }
    std::iter_swap(nids_.begin(), named);
  }
  settings_.workers = lnetd.workers;
  settings_.wait = WaitMode::adaptive;
  return {};
}

Result<relay::Reply> LnetdConsole::submit(const relay::Request& request) {
  const auto socket = admin::connect_to_node(settings_.admin_socket);
  if (!socket) return socket.error();
  admin::Patience patience;
  patience.total += std::chrono::ceil<std::chrono::seconds>(from_seconds(request.timeout_seconds));
  const admin::Request command{.command = relay::admin_command,
                               .arguments = {control::encode(request)}};
  const auto bytes = admin::exchange(*socket, admin::encode(command), patience);
  const auto reply = bytes ? admin::decode_reply(*bytes) : bytes.error();
  if (!reply) return reply.error();
  if (!reply->failures.empty()) return reply->failures[0].error;
  auto decoded = control::decode<relay::Reply>(reply->text);
  if (decoded && (decoded->answers.size() != request.questions.size() ||
                  decoded->peers.size() != request.look_up.size())) {
    return fail(Errc::protocol_error, "lnetd answered another request than the console's");
  }
  return decoded;
}

void LnetdConsole::pause(TimePoint deadline, bool (*done)()) {
  while (Clock::now() < deadline && (done == nullptr || !done())) {
    std::this_thread::sleep_until(std::min(deadline, Clock::now() + std::chrono::milliseconds{50}));
  }
}

Result<void> LnetdConsole::reach(std::span<const ProcessId> nodes) {
  const auto lnetd = look_up(*this, nodes);
  if (!lnetd) return lnetd.error();
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    if (!lnetd->peers[index].reachable) return no_path_to(nodes[index].nid);
  }
  return {};
}

Error LnetdConsole::no_path_to(const Nid& nid) const {
  return fail(Errc::no_route,
              "lnetd, on {}, has no route to {}: add one with 'ulnetctl route add --net {} "
              "--gateway NID'",
              settings_.admin_socket, nid, nid.net());
}

}  // namespace ulnet::selftest
