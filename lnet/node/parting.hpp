// What a node that stops does for its PUTs without ACK, whose fate the application cannot learn.
#pragma once

#include "lnet/discovery/pinger.hpp"
#include "lnet/worker/worker.hpp"

namespace ulnet::core {

// Waits, for a limited time, until they have left and their next hops have read them. The workers'
// threads must still be running.
void await_last_puts(Pinger& pinger, const Worker::All& workers);
// Call this once the workers have ended everything.
void log_lost_puts(Runtime& runtime, const Worker::All& workers);

}  // namespace ulnet::core
