// How long the client waits, and whom it tells.
#pragma once

#include <functional>
#include <string_view>

#include <ulnet/portals.hpp>

namespace ulnet::lustre {

inline constexpr Duration forever = Duration::max();

// A thread that waits asks this several times a second. True ends the wait with EINTR.
using GivesUp = std::function<bool()>;

struct Options {
  // How long a target may be away before what needs it fails with `timed_out`.
  Duration patience = forever;
  // The same for the MGS, and for a mirror while the file has another.
  Duration mgs_patience = std::chrono::seconds{20};
  Duration mirror_patience = std::chrono::seconds{5};
  // The least time that a server is given for a request, and for a connect.
  Duration request_timeout = std::chrono::seconds{30};
  Duration connect_timeout = std::chrono::seconds{5};
  // What the network may add to either.
  Duration slack = std::chrono::seconds{10};
  // The first pause before a retry. It doubles, up to 16 times this.
  Duration pause = std::chrono::milliseconds{250};
  // A reader looks at its file's layout again after this time.
  Duration layout_lifetime = std::chrono::seconds{1};
  // Gets a sentence when a target goes away or returns. Any thread may call it.
  std::function<void(std::string_view)> log = [](std::string_view) {};
};

}  // namespace ulnet::lustre
