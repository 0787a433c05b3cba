#include "selftest/rpc/call.hpp"

namespace ulnet::selftest {

Errc Call::start(const CallPlan& plan) {
  status_ = Errc::ok;
  has_reply_ = false;
  bulk_bytes_moved_ = 0;
  // The reply portal is not lazy, so the buffers go first.
  Errc code = attach(reply_part, plan, reply_);
  if (code != Errc::ok) return code;
  if (!plan.bulk.empty()) code = attach(bulk_part, plan, bulk_);
  if (code == Errc::ok) code = send(plan);
  if (code != Errc::ok) abort(code);
  return Errc::ok;
}

void Call::abort(Errc reason) {
  if (idle() || status_ != Errc::ok) return;
  status_ = reason;
  if ((pending_ & request_part) != 0) context_.worker.cancel(request_);
  withdraw(reply_part, reply_);
  withdraw(bulk_part, bulk_);
}

Errc Call::attach(Part part, const CallPlan& plan, BufferId& buffer) {
  const bool is_reply = part == reply_part;
  const bool is_sink = is_reply || plan.bulk_is_sink;
  const auto attached =
      context_.worker.attach({.portal = lst::reply_portal,
                              .from = plan.server,
                              .match_bits = is_reply ? plan.reply_id : plan.bulk_id},
                             {.fragments = is_reply ? std::span{&plan.reply, 1} : plan.bulk,
                              .accept_put = is_sink,
                              .accept_get = !is_sink,
                              .threshold = 1,
                              .handler = this,
                              .user_data = part});
  if (!attached) return attached.code();
  buffer = *attached;
  pending_ |= part;
  return Errc::ok;
}

Errc Call::send(const CallPlan& plan) {
  const auto sent = context_.worker.put({.target = plan.server,
                                         .portal = plan.portal,
                                         .match_bits = plan.match_bits,
                                         .fragments = {&plan.request, 1},
                                         .header_data = plan.header_data,
                                         .ack = plan.is_routed,
                                         .at_most_once = true,
                                         .handler = this,
                                         .user_data = request_part});
  if (!sent) return sent.code();
  request_ = *sent;
  pending_ |= request_part;
  ++context_.counters.sent;
  return Errc::ok;
}

void Call::withdraw(Part part, BufferId buffer) {
  // If a message has taken the buffer meanwhile, that releases it.
  if ((pending_ & part) != 0) static_cast<void>(context_.worker.unlink(buffer));
}

void Call::on_event(const Event& event) {
  if (event.user_data == request_part && has_reply_) {
    // The request has arrived, whatever became of its ACK.
  } else if (event.status != Errc::ok) {
    if (event.status != Errc::cancelled && event.type != EventType::unlink) {
      ++context_.counters.errors;
    }
    if (event.type != EventType::unlink) abort(event.status);
  } else if (event.type == EventType::put && event.user_data == reply_part) {
    has_reply_ = true;
    if (!on_reply(event.size_bytes, event.header_data)) withdraw(bulk_part, bulk_);
  } else if (event.type != EventType::unlink && event.user_data == bulk_part) {
    bulk_bytes_moved_ = event.size_bytes;
  }
  if (!event.released) return;
  pending_ &= ~event.user_data;
  if (idle()) on_finished(status_);
}

}  // namespace ulnet::selftest
