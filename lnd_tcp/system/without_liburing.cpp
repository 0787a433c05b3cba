// Takes the place of uring_engine.cpp in a build without liburing.
#include "lnd_tcp/system/socket.hpp"

namespace ulnet::tcp {

Result<std::unique_ptr<Engine>> make_uring_engine(WorkerCounters& /*counters*/) {
  return fail(Errc::not_supported, "engine=uring needs liburing, and ulnet was built without it");
}

}  // namespace ulnet::tcp
