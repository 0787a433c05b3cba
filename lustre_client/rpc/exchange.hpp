// One attempt at a request: its PUT, and the buffers for its reply and its bulk.
#pragma once

#include <ulnet/node.hpp>

#include "lustre_client/wire/message.hpp"

namespace ulnet::lustre {

struct Reply {
  Message message;
  std::size_t bulk_bytes = 0;
};

// Only the worker's thread may use an exchange.
class Exchange final : private EventHandler, private Timer {
 public:
  struct Outcome {
    Result<Reply> reply;  // With any status.
    // For a failure: the request or its answer went missing, so another attempt may succeed.
    bool is_lost = false;
    // Not 0: the reply was cut, and needs a buffer of this size.
    std::size_t needed_bytes = 0;
  };
  // Runs once, when nothing can touch the bulk any more. It may destroy the exchange.
  using Done = std::function<void(Outcome)>;

  Exchange(Worker& worker, Duration slack) : worker_(worker), slack_(slack) {}

  // The stamp's XID is that of the first piece of bulk. `bulk` must last until `done` runs.
  void start(const Nid& server, const Request& request, Stamp stamp, std::span<const Fragment> bulk,
             Done done);
  // Gives the exchange up as lost, in a later turn.
  void abort();

 private:
  struct Piece {
    std::optional<BufferId> buffer;  // Set until its release.
    std::optional<std::size_t> received_bytes;
  };

  Result<void> post(const Nid& server, const Request& request, std::uint64_t xid);
  void on_event(const Event& event) override;
  void expire() override;
  void take_reply(const Event& event);
  void take_piece(const Event& event);
  void finish_short_io();
  void finish_bulk();
  void conclude(Outcome outcome);
  void wind_up();

  Worker& worker_;
  const Duration slack_;
  Done done_;
  Opcode opcode_{};
  TimePoint sent_at_;
  Bytes request_;
  RegisteredMemory reply_memory_;
  // Each is set until its release.
  std::optional<OperationId> put_;
  std::optional<BufferId> reply_buffer_;
  std::span<const Fragment> bulk_;
  std::size_t bulk_bytes_ = 0;
  std::vector<Piece> pieces_;  // None in a short I/O.
  std::optional<Message> reply_;
  std::optional<Outcome> outcome_;
  bool is_withdrawn_ = false, is_withdrawing_ = false;
};

}  // namespace ulnet::lustre
