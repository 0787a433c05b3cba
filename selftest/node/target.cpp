#include "selftest/node/target.hpp"

namespace ulnet::selftest {

Result<void> Target::open(std::uint64_t id) {
  auto charge =
      context_.memory.charge(workload_.buffer_count(1) * Buffer::footprint_bytes(workload_));
  if (!charge) return charge.error();
  charge_ = *std::move(charge);
  auto buffers = Buffer::make(context_.node, workload_, workload_.buffer_count(1));
  if (!buffers) return buffers.error();
  buffers_ = *std::move(buffers);
  const bool is_source = workload_.test == Test::get;
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    const std::uint64_t match_bits = control::data_match_bits(id, index);
    if (is_source) checker_.fill(buffers_[index], match_bits);
    const auto attached =
        context_.worker.attach({.portal = control::data_portal, .match_bits = match_bits},
                               {.fragments = buffers_[index].fragments(),
                                .accept_put = !is_source,
                                .accept_get = is_source,
                                .remote_offset = true,
                                .handler = this,
                                .user_data = index});
    if (!attached) return attached.error();
    ids_.push_back(*attached);
    ++attached_;
  }
  return {};
}

void Target::stop() {
  for (const BufferId id : ids_) static_cast<void>(context_.worker.unlink(id));
}

void Target::on_event(const Event& event) {
  if (event.type != EventType::unlink && event.status == Errc::ok) {
    ++tally_.received;
    if (workload_.check != DataCheck::none && event.type == EventType::put) verify(event);
  }
  if (event.released) --attached_;
}

// The ACK leaves after this, so the client cannot be writing the buffer again.
void Target::verify(const Event& put) {
  std::string wrong = checker_.verify(buffers_[put.user_data], put.header_data);
  if (!wrong.empty() && tally_.corrupt++ == 0) tally_.first_corruption = std::move(wrong);
}

}  // namespace ulnet::selftest
