#include "lnet/node/probes.hpp"

#include <ulnet/support/format.hpp>

#include "lnet/node/node.hpp"

namespace ulnet::core {
namespace {

control::ProbeAnswer to_probe_answer(const wire::PingBuffer& buffer) {
  control::ProbeAnswer answer{
      {buffer.entries.empty() ? Nid::loopback() : buffer.entries.front().nid,
       buffer.pid,
       buffer.has(wire::ping_feature::multi_rail),
       !buffer.has(wire::ping_feature::routing_disabled),
       {}}};
  for (const auto& entry : buffer.entries) {
    answer.reply.interfaces.push_back({entry.nid, entry.status == wire::NiStatus::up});
  }
  if (const auto& report = buffer.report) {
    answer.report = {report->has_way_back, report->dropped, report->asked_at};
  }
  return answer;
}

// A peer that discovery sends no pushes to gets one that is not Multi-Rail. It acknowledges such a
// push, but learns nothing from it.
SharedBytes bytes_to_push(SharedParts& parts, const Nid& target, bool full_size) {
  const PeerNi* ni = parts.network.peers.find(target);
  auto bytes = std::make_shared<std::vector<std::byte>>(
      ni != nullptr && parts.discovery.takes_pushes(*ni->peer)
          ? *parts.announcer.bytes(ni->peer->answer.instance != 0)
          : wire::encode_ping_buffer({}));
  if (full_size) bytes->resize(std::max(bytes->size(), wire::full_size_probe_bytes));
  return bytes;
}

}  // namespace

Result<control::ProbeAnswer> send_probe(Node& node, const control::Probe& probe) {
  using Kind = control::Probe::Kind;
  if (auto may = node.check_may_block("ping"); !may) return may.error();
  Network& network = node.parts.network;
  const Nid& nid = probe.target.nid;
  const auto answer = std::make_shared<std::optional<Result<wire::PingBuffer>>>();
  const auto finish = [answer, &network](const Result<wire::PingBuffer>& result) {
    *answer = result;
    network.changed.notify_all();
  };
  const Question question{
      .target = probe.target,
      .source = probe.source,
      .reach = probe.any_rail ? Reach::any_nid : Reach::same_nid,
      .timeout = probe.timeout,
      .full_size = probe.kind == Kind::full_size_ping || probe.kind == Kind::full_size_push,
      .gateway = probe.gateway};
  {
    const std::lock_guard lock{network.mutex};
    if (!probe.source.is_any() && network.find_interface(probe.source) == nullptr) {
      return fail(Errc::invalid_argument, "failed to ping {}: the source {} is no local NID", nid,
                  probe.source);
    }
    if (probe.kind == Kind::ping || probe.kind == Kind::full_size_ping) {
      node.parts.pinger.ask(question,
                            [finish](const auto& result, const Event&) { finish(result); });
    } else {
      node.parts.pinger.push(
          question, bytes_to_push(node.parts, nid, question.full_size), [finish](Errc status) {
            finish(status == Errc::ok ? Result<wire::PingBuffer>{wire::PingBuffer{}} : status);
          });
    }
  }
  const bool answered = node.block_until([&] { return answer->has_value(); }, probe.timeout);
  if (answered && **answer) return to_probe_answer(***answer);
  const Error error = answered ? (*answer)->error() : Error{Errc::timed_out, {}};
  return fail(error.code, "failed to ping {}: {}", nid, network.explain(nid, error));
}

}  // namespace ulnet::core
