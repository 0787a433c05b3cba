// One command that libibverbs has written, in the plain format or the extended one.
#pragma once

#include "tests/rig/device/vendor.hpp"

namespace rig {

class Call {
 public:
  explicit Call(std::span<const std::byte> bytes) : header_(load<ib_uverbs_cmd_hdr>(bytes)) {
    const std::size_t headers = sizeof header_ + (is_extended() ? sizeof(ib_uverbs_ex_cmd_hdr) : 0);
    require(bytes.size() >= headers);
    body_ = bytes.subspan(headers);
    if (!is_extended()) return;
    extension_ = load<ib_uverbs_ex_cmd_hdr>(bytes.subspan(sizeof header_));
    require(body_.size() == 8U * (header_.in_words + extension_.provider_in_words));
    vendor.in = body_.subspan(8U * header_.in_words);
    body_ = body_.first(8U * header_.in_words);
  }

  unsigned command() const { return header_.command & IB_USER_VERBS_CMD_COMMAND_MASK; }
  bool is_extended() const { return (header_.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0; }

  // An extended command begins as its plain form does, but for the address of the response.
  template <class Plain>
  Plain request() {
    if (!is_extended()) {
      require(body_.size() >= sizeof(Plain));
      vendor.in = body_.subspan(sizeof(Plain));
    } else if constexpr (requires(Plain plain) { plain.response; }) {
      Bytes shifted(sizeof(std::uint64_t));
      shifted.insert(shifted.end(), body_.begin(), body_.end());
      return load<Plain>(shifted);
    }
    return load<Plain>(body_);
  }

  // All zeros if the command is plain.
  template <class Extended>
  Extended extended_request() const {
    return is_extended() ? load<Extended>(body_) : Extended{};
  }

  // Takes the plain response, and adds the vendor's data.
  void reply(Bytes core = {}) const {
    std::uint64_t address = extension_.response;
    std::size_t room = 8U * (header_.out_words + extension_.provider_out_words);
    if (is_extended()) {
      const std::uint32_t mask_and_length[] = {0, static_cast<std::uint32_t>(core.size() + 8)};
      std::ranges::copy(bytes_of(mask_and_length), std::back_inserter(core));
      core.resize(8U * header_.out_words);
    } else {
      address = load<std::uint64_t>(body_);
      room = 4U * header_.out_words;
    }
    core.insert(core.end(), vendor.out.begin(), vendor.out.end());
    std::copy_n(core.begin(), std::min(core.size(), room), memory_at(address));
  }

  VendorData vendor;

 private:
  ib_uverbs_cmd_hdr header_;
  ib_uverbs_ex_cmd_hdr extension_{};
  std::span<const std::byte> body_;
};

}  // namespace rig
