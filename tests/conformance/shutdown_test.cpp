// Nodes stop in the thick of their traffic. Each release writes to its memory, so a sanitizer sees
// any thread that touches it later.
#include <atomic>
#include <cstring>
#include <optional>
#include <thread>

#include "tests/conformance/pair.hpp"

namespace ulnet::conformance {
namespace {

constexpr unsigned busy_workers = 3;
constexpr std::array<std::size_t, 4> churned_sizes{64, 3000, 20000, 150000};

// Keeps one buffer attached, or one operation going, until its node refuses.
class Churn final : public EventHandler {
 public:
  enum Job : std::uint8_t { serve, put, get };

  Churn(Worker& worker, Job job, const ProcessId& peer, std::size_t size_bytes)
      : worker_(worker), job_(job), peer_(peer), memory_(size_bytes) {}

  // False if the node is stopping.
  bool start() {
    const Fragment all{memory_.data(), memory_.size()};
    ++started;
    const Errc status = job_ == serve ? worker_
                                            .attach({.portal = test_portal, .match_bits = all.size},
                                                    {.fragments = {&all, 1},
                                                     .accept_put = true,
                                                     .accept_get = true,
                                                     .threshold = 1,
                                                     .handler = this})
                                            .code()
                        : job_ == put ? worker_
                                            .put({.target = peer_,
                                                  .portal = test_portal,
                                                  .match_bits = all.size,
                                                  .fragments = {&all, 1},
                                                  .ack = true,
                                                  .timeout = timeout,
                                                  .handler = this})
                                            .code()
                                      : worker_
                                            .get({.target = peer_,
                                                  .portal = test_portal,
                                                  .match_bits = all.size,
                                                  .fragments = {&all, 1},
                                                  .timeout = timeout,
                                                  .handler = this})
                                            .code();
    if (status != Errc::ok) --started;
    return status == Errc::ok;
  }

  void on_event(const Event& event) override {
    if (event.type != EventType::unlink) {
      last_status = event.status;
      ++results;
      if (event.status == Errc::ok) ++successes;
    }
    if (!event.released) return;
    std::memset(memory_.data(), 1, memory_.size());
    const bool again = renews_itself;
    ++released;
    if (again) start();
  }

  bool is_operation() const { return job_ != serve; }

  bool renews_itself = true;
  Duration timeout = 2s;
  std::atomic<Errc> last_status{Errc::ok};
  std::atomic<unsigned> started{0}, results{0}, successes{0}, released{0};

 private:
  Worker& worker_;
  Job job_;
  ProcessId peer_;
  std::vector<std::byte> memory_;
};

// An application thread that races with stop().
void post_until_refused(Churn& churn) {
  while (churn.start()) {
    while (churn.released != churn.started) std::this_thread::sleep_for(200us);
  }
}

TEST_CASE("nodes stop with traffic in flight both ways") {
  FOR_EACH_SUBJECT(subject);
  const bool together = GENERATE(false, true);
  std::deque<Churn> churns;
  std::optional<Churn> unanswered;
  Pair pair{subject, {.workers = busy_workers, .wait = WaitMode::sleep}};
  std::vector<std::thread> threads;
  const std::array nodes{&pair.initiator(), &pair.target()};
  for (const auto job : {Churn::serve, Churn::serve, Churn::serve, Churn::put, Churn::get}) {
    for (std::size_t side = 0; side < nodes.size(); ++side) {
      for (const std::size_t size : churned_sizes) {
        Worker& worker = nodes[side]->worker(churns.size() % busy_workers);
        Churn& churn = churns.emplace_back(worker, job, pair.id(1 - side), size);
        churn.renews_itself = job == Churn::serve || size != churned_sizes[1];
        if (churn.renews_itself) {
          churn.start();
        } else {
          threads.emplace_back(post_until_refused, std::ref(churn));
        }
      }
    }
  }
  const auto is_warm = [](const Churn& churn) {
    return !churn.is_operation() || churn.successes >= 3;
  };
  const auto deadline = std::chrono::steady_clock::now() + 120s;
  while (!std::all_of(churns.begin(), churns.end(), is_warm) &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }

  // The others may all end by themselves while the thread that stops a node is not running.
  unanswered.emplace(nodes[0]->worker(), Churn::put, pair.id(1), 1);
  unanswered->renews_itself = false;
  unanswered->timeout = 10min;
  CHECK(unanswered->start());

  const bool side_by_side = together && !pair.is_loopback();
  if (side_by_side) threads.emplace_back([&] { pair.target().stop(); });
  pair.initiator().stop();
  if (!side_by_side) pair.target().stop();
  for (std::thread& thread : threads) thread.join();

  for (const Churn& churn : churns) {
    CHECK(is_warm(churn));
    CHECK(churn.released == churn.started);
    if (churn.is_operation()) CHECK(churn.results == churn.started);
  }
  // A target that stops at the same time may be the first to end it.
  const Errc status = unanswered->last_status;
  CAPTURE(status);
  CHECK((side_by_side ? status != Errc::ok : status == Errc::shut_down));
  CHECK(unanswered->results == 1);
  CHECK(unanswered->released == 1);
}

}  // namespace
}  // namespace ulnet::conformance
