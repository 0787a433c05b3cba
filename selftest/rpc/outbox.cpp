#include "selftest/rpc/outbox.hpp"

namespace ulnet::selftest {

template <class Post>
void Outbox::begin(Transfer transfer, Post post) {
  constexpr std::size_t max_transfers = 4096;
  if (!stopped_ && transfers_.size() < max_transfers) {
    const std::uint64_t key = context_.fresh_id();
    const Fragment memory{transfer.bytes.data(), transfer.bytes.size()};
    if (const Result<OperationId> posted = post(std::span{&memory, 1}, key)) {
      transfer.operation = *posted;
      transfers_.emplace(key, std::move(transfer));
      return;
    }
  }
  ++context_.counters.dropped;
}

void Outbox::reply(const ReturnAddress& to, std::uint64_t reply_id,
                   std::span<const std::byte> bytes, std::uint64_t header_data) {
  begin({{bytes.begin(), bytes.end()}, {}}, [&](auto fragments, std::uint64_t key) {
    PutRequest request = to.put(reply_id, fragments);
    request.header_data = header_data;
    request.handler = this;
    request.user_data = key;
    return context_.worker.put(request);
  });
}

void Outbox::fetch(const ReturnAddress& from, std::uint64_t bulk_id, std::size_t size_bytes,
                   Fetched then) {
  begin({std::vector<std::byte>(size_bytes), std::move(then)},
        [&](auto fragments, std::uint64_t key) {
          return context_.worker.get({.target = from.requester,
                                      .portal = lst::reply_portal,
                                      .match_bits = bulk_id,
                                      .fragments = fragments,
                                      .source = from.local,
                                      .handler = this,
                                      .user_data = key});
        });
}

void Outbox::stop() {
  stopped_ = true;
  for (const auto& [key, transfer] : transfers_) context_.worker.cancel(transfer.operation);
}

void Outbox::on_event(const Event& event) {
  const Transfer& transfer = transfers_.at(event.user_data);
  if (event.status != Errc::ok) {
    if (event.type != EventType::unlink) ++context_.counters.dropped;
  } else if (event.type == EventType::reply && event.size_bytes == transfer.bytes.size()) {
    context_.counters.bulk_get_bytes += event.size_bytes;
    if (!stopped_) transfer.then(transfer.bytes);
  }
  if (event.released) transfers_.erase(event.user_data);
}

}  // namespace ulnet::selftest
