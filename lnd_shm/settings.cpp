#include "lnd_shm/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <sstream>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

#include "lnd_shm/link/context.hpp"

namespace ulnet::shm {
namespace {

// clang-format off
constexpr lnd::Tunable shm_tunables[] = {
    {"peer_credits", "256", 1, 65535, {}, false, "sends in progress to one peer"},
    {"credits", "1048576", 1, 1 << 20, {}, false, "sends in progress on the interface"},
    {"allow_users", "none", 0, 0, "*", false, "numeric IDs of the users, beside its own and root, that the interface talks to; * is all"},
    lnd::allow_nids_tunable,
    lnd::with_default(lnd::max_connections_tunable, "4096"),
    one_copy_tunable,
    {"timeout", "50", 1, 86400, {}, false, "seconds for a peer to answer a dial, or to send a payload that it has announced"},
};
// clang-format on

}  // namespace

std::span<const lnd::Tunable> declared_tunables() { return shm_tunables; }

Result<Settings> Settings::from(const lnd::Tunables& tunables) {
  auto nids = lnd::NidRanges::parse("allow_nids", tunables.text("allow_nids"));
  if (!nids) return nids.error();
  Settings settings{*std::move(nids),          tunables.is("allow_users", "*"),
                    {0, ::geteuid()},          tunables.count("max_connections"),
                    tunables.flag("one_copy"), tunables.count("timeout")};
  if (settings.allows_any_user || tunables.is("allow_users", "none")) return settings;
  std::string list = tunables.text("allow_users");
  std::ranges::replace(list, ',', ' ');
  std::istringstream words{list};
  for (std::string word; words >> word;) {
    const auto user = parse_number<uid_t>(word);
    if (!user) {
      return fail(Errc::invalid_argument,
                  "allow_users takes numeric user IDs, '*' or 'none', not '{}'", word);
    }
    settings.allowed_users.push_back(*user);
  }
  return settings;
}

Result<void> Settings::check_peer(const Nid& nid, uid_t user) const {
  if (!allowed_nids.contains(nid)) {
    return fail(Errc::permission_denied, "{} is not in allow_nids", nid);
  }
  if (allows_any_user || std::ranges::count(allowed_users, user) != 0) return {};
  return fail(Errc::permission_denied, "{} belongs to user {}, who is not in allow_users", nid,
              user);
}

}  // namespace ulnet::shm
