// The two things that a service tells systemd: its state, and the level of each log line.
#pragma once

#include <string_view>

namespace ulnet::lnetd {

// "READY=1". Does nothing unless NOTIFY_SOCKET is set.
void notify_systemd(std::string_view state);

bool stderr_is_journal();

}  // namespace ulnet::lnetd
