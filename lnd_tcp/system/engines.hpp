// The two data engines. Their streams are socket descriptors.
#pragma once

#include <memory>

#include "lnd_tcp/endpoint/counters.hpp"
#include "lnd_tcp/endpoint/transport.hpp"

namespace ulnet::tcp {

Result<std::unique_ptr<Engine>> make_epoll_engine(WorkerCounters& counters);

// The error says why the system does not allow it.
Result<std::unique_ptr<Engine>> make_uring_engine(WorkerCounters& counters);

}  // namespace ulnet::tcp
