#include "selftest/load/unit.hpp"

#include <cerrno>

#include "selftest/rpc/call.hpp"
#include "selftest/wire/control.hpp"

namespace ulnet::selftest {
namespace {

// One PUT or GET on the data portal.
class DirectUnit : public Unit, protected EventHandler {
 public:
  explicit DirectUnit(const UnitSetup& setup)
      : setup_(setup), checked_(setup.workload.check != DataCheck::none) {}

  void abort() override { setup_.context.worker.cancel(operation_); }

 protected:
  Errc posted(const Result<OperationId>& operation) {
    if (operation) operation_ = *operation;
    return operation.code();
  }

  void on_event(const Event& event) override {
    if (event.type != EventType::unlink) {
      status_ = event.status;
      const bool is_short =
          event.type != EventType::send && event.size_bytes != setup_.buffer.size();
      if (status_ == Errc::ok && is_short) status_ = Errc::truncated;
    }
    if (!event.released) return;
    if (checked_ && status_ == Errc::ok)
      return setup_.owner.on_operation_done(*this, status_, verify());
    setup_.owner.on_operation_done(*this, status_, {});
  }

  virtual std::string verify() { return {}; }

  UnitSetup setup_;
  bool checked_;

 private:
  OperationId operation_{};
  Errc status_ = Errc::ok;
};

// The server verifies these.
class PutUnit final : public DirectUnit {
 public:
  explicit PutUnit(const UnitSetup& setup)
      : DirectUnit(setup),
        request_{.target = setup.server,
                 .portal = control::data_portal,
                 .match_bits = setup.data_match_bits,
                 .fragments = setup.buffer.fragments(),
                 .ack = setup.workload.test == Test::put,
                 .handler = this} {}

  Errc start() override {
    if (checked_) {
      request_.header_data = setup_.context.fresh_id();
      setup_.checker.fill(setup_.buffer, request_.header_data);
    }
    return posted(setup_.context.worker.put(request_));
  }

 private:
  PutRequest request_;
};

class GetUnit final : public DirectUnit {
 public:
  explicit GetUnit(const UnitSetup& setup)
      : DirectUnit(setup),
        request_{.target = setup.server,
                 .portal = control::data_portal,
                 .match_bits = setup.data_match_bits,
                 .fragments = setup.buffer.fragments(),
                 .exact_size = true,
                 .handler = this} {}

  Errc start() override {
    if (checked_) setup_.checker.spoil(setup_.buffer, request_.match_bits);
    return posted(setup_.context.worker.get(request_));
  }

 private:
  std::string verify() override {
    return setup_.checker.verify(setup_.buffer, request_.match_bits);
  }

  GetRequest request_;
};

// One ping or brw RPC of the lst protocol.
class RpcUnit final : public Unit, Call {
 public:
  explicit RpcUnit(const UnitSetup& setup)
      : Call(setup.context),
        setup_(setup),
        request_(setup.messages.first(lst::message_bytes)),
        reply_(setup.messages.subspan(message_room_bytes / 2, lst::message_bytes)),
        verifies_(setup.workload.test == Test::brw_read &&
                  setup.workload.check != DataCheck::none) {
    const bool is_brw = setup.workload.is_brw();
    const lst::ServiceId service = is_brw ? lst::ServiceId::brw : lst::ServiceId::ping;
    plan_ = {.server = setup.server,
             .is_routed = setup.context.is_routed(setup.server),
             .portal = lst::test_portal,
             .match_bits = static_cast<std::uint64_t>(service),
             .request = {request_.data(), request_.size()},
             .reply = {reply_.data(), reply_.size()},
             .bulk = is_brw ? setup.buffer.fragments() : std::span<const Fragment>{},
             .bulk_is_sink = setup.workload.test == Test::brw_read};
    if (setup.workload.test == Test::brw_write) setup.checker.fill_lst(setup.buffer);
  }

  Errc start() override {
    const Workload& workload = setup_.workload;
    lst::Message message{.features = setup_.features};
    plan_.reply_id = context().fresh_id();
    if (workload.is_brw()) {
      plan_.bulk_id = context().fresh_id();
      message.body = lst::BrwRequest{plan_.reply_id, plan_.bulk_id, workload.direction(),
                                     workload.size, to_lst(workload.check)};
    } else {
      message.body = lst::PingRequest{.reply_id = plan_.reply_id, .sequence = ++sequence_};
    }
    if (verifies_) setup_.checker.spoil_lst(setup_.buffer);
    lst::encode(message, request_);
    return Call::start(plan_);
  }

  void abort() override { Call::abort(Errc::cancelled); }

 private:
  bool on_reply(std::size_t size_bytes, std::uint64_t /*header_data*/) override {
    verdict_ = EPROTO;
    const auto reply = lst::decode(reply_.first(size_bytes));
    if (!reply) return false;
    reply_big_endian_ = reply->big_endian;
    if (setup_.workload.is_brw()) {
      if (const auto* brw = std::get_if<lst::BrwReply>(&reply->body)) verdict_ = brw->status;
    } else if (const auto* ping = std::get_if<lst::PingReply>(&reply->body)) {
      if (ping->magic == lst::ping_magic && ping->sequence == sequence_) verdict_ = ping->status;
    }
    return verdict_ == 0;
  }

  void on_finished(Errc status) override {
    std::string bad_data;
    if (status != Errc::ok) return setup_.owner.on_operation_done(*this, status, {});
    if (verdict_ == EBADMSG) {
      bad_data = "the server found the data wrong";
    } else if (verdict_ != 0) {
      status = errc_from_errno(static_cast<int>(verdict_));
    } else if (bulk_bytes_moved() != setup_.buffer.size()) {
      status = Errc::truncated;
    } else if (verifies_) {
      bad_data = setup_.checker.verify_lst(setup_.buffer, setup_.workload.check, reply_big_endian_);
    }
    setup_.owner.on_operation_done(*this, status, bad_data);
  }

  UnitSetup setup_;
  std::span<std::byte> request_;
  std::span<std::byte> reply_;
  bool verifies_;
  CallPlan plan_;
  std::uint32_t sequence_ = 0;
  std::uint32_t verdict_ = 0;  // The reply's status.
  bool reply_big_endian_ = false;
};

}  // namespace

std::unique_ptr<Unit> Unit::make(const UnitSetup& setup) {
  if (setup.workload.speaks_lst()) return std::make_unique<RpcUnit>(setup);
  if (setup.workload.test == Test::get) return std::make_unique<GetUnit>(setup);
  return std::make_unique<PutUnit>(setup);
}

}  // namespace ulnet::selftest
