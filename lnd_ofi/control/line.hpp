// The control socket between two interfaces. It proves a caller's address, carries the fabric
// addresses, and ends when either process does. No payload uses it.
#pragma once

#include <optional>

#include <ulnet/support/unique_fd.hpp>

#include "lnd_ofi/control/notice.hpp"
#include "lnd_ofi/settings.hpp"

namespace ulnet::ofi {

// No call blocks.
class Line {
 public:
  Line() = default;
  explicit Line(UniqueFd socket);
  // The socket becomes writable once the dial has ended; then ask dial_result().
  static Result<Line> dial(const Settings& settings, const Nid& peer);

  explicit operator bool() const { return static_cast<bool>(socket_); }
  int fd() const { return socket_.get(); }

  Result<void> dial_result(std::uint16_t port) const;
  // A notice that does not fit is a failure: the peer has left hundreds unread.
  Result<void> write(const Notice& notice) const;
  // Empty until a notice is whole. The end of the stream is connection_lost.
  Result<std::optional<Notice>> read();
  // Whether the peer's host has yet to acknowledge something that was written.
  bool has_unacknowledged_bytes() const;

 private:
  UniqueFd socket_;
  RawNotice partial_{};
  std::size_t read_bytes_ = 0;
};

Result<UniqueFd> listen_for_callers(const Settings& settings);

}  // namespace ulnet::ofi
