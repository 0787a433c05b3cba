#include "selftest/console/open_console.hpp"

#include <ulnet/support/format.hpp>

#include "selftest/console/lnetd_console.hpp"
#include "selftest/console/local_node.hpp"
#include "selftest/system/addresses.hpp"

namespace ulnet::selftest {
namespace {

template <class Kind>
Result<std::unique_ptr<Console>> reaching(Result<std::unique_ptr<Kind>> console,
                                          std::span<const ProcessId> nodes) {
  if (!console) return console.error();
  if (auto reached = (*console)->reach(nodes); !reached) return reached.error();
  return *std::move(console);
}

}  // namespace

Result<std::unique_ptr<Console>> open_console(const NodeSettings& settings,
                                              std::span<const ProcessId> nodes, bool may_stand_in) {
  if (!settings.config.empty()) return reaching(LocalNode::start_configured(settings), nodes);
  auto lnetd = LnetdConsole::connect(settings, nodes);
  const auto is_lnetd = [&](const ProcessId& node) { return (*lnetd)->is_own(node); };
  if (lnetd && !may_stand_in && std::ranges::all_of(nodes, is_lnetd)) {
    lnetd = fail(Errc::not_supported, "lnetd is the only server, and cannot be its own client");
  }
  if (lnetd || settings.needs_lnetd) return reaching(std::move(lnetd), nodes);

  auto own = reaching(
      may_stand_in ? LocalNode::start_among(settings, nodes)
                   : LocalNode::start_towards(settings, nearest_of(nodes, settings.interface)),
      nodes);
  if (own || lnetd.code() == Errc::network_down) return own;
  return fail(own.code(), "{}. The console cannot work through lnetd either: {}",
              own.error().message(), lnetd.error().message());
}

}  // namespace ulnet::selftest
