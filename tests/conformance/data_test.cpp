// Checked data of every size and shape, to a target in another process where that is possible.
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <optional>
#include <sstream>

#include <ulnet/support/unique_fd.hpp>

#include "tests/conformance/pair.hpp"

namespace ulnet::conformance {
namespace {

constexpr const char* target_process_test = "the target's process";
constexpr std::array<std::size_t, 2> target_fragment_counts{1, max_fragments};

// Has a contiguous and a scattered buffer, and checks each PUT against the seed in its header.
class CheckingTarget final : public EventHandler {
 public:
  void attach_to(Node& node) {
    for (std::size_t i = 0; i < target_fragment_counts.size(); ++i) {
      const std::size_t count = target_fragment_counts[i];
      pool_.push_back(must(node.allocate(Scattered::room_for(max_message_bytes, count))));
      buffers_.emplace_back(pool_.back().bytes(), max_message_bytes, count);
      ids_.push_back(must(node.worker().attach({.portal = test_portal, .match_bits = i},
                                               {.fragments = buffers_.back().fragments(),
                                                .accept_put = true,
                                                .accept_get = true,
                                                .remote_offset = true,
                                                .handler = this})));
    }
  }

  void detach_from(Node& node) {
    for (const BufferId id : ids_) must(node.worker().unlink(id));
    drive_until({&node.worker()}, [&] { return released_ == ids_.size(); });
    pool_.clear();
    CHECK(puts_ > 0);
    CHECK(wrong_ == 0);
  }

  void on_event(const Event& event) override {
    released_ += event.released ? 1 : 0;
    wrong_ += event.status != Errc::ok ? 1 : 0;
    if (event.type != EventType::put) return;
    const Scattered& buffer = buffers_[event.match_bits];
    const bool right =
        buffer.guards_are_whole() && same_bytes(buffer.read(event.offset, event.size_bytes),
                                                pattern(event.requested_bytes, event.header_data));
    ++puts_;
    wrong_ += right ? 0 : 1;
  }

 private:
  std::vector<RegisteredMemory> pool_;
  std::vector<Scattered> buffers_;
  std::vector<BufferId> ids_;
  std::size_t puts_ = 0, wrong_ = 0, released_ = 0;
};

// This program again, running one hidden test. It serves until its standard input ends.
class TargetProcess {
 public:
  TargetProcess(const std::string& subject, const InterfaceConfig& config) {
    std::string orders = subject + '\n' + to_string(config.nid) + '\n' + config.device + '\n';
    for (const auto& [name, value] : config.tunables) (orders += name + '\n') += value + '\n';
    ::setenv("ULNET_TARGET_ORDERS", orders.c_str(), 1);
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    line_.reset(ends[0]);
    UniqueFd theirs{ends[1]};
    posix_spawn_file_actions_t actions;
    ::posix_spawn_file_actions_init(&actions);
    ::posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
    std::array<const char*, 5> argv{"target", target_process_test, "-r", "compact", nullptr};
    const int error = ::posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr,
                                    const_cast<char**>(argv.data()), environ);
    ::posix_spawn_file_actions_destroy(&actions);
    REQUIRE(error == 0);
    theirs.reset();
    char ready = 0;
    REQUIRE(::read(line_.get(), &ready, 1) == 1);
  }

  int finish() {
    line_.reset();
    int status = -1;
    ::waitpid(pid_, &status, 0);
    return status;
  }

 private:
  UniqueFd line_;
  pid_t pid_ = 0;
};

TEST_CASE("the target's process", "[.]") {
  const char* text = std::getenv("ULNET_TARGET_ORDERS");
  REQUIRE(text != nullptr);
  std::istringstream orders{text};
  std::string name, own_nid, device;
  std::getline(std::getline(std::getline(orders, name), own_nid), device);
  const auto all = subjects();
  Setup setup = std::find_if(all.begin(), all.end(), [&](const Subject& each) {
                  return each.name == name;
                })->prepare();
  setup.interfaces[1] = {nid(own_nid), device};
  for (std::string key, value; std::getline(std::getline(orders, key), value);) {
    setup.interfaces[1].tunables[key] = value;
  }
  CheckingTarget target;
  const auto node = make_node(setup, 1, {.own_threads = false, .wait = WaitMode::sleep});
  target.attach_to(*node);
  REQUIRE(::write(STDIN_FILENO, "r", 1) == 1);
  for (pollfd line{STDIN_FILENO, POLLIN, 0}; ::poll(&line, 1, 0) == 0;) {
    node->worker().progress(20ms);
  }
  target.detach_from(*node);
}

TEST_CASE("PUT and GET move checked data of every size, in any fragments and memory") {
  FOR_EACH_SUBJECT(subject);
  Setup setup = subject.prepare();
  std::optional<TargetProcess> process;
  if (setup.spans_processes) process.emplace(subject.name, setup.interfaces[1]);
  {
    constexpr std::size_t room_bytes = Scattered::room_for(max_message_bytes, max_fragments);
    Bytes plain(room_bytes), own(room_bytes);
    Events results;
    CheckingTarget target;
    const auto node = make_node(setup, 0, {.own_threads = false});
    const auto other =
        process || !setup.driver ? nullptr : make_node(setup, 1, {.own_threads = false});
    std::vector<Worker*> workers{&node->worker()};
    if (other) workers.push_back(&other->worker());
    if (!process) target.attach_to(other ? *other : *node);
    const auto pooled = must(node->allocate(room_bytes));
    const auto registered = must(node->register_memory(own.data(), own.size()));
    const std::array<std::span<std::byte>, 3> rooms{pooled.bytes(), registered.bytes(), plain};
    const ProcessId to{setup.driver ? setup.interfaces[1].nid : Nid::loopback()};
    const auto result = [&](Result<OperationId> posted) {
      must(std::move(posted));
      drive_until(workers, [&] { return results.released() == 1; });
      return std::exchange(results.all, {}).front();
    };

    std::uint64_t seed = 0;
    // Around each point where a driver changes its way of sending.
    for (const std::size_t size : {0, 1, 8, 40, 41, 116, 117, 392, 393, 512, 928, 3975, 3976, 3977,
                                   4096, 16385, 65537, 1048575, 1048576}) {
      for (const std::size_t count : {1, 2, 3, 7, 31, 256}) {
        for (std::size_t kind = 0; kind < rooms.size(); ++kind) {
          if (size > 65536 && (count + kind + size) % 3 != 0) continue;
          ++seed;
          const std::uint64_t buffer = seed % target_fragment_counts.size();
          const auto offset = static_cast<std::uint32_t>(
              std::min<std::size_t>(seed * 1021 % 8192, max_message_bytes - size));
          CAPTURE(size, count, kind, buffer, offset);
          const Bytes expected = pattern(size, seed);
          Scattered source{rooms[kind], size, count};
          source.write(expected);
          const Event acked = result(node->worker().put({.target = to,
                                                         .portal = test_portal,
                                                         .match_bits = buffer,
                                                         .fragments = source.fragments(),
                                                         .offset = offset,
                                                         .header_data = seed,
                                                         .ack = true,
                                                         .handler = &results}));
          REQUIRE(acked.status == Errc::ok);
          REQUIRE(acked.size_bytes == size);

          const Scattered sink{rooms[kind], size, count};
          const Event replied = result(node->worker().get({.target = to,
                                                           .portal = test_portal,
                                                           .match_bits = buffer,
                                                           .fragments = sink.fragments(),
                                                           .offset = offset,
                                                           .exact_size = seed % 4 < 2,
                                                           .handler = &results}));
          REQUIRE(replied.status == Errc::ok);
          REQUIRE(replied.size_bytes == size);
          REQUIRE(same_bytes(sink.read(), expected));
          REQUIRE(sink.guards_are_whole());
        }
      }
    }
    if (!process) target.detach_from(other ? *other : *node);
  }
  if (process) CHECK(process->finish() == 0);
  setup.driver.reset();
  if (setup.verify) setup.verify();
}

}  // namespace
}  // namespace ulnet::conformance
