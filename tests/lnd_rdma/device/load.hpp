#pragma once

#include "rig.hpp"

namespace verbs_test {

// Operations of every path in both directions, posted and still under way.
class Load {
 public:
  explicit Load(Duo& duo) : duo_(duo) {
    start(duo.a, duo.b);
    start(duo.b, duo.a);
    duo.turn();
    duo.turn();
  }

  // Waits for each operation to end once. Returns how many failed.
  size_t finish() {
    return static_cast<size_t>(
        std::count_if(operations_.begin(), operations_.end(),
                      [&](Tracker* operation) { return duo_.finish(*operation) != Errc::ok; }));
  }

 private:
  void start(Station& from, Station& to) {
    for (int round = 0; round < 10; ++round) {
      for (const size_t size : {8, 3000, 20000}) {
        const bool registered = round % 2 == 0;
        const auto memory = [&](Station& at) {
          return whole(registered ? at.pool_memory(size) : at.unregistered_memory(size));
        };
        const uint64_t bits = 2 * operations_.size();
        duo_.attach(to, bits, memory(to));
        duo_.attach(to, bits + 1, memory(to));
        operations_.push_back(&duo_.put(from, to.nid(), bits, memory(from)));
        operations_.push_back(&duo_.get(from, to.nid(), bits + 1, memory(from)));
      }
    }
  }

  Duo& duo_;
  std::vector<Tracker*> operations_;
};

// Traffic resumes in both directions, and bulk is intact.
inline void check_recovery(Duo& duo) {
  duo.await_recovery(duo.a, duo.b);
  duo.await_recovery(duo.b, duo.a);
  for (const size_t size : {3000, 20000}) {
    for (const Verb verb : {Verb::put, Verb::get}) {
      duo.move(verb, duo.a, whole(duo.a.pool_memory(size)), duo.b, whole(duo.b.pool_memory(size)));
    }
  }
}

}  // namespace verbs_test
