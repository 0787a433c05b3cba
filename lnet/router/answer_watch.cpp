#include "lnet/router/answer_watch.hpp"

#include <ulnet/support/no_memory.hpp>

#include "lnet/wire/handle.hpp"

namespace ulnet::core {
namespace {

std::pair<std::uint64_t, std::uint64_t> watch_key(const wire::Handle& handle) {
  return {handle.node_cookie & wire::handle_bit::secret, handle.object_cookie};
}

}  // namespace

void AnswerWatch::add(const wire::Header& request, Link& link, TimePoint now) {
  const std::int64_t size = request.payload_bytes + request.length_bytes;
  if (size < LinkLoad::bytes_per_message && is_empty()) return;
  const std::lock_guard lock{mutex_};
  if (now >= next_sweep_) forget_unanswered(now);
  if (size < LinkLoad::bytes_per_message || requests_.size() == max_requests) return;
  if_memory_allows([&] {
    const std::int64_t weight = size + LinkLoad::bytes_per_message;
    const auto [entry, is_new] = requests_.try_emplace(
        watch_key(request.handle), Request{link.shared_from_this(), weight, 0, now});
    if (is_new) entry->second.bytes_ahead = link.load.add(weight);
  });
  count_.set(requests_.size());
}

void AnswerWatch::end(const wire::Handle& handle, bool timed, TimePoint now) {
  const std::lock_guard lock{mutex_};
  const auto entry = requests_.extract(watch_key(handle));
  if (entry.empty()) return;
  const Request& request = entry.mapped();
  request.link->load.add(-request.weight_bytes);
  if (timed) request.link->load.add_sample(request.bytes_ahead, now - request.sent, now);
  count_.set(requests_.size());
}

void AnswerWatch::forget_unanswered(TimePoint now) {
  next_sweep_ = now + std::chrono::seconds{1};
  std::erase_if(requests_, [&](const auto& entry) {
    const Request& request = entry.second;
    if (now - request.sent < patience) return false;
    request.link->load.add(-request.weight_bytes);
    return true;
  });
  count_.set(requests_.size());
}

}  // namespace ulnet::core
