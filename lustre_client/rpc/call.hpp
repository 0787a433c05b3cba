// A request that a connection repeats until it has an answer, and the caller's end of it.
#pragma once

#include <atomic>
#include <future>
#include <memory>

#include "lustre_client/rpc/exchange.hpp"
#include "lustre_client/rpc/options.hpp"

namespace ulnet::lustre {

// Where the server puts a request's data. The call keeps the memory for as long as it is attached.
struct Bulk {
  std::vector<std::shared_ptr<RegisteredMemory>> memory{};
  std::vector<Fragment> fragments{};

  // Room for one piece of bulk.
  static Result<Bulk> allocate(Node& node);
  // For a bulk from allocate(): the bytes that came with the reply.
  ByteView bytes_of(const Reply& reply) const { return memory[0]->bytes().first(reply.bulk_bytes); }
};

struct Call {
  Request request;
  Bulk bulk;
  Duration patience{};
  std::promise<Result<Reply>> result;
  std::atomic<bool> is_abandoned = false;
  TimePoint made_at, not_before;
  unsigned delays = 0;
};

// Destroying an answer abandons its call: one that has not left is never sent.
class Answer {
 public:
  explicit Answer(std::shared_ptr<Call> call);
  // For a call that could not be made.
  Answer(Error error);
  Answer(Answer&&) noexcept = default;
  ~Answer();

  bool is_ready() const;
  // Once. A negative status becomes an error with `from_handler` set.
  Result<Reply> wait(const GivesUp& gives_up);

  // Waits, and decodes the reply.
  template <class Decode>
  auto decode(const GivesUp& gives_up, Decode decode) -> decltype(decode(Message{})) {
    const auto reply = wait(gives_up);
    if (!reply) return reply.error();
    return decode(reply->message);
  }

  // Lets the call run with nobody waiting.
  void detach() { call_.reset(); }

 private:
  std::shared_ptr<Call> call_;
  std::future<Result<Reply>> result_;
};

inline constexpr Errc interrupted{EINTR};
inline constexpr std::chrono::milliseconds give_up_interval{100};

}  // namespace ulnet::lustre
