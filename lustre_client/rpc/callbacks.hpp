// Answers the servers' lock callbacks. The client keeps no lock, so it knows none that they name.
#pragma once

#include <array>
#include <future>

#include <ulnet/node.hpp>

#include "lustre_client/wire/message.hpp"

namespace ulnet::lustre {

class Callbacks final : private EventHandler {
 public:
  explicit Callbacks(Worker& worker);
  // Not on the worker's thread.
  ~Callbacks();

 private:
  struct Slot {
    std::array<std::byte, 2048> bytes;
    std::optional<BufferId> buffer;
  };

  void attach(std::size_t index);
  void on_event(const Event& event) override;
  void report_if_drained();

  Worker& worker_;
  std::array<Slot, 32> slots_{};
  bool is_closing_ = false;
  std::shared_ptr<std::promise<void>> drained_;
};

}  // namespace ulnet::lustre
