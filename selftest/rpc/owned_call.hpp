#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "selftest/rpc/call.hpp"
#include "selftest/wire/control.hpp"

namespace ulnet::selftest {

// An RPC that is not timed: it owns its buffers, and is made once.
class OwnedCall final : public Call {
 public:
  // An lst framework request. Its reply and bulk ids are filled in.
  OwnedCall(Context& context, const ProcessId& server, lst::Message request,
            std::vector<std::byte> bulk = {});
  OwnedCall(Context& context, const ProcessId& server, const control::Request& request);

  // Runs when the call becomes idle, unless it never started.
  void then(std::function<void()> action) { then_ = std::move(action); }

  void stop() { abort(Errc::timed_out); }

  bool is_lst() const { return is_lst_; }
  // For an idle call.
  Result<lst::Message> lst_reply() const;
  Result<std::string> control_reply() const;

 private:
  void launch(CallPlan plan, std::size_t max_reply_bytes);
  bool on_reply(std::size_t size_bytes, std::uint64_t header_data) override;
  void on_finished(Errc status) override;

  bool is_lst_ = false;
  std::vector<std::byte> request_;
  std::vector<std::byte> bulk_;
  std::unique_ptr<std::byte[]> reply_;
  std::size_t reply_bytes_ = 0;
  std::uint64_t reply_header_data_ = 0;
  Errc result_ = Errc::ok;
  std::function<void()> then_;
};

}  // namespace ulnet::selftest
