// The program on the node that is being fuzzed. It posts buffers and operations, and checks what
// becomes of them.
#pragma once

#include <deque>
#include <memory>

#include <ulnet/lnd/header_codec.hpp>
#include "tests/fuzz/harness/target.hpp"
#include "tests/sim/cluster.hpp"

namespace ulnet::fuzz {

// Fragments between which AddressSanitizer lets nothing be read or written.
class GuardedMemory {
 public:
  // With a node, from its pool.
  GuardedMemory(Node* node, std::size_t size, std::size_t count, std::byte filler);
  GuardedMemory(const GuardedMemory&) = delete;
  ~GuardedMemory();

  std::span<const Fragment> fragments() const { return fragments_; }
  Bytes read() const;
  void poison();

 private:
  RegisteredMemory registered_;
  std::unique_ptr<std::byte[]> heap_;
  std::span<std::byte> room_;
  std::vector<Fragment> fragments_;
};

class Application {
 public:
  static constexpr std::uint32_t portal = 7, lazy_portal = 8, quiet_portal = 9;

  Application(sim::Host& host, std::vector<Nid> peers);

  // Attaches, unlinks, puts, gets or cancels.
  void act(Script& script);
  // A buffer for one PUT of 8 bytes from this peer to the quiet portal. Says whether it has come.
  const bool& await_put(const Nid& from);

  // Once the peers have gone: the node must come to rest, with every credit and message back.
  void require_rest(sim::World& world);
  // Stops the node. Each operation has had one result, and everything one release.
  void finish();

 private:
  struct Posted final : EventHandler {
    void on_event(const Event& event) override;

    std::unique_ptr<GuardedMemory> memory;
    Bytes expected;          // Its contents, but for...
    std::string may_differ;  // ...the bytes that an event has covered.
    bool is_buffer = false, takes_data = false, gives_data = false;
    std::uint64_t id = 0;
    unsigned results = 0;
    bool succeeded = false, released = false;
  };

  Posted& make(std::size_t size, std::size_t count, bool pooled, std::byte filler);
  Posted& make(Script& script, std::byte filler);
  void attach(Script& script);
  void start_operation(Script& script);
  void withdraw(const Posted& posted);

  sim::Host& host_;
  std::vector<Nid> peers_;
  std::deque<Posted> posted_;
};

// Around the limits of the drivers' paths.
std::uint32_t choose_size(Script& script);
// From a moment to longer than an operation lives.
Duration choose_pause(Script& script);
// Short timeouts, so that an input reaches them in few turns.
control::Settings choose_settings(Script& script);

// A peer's message to the application, most often a good one. `heard` are the node's own messages,
// which a response answers.
wire::Header choose_header(Script& script, const Nid& node, const Nid& peer,
                           const std::vector<wire::Header>& heard);

}  // namespace ulnet::fuzz
