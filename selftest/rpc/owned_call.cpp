#include "selftest/rpc/owned_call.hpp"

namespace ulnet::selftest {

OwnedCall::OwnedCall(Context& context, const ProcessId& server, lst::Message request,
                     std::vector<std::byte> bulk)
    : Call(context), is_lst_(true), request_(lst::message_bytes), bulk_(std::move(bulk)) {
  CallPlan plan{.server = server, .portal = lst::framework_portal, .reply_id = context.fresh_id()};
  std::visit(
      [&]<class Body>(Body& body) {
        if constexpr (requires { body.reply_id; }) {
          plan.match_bits = static_cast<std::uint64_t>(Body::service_id);
          body.reply_id = plan.reply_id;
        }
        if constexpr (requires { body.bulk_id; }) body.bulk_id = plan.bulk_id = context.fresh_id();
      },
      request.body);
  lst::encode(request, request_);
  const Fragment bulk_memory{bulk_.data(), bulk_.size()};
  if (!bulk_.empty()) plan.bulk = {&bulk_memory, 1};
  launch(plan, lst::message_bytes);
}

OwnedCall::OwnedCall(Context& context, const ProcessId& server, const control::Request& request)
    : Call(context) {
  const auto text = std::as_bytes(std::span{request.argument});
  request_.assign(text.begin(), text.end());
  const std::uint64_t reply_id = context.fresh_id();
  launch({.server = server,
          .portal = control::portal_of(request.verb),
          .match_bits = request.match_bits(),
          .header_data = reply_id,
          .reply_id = reply_id},
         control::max_reply_bytes);
}

void OwnedCall::launch(CallPlan plan, std::size_t max_reply_bytes) {
  reply_ = std::make_unique_for_overwrite<std::byte[]>(max_reply_bytes);
  plan.is_routed = context().is_routed(plan.server);
  plan.request = {request_.data(), request_.size()};
  plan.reply = {reply_.get(), max_reply_bytes};
  result_ = start(plan);
}

Result<lst::Message> OwnedCall::lst_reply() const {
  if (result_ != Errc::ok) return result_;
  return lst::decode({reply_.get(), reply_bytes_});
}

Result<std::string> OwnedCall::control_reply() const {
  if (result_ != Errc::ok) return result_;
  std::string text{reinterpret_cast<const char*>(reply_.get()), reply_bytes_};
  if (reply_header_data_ == 0) return text;
  const Errc code = errc_from_errno(static_cast<int>(reply_header_data_));
  return Error{code == Errc::ok ? Errc::protocol_error : code, std::move(text)};
}

// The server fetches any bulk before it replies.
bool OwnedCall::on_reply(std::size_t size_bytes, std::uint64_t header_data) {
  reply_bytes_ = size_bytes;
  reply_header_data_ = header_data;
  return false;
}

void OwnedCall::on_finished(Errc status) {
  result_ = status;
  if (status == Errc::timed_out) ++context().counters.expired;
  if (then_) then_();
}

}  // namespace ulnet::selftest
