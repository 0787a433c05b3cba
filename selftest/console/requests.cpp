#include "selftest/console/requests.hpp"

#include <ulnet/support/format.hpp>

namespace ulnet::selftest {
namespace {

std::vector<relay::Answer> answers_to(Console& console, std::vector<relay::Question> questions,
                                      Duration timeout) {
  const std::size_t count = questions.size();
  if (count == 0) return {};
  auto reply =
      console.submit({.questions = std::move(questions), .timeout_seconds = to_seconds(timeout)});
  if (reply) return std::move(reply->answers);
  return {count, {static_cast<int>(Errc::network_down), reply.error().message()}};
}

Error error_in(const relay::Answer& answer) { return {Errc{answer.status}, answer.text}; }

}  // namespace

std::vector<Result<std::string>> ask_control(Console& console,
                                             std::span<const ControlRequest> requests,
                                             Duration timeout) {
  std::vector<relay::Question> questions;
  for (const auto& [node, request] : requests) {
    const auto key = console.agent_keys.find(node);
    const bool keyed = key != console.agent_keys.end() && control::takes_key(request.verb);
    questions.push_back({.node = to_string(node),
                         .verb = static_cast<std::uint8_t>(request.verb),
                         .id = request.id,
                         .argument = (keyed ? key->second : "") + request.argument});
  }
  std::vector<Result<std::string>> replies;
  for (relay::Answer& answer : answers_to(console, std::move(questions), timeout)) {
    replies.push_back(answer.status == 0 ? Result<std::string>{std::move(answer.text)}
                                         : error_in(answer));
  }
  return replies;
}

std::vector<Result<lst::Message>> ask_lst(Console& console, std::span<const LstRequest> requests,
                                          Duration timeout, std::uint32_t features) {
  std::vector<relay::Question> questions;
  for (const LstRequest& request : requests) {
    relay::Question& question = questions.emplace_back(
        relay::Question{to_string(request.node), std::vector<std::uint8_t>(lst::message_bytes)});
    lst::encode({request.body, features}, std::as_writable_bytes(std::span{question.lst_message}));
    for (const std::byte byte : request.bulk)
      question.lst_bulk.push_back(std::to_integer<std::uint8_t>(byte));
  }
  std::vector<Result<lst::Message>> replies;
  for (const relay::Answer& answer : answers_to(console, std::move(questions), timeout)) {
    auto reply = answer.status == 0 ? lst::decode(std::as_bytes(std::span{answer.lst_message}))
                                    : error_in(answer);
    if (reply && reply->body.index() != requests[replies.size()].body.index() + 1) {
      reply = fail(Errc::protocol_error, "a reply of the wrong type");
    }
    replies.push_back(std::move(reply));
  }
  return replies;
}

Result<relay::Reply> look_up(Console& console, std::span<const ProcessId> nodes) {
  relay::Request request;
  for (const ProcessId& node : nodes) request.look_up.push_back(to_string(node.nid));
  return console.submit(request);
}

Result<std::vector<std::string>> all_nids_of(Console& console, std::span<const ProcessId> nodes) {
  const auto found = look_up(console, nodes);
  if (!found) return found.error();
  std::vector<std::string> nids;
  for (const Nid& own : console.nids()) nids.push_back(to_string(own));
  for (const relay::Peer& peer : found->peers)
    nids.insert(nids.end(), peer.nids.begin(), peer.nids.end());
  return nids;
}

Result<void> serve_as_test_node(Console& console, std::span<const ProcessId> nodes) {
  const auto nids = all_nids_of(console, nodes);
  return nids ? console.submit({.serve = *nids}).error() : nids.error();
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

Result<lst::SessionId> new_session_id(const Console& console) {
  const auto nid = std::ranges::find(console.nids(), false, &Nid::is_large);
  if (nid == console.nids().end()) {
    return fail(Errc::not_supported, "an lst session cannot name {}: it needs IPv4",
                console.id().nid);
  }
  return lst::SessionId{nid->nid4(),
                        Clock::now().time_since_epoch() / std::chrono::milliseconds{1}};
}

}  // namespace ulnet::selftest
