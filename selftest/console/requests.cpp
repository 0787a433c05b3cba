#include "selftest/console/requests.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::selftest {
namespace {

using Calls = std::vector<std::unique_ptr<OwnedCall>>;

// Retires each call that is still open at the deadline, leaving null in its place.
void await_calls(LocalNode& console, Calls& calls, Duration timeout) {
  std::size_t settled = 0;
  console.run_until(
      [&] {
        while (settled < calls.size() && (!calls[settled] || calls[settled]->idle())) ++settled;
        return settled == calls.size();
      },
      Clock::now() + timeout);
  for (auto& call : calls) {
    if (call && !call->idle()) console.retire(std::move(call));
  }
}

Error silence_for(Duration timeout) {
  return fail(Errc::timed_out, "no answer for {:g} s", to_seconds(timeout));
}

}  // namespace

std::vector<Result<std::string>> ask_control(LocalNode& console,
                                             std::span<const ControlRequest> requests,
                                             Duration timeout) {
  std::vector<Result<std::string>> answers(requests.size(), Errc::timed_out);
  Calls calls(requests.size());
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const auto& [node, request] = requests[index];
    if (node == console.id()) {
      answers[index] = console.agent().control().serve(request);
    } else {
      control::Request keyed = request;
      const auto key = console.agent_keys.find(node);
      if (key != console.agent_keys.end() && control::takes_key(request.verb)) {
        keyed.argument.insert(0, key->second);
      }
      calls[index] = std::make_unique<OwnedCall>(console.agent().context(), node, keyed);
    }
  }
  await_calls(console, calls, timeout);
  for (std::size_t index = 0; index < requests.size(); ++index) {
    if (requests[index].node == console.id()) continue;
    answers[index] = calls[index] ? calls[index]->control_reply() : silence_for(timeout);
  }
  return answers;
}

std::vector<Result<lst::Message>> ask_lst(LocalNode& console, std::span<const LstRequest> requests,
                                          Duration timeout, std::uint32_t features) {
  Calls calls;
  for (const LstRequest& request : requests) {
    calls.push_back(std::make_unique<OwnedCall>(console.agent().context(), request.node,
                                                lst::Message{request.body, features},
                                                request.bulk));
  }
  await_calls(console, calls, timeout);
  std::vector<Result<lst::Message>> answers;
  for (std::size_t index = 0; index < requests.size(); ++index) {
    auto& answer =
        answers.emplace_back(calls[index] ? calls[index]->lst_reply() : silence_for(timeout));
    if (answer && answer->body.index() != requests[index].body.index() + 1) {
      answer = fail(Errc::protocol_error, "a reply of the wrong type");
    }
  }
  return answers;
}

std::uint32_t status_of(const lst::Message& reply) {
  return std::visit(
      [](const auto& body) -> std::uint32_t {
        if constexpr (requires { body.status; }) return body.status;
        return 0;
      },
      reply.body);
}

lst::SessionId session_of(const lst::Message& reply) {
  return std::visit(
      [](const auto& body) -> lst::SessionId {
        if constexpr (requires { body.session; }) return body.session;
        return {};
      },
      reply.body);
}

Result<lst::SessionId> new_session_id(const LocalNode& console) {
  const Nid nid = console.id().nid;
  if (nid.is_large())
    return fail(Errc::not_supported, "an lst session cannot name {}: it needs IPv4", nid);
  return lst::SessionId{nid.nid4(), Clock::now().time_since_epoch() / std::chrono::milliseconds{1}};
}

}  // namespace ulnet::selftest
