// Ctrl-C for the program. The library sets no handler.
#pragma once

namespace ulnet::selftest {

// After this, the first SIGINT, SIGTERM or SIGHUP requests a stop, and a second SIGINT ends the
// process.
void catch_stop_signals();
void request_stop();
bool stop_requested();

}  // namespace ulnet::selftest
