// What each operation costs both devices, against the least that the protocol allows.
#include <fmt/format.h>

#include "../rig.hpp"
#include "verbs_double.hpp"

namespace verbs_test {
namespace {

struct Operation {
  const char* name;
  Verb verb;
  size_t size;
  bool ack;
  // The protocol's steps. A turn is a run of requests that one side can post without waiting; it
  // needs one doorbell. A send needs a completion only if a buffer or an event waits for it.
  unsigned messages, writes, turns, awaited_sends;
  unsigned tiny_messages;  // Between ulnet peers, those of one turn share a SEND.
};

// A bulk PUT is PUT_REQ; PUT_ACK; the write and PUT_DONE. A bulk GET is GET_REQ; the write and
// GET_DONE. In each only the DONE is awaited, since an answer proves that a request has left. A
// tiny request or an ACK is copied, so nothing waits for it either.
constexpr Operation operations[] = {
    {"small PUT", Verb::put, 8, false, 1, 0, 1, 0, 1},
    {"small PUT with ACK", Verb::put, 8, true, 2, 0, 2, 0, 2},
    {"chained PUT", Verb::put, 3976, false, 1, 0, 1, 1, 0},
    {"small GET", Verb::get, 8, false, 2, 0, 2, 1, 2},
    {"bulk PUT", Verb::put, 1 << 20, false, 3, 1, 3, 1, 0},
    {"bulk PUT with ACK", Verb::put, 1 << 20, true, 4, 1, 4, 1, 1},
    {"bulk GET", Verb::get, 1 << 20, false, 2, 1, 2, 1, 0},
};

struct Protection {
  const char* name;
  Tunables tunables;
  unsigned binds, invalidations;  // A local invalidation is awaited, and is a turn of its own.
};

struct Spent {
  uint64_t work_requests = 0, doorbells = 0, completions = 0;
};

// Nothing, if a busy machine made the run long enough for a timer to send a probe.
std::optional<Spent> run_at_once(Duo& duo, const Operation& operation, unsigned count) {
  const Fragments own = whole(duo.a.pool_memory(operation.size));
  const Tracker& buffer =
      duo.attach(duo.b, 1, whole(duo.b.pool_memory(operation.size)), static_cast<int>(count));
  const verbs_double::Counters before[] = {duo.bed.device(0).counters(),
                                           duo.bed.device(1).counters()};
  std::vector<Tracker*> posted(count);
  for (Tracker*& each : posted) {
    each = operation.verb == Verb::put ? &duo.put(duo.a, duo.b.nid(), 1, own, operation.ack)
                                       : &duo.get(duo.a, duo.b.nid(), 1, own);
  }
  for (Tracker* each : posted) REQUIRE(duo.finish(*each) == Errc::ok);
  duo.until("the buffer's release", [&] { return buffer.releases != 0; });
  duo.settle();

  Spent spent;
  for (const size_t side : {0, 1}) {
    const auto used = duo.bed.device(side).counters() - before[side];
    spent.work_requests += used.work_requests;
    spent.doorbells += used.doorbells;
    spent.completions += used.signalled + used.received;
  }
  const auto counted = [&](const char* name) { return duo.a.counted(name) + duo.b.counted(name); };
  if (counted("probes_sent") != 0) return std::nullopt;
  CHECK(counted("work_requests") == spent.work_requests);
  CHECK(counted("doorbells") == spent.doorbells);
  CHECK(counted("completions") == spent.completions);
  return spent;
}

TEST_CASE("each operation takes the protocol's minimum of the device", "[minimum]") {
  const Protection protections[] = {{"window", {}, 1, 0},
                                    {"plain key", {{"sink_key", "plain"}}, 0, 0},
                                    {"as to a kernel", {{"extensions", "0"}}, 1, 1}};
  constexpr unsigned together = 8;
  fmt::print("Both sides' work requests, doorbells and completions for each operation\n");
  fmt::print("{:<36}{:<12}{:<12}{} at once\n", "", "minimum", "alone", together);
  for (const Operation& operation : operations) {
    const bool bulk = operation.writes != 0;
    for (const Protection& protection : std::span{protections}.first(bulk ? 3 : 1)) {
      const std::string name = operation.name + (bulk ? ", " + std::string{protection.name} : "");
      CAPTURE(name);
      const unsigned binds = bulk ? protection.binds : 0;
      const unsigned invalidations = bulk ? protection.invalidations : 0;
      const Spent least{operation.messages + operation.writes + binds + invalidations,
                        operation.turns + invalidations,
                        operation.messages + operation.awaited_sends + invalidations};
      const auto measure = [&](unsigned count) {
        std::optional<Spent> spent;
        for (int tries = 0; !spent && tries < 50; ++tries) {
          Duo duo("mlx5", protection.tunables);
          spent = run_at_once(duo, operation, count);
        }
        return spent.value();
      };
      const Spent alone = measure(1);
      CHECK(alone.work_requests == least.work_requests);
      CHECK(alone.doorbells == least.doorbells);
      CHECK(alone.completions == least.completions);
      const Spent many = measure(together);
      const unsigned shared = protection.invalidations == 0 ? operation.tiny_messages : 0;
      CHECK(many.work_requests == together * (least.work_requests - shared) + shared);
      CHECK(many.doorbells == least.doorbells);
      const auto each = [](const Spent& spent, double count) {
        return fmt::format("{:.3g} {:.3g} {:.3g}", static_cast<double>(spent.work_requests) / count,
                           static_cast<double>(spent.doorbells) / count,
                           static_cast<double>(spent.completions) / count);
      };
      fmt::print("{:<36}{:<12}{:<12}{}\n", name, each(least, 1), each(alone, 1),
                 each(many, together));
    }
  }
}

}  // namespace
}  // namespace verbs_test
