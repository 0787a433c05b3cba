// The driver under mixed load, with each technique switched, and when its link goes.
#include "load.hpp"

namespace verbs_test {
namespace {

TEST_CASE("mixed load completes under each setting") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  const Tunables tunables = GENERATE(
      Tunables{}, Tunables{{"peer_credits", "2"}}, Tunables{{"peer_credits", "255"}},
      Tunables{{"shared_receive_queue", "1"}, {"srq_depth", "16"}},
      Tunables{{"conns_per_peer", "3"}, {"extensions", "0"}},
      Tunables{{"signal_interval", "1"},
               {"doorbell_batch", "1"},
               {"poll_batch", "1"},
               {"repost_batch", "1"}},
      Tunables{{"signal_interval", "1024"}, {"repost_batch", "64"}},
      Tunables{{"max_inline", "0"}, {"send_sge", "1"}},
      Tunables{{"thread_domains", "0"}, {"extended_verbs", "0"}, {"scatter_to_cqe", "0"}},
      Tunables{{"sink_key", "plain"}}, Tunables{{"sink_key", "transfer"}, {"staging_memory", "1"}});
  CAPTURE(profile, tunables.size(), tunables.empty() ? "" : tunables.begin()->first);
  Duo duo(profile, tunables);
  CHECK(Load(duo).finish() == 0);
  CHECK(duo.a.counted("connections_closed") == 0);
}

TEST_CASE("a link that goes down under load ends every operation, and traffic resumes") {
  const auto profile = GENERATE(from_range(Testbed::profiles()));
  CAPTURE(profile);
  Duo duo(profile, {{"shared_receive_queue", GENERATE("0", "1")}});
  if (!duo.bed.can_switch_link()) {
    WARN("not run: this host's link is left alone");
    return;
  }
  duo.timeout = std::chrono::seconds{10};
  Load load(duo);
  duo.bed.set_link_up(false);
  CHECK(load.finish() != 0);
  duo.until("the link go down", [&] { return duo.a.counted("port_downs") != 0; });
  CHECK(duo.a.property("link") == "down");
  CHECK(duo.a.counted("port_downs") == 1);
  duo.bed.set_link_up(true);
  check_recovery(duo);
  CHECK(duo.a.property("link") == "up");
}

TEST_CASE("an interface can be removed under load and added again") {
  Duo duo(GENERATE(from_range(Testbed::profiles())));
  duo.timeout = std::chrono::seconds{10};
  Load load(duo);
  REQUIRE(duo.b.node().remove_interface(duo.b.nid()).code() == Errc::ok);
  CHECK(load.finish() != 0);
  REQUIRE(duo.b.start({}).code() == Errc::ok);
  check_recovery(duo);
}

}  // namespace
}  // namespace verbs_test
