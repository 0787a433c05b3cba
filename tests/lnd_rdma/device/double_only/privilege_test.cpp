// Who may speak for a NID: a host's users, and a process beside the kernel's own LNet.
#include "../rig.hpp"
#include "sysfs.hpp"
#include "verbs_double.hpp"

namespace verbs_test {
namespace {

const Tunables on_default_port{{"service", "987"}};

Tunables with(Tunables tunables, const Tunables& more) {
  tunables.insert(more.begin(), more.end());
  return tunables;
}

ulnet::ProcessId name_at(Rig& rig, Station& server, Station& client) {
  Tracker& request = rig.attach(server, 1, {});
  REQUIRE(rig.finish(rig.put(client, server.nid(), 1, {})) == Errc::ok);
  REQUIRE(rig.finish(request) == Errc::ok);
  return request.result.source;
}

TEST_CASE("a user of a host is a process on it, and never gets what is sent to its NID") {
  const bool owner_called_first = GENERATE(false, true);
  Rig rig("mlx5");
  Station& server = rig.add(on_default_port);
  Station& owner = rig.add(on_default_port);
  if (owner_called_first) CHECK(name_at(rig, server, owner) == ulnet::ProcessId{owner.nid()});

  rig.bed.fabric().set_privileged(false);
  Station& user = rig.add_at(1, with(on_default_port, {{"accept", "none"}}));
  const ulnet::ProcessId name = name_at(rig, server, user);
  CHECK(name.nid == owner.nid());
  CHECK((name.pid & ulnet::user_pid_flag) != 0);

  rig.bed.fabric().set_privileged(true);
  const Tracker& at_user = rig.attach(user, 2, {});
  const Tracker& at_owner = rig.attach(owner, 2, {});
  CHECK(rig.finish(rig.put(server, owner.nid(), 2, {})) == Errc::ok);
  CHECK(at_owner.results == 1);
  CHECK(at_user.results == 0);
  CHECK(server.counted("connections_closed") == 0);
}

TEST_CASE("a node that dials from a high port keeps its NID only if the admin allows it") {
  const auto [tunables, keeps_nid] =
      GENERATE(table<Tunables, bool>({{Tunables{}, false},
                                      {{{"check_address", "0"}}, false},
                                      {{{"require_privileged_port", "0"}}, true}}));
  Rig rig("mlx5");
  Station& server = rig.add(with(on_default_port, tunables));
  Station& client = rig.add(with(on_default_port, {{"use_privileged_port", "0"}}));
  CHECK((name_at(rig, server, client) == ulnet::ProcessId{client.nid()}) == keeps_nid);
  CHECK((server.log().find("require_privileged_port") == std::string::npos) == keeps_nid);
}

TEST_CASE("beside ko2iblnd a node is sent to an address of its own") {
  const Sysfs sysfs;
  sysfs.write("module/ko2iblnd/parameters/service", "987");
  Rig rig("mlx5");
  rig.add(on_default_port);  // Holds the port as the kernel does.
  const Tunables only_dials = with(on_default_port, {{"accept", "none"}});
  const auto check_refused = [&](const Tunables& tunables, Errc status) {
    const auto refused = rig.add_unstarted(0).start(tunables);
    CHECK(refused.code() == status);
    CHECK_THAT(refused.error().message(),
               Catch::Contains("an address of its own") && !Catch::Contains("accept=none"));
  };
  check_refused(on_default_port, Errc::address_in_use);
  check_refused(only_dials, Errc::address_in_use);
  CHECK_THAT(rig.add_at(1, only_dials).log(), !Catch::Contains("ko2iblnd"));
  CHECK_THAT(rig.add_at(0, {{"accept", "none"}}).log(), !Catch::Contains("ko2iblnd"));

  rig.bed.fabric().set_privileged(false);
  check_refused(on_default_port, Errc::permission_denied);
  CHECK_THAT(rig.add_at(0, only_dials).log(), Catch::Contains("ko2iblnd is loaded"));
}

}  // namespace
}  // namespace verbs_test
