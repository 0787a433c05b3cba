#include "selftest/wire/workload.hpp"

#include <ulnet/memory.hpp>
#include <ulnet/support/format.hpp>

namespace ulnet::selftest {

Result<void> validate(const Workload& workload, std::size_t servers) {
  struct Limit {
    std::string_view name;
    double value, min, max;
  };
  const auto real = [](std::size_t number) { return static_cast<double>(number); };
  const std::initializer_list<Limit> limits{
      {"size", real(workload.size), workload.is_brw() ? 1.0 : 0.0, max_message_bytes},
      {"fragments", real(workload.fragments), 1, max_fragments},
      {"offset", real(workload.offset), 0, lst::page_bytes - 1},
      {"concurrency", real(workload.concurrency), 1, lst::max_concurrency},
      {"rate", workload.rate, workload.rate == 0 ? 0 : 0.1, max_rate},
      {"seconds", workload.seconds, 0, max_seconds},
      {"warmup", workload.warmup_seconds, 0, 60},
      {"timeout", workload.timeout_seconds, 0.1, 3600},
      {"work-ns", real(workload.work_ns), 0, 1e7},
      {"the number of servers", real(servers), 1, max_servers},
      {"servers times concurrency", real(servers * workload.concurrency), 1,
       max_operations_in_flight},
      // A run starts all its operations in one turn, during which the worker serves nobody.
      {"work-ns times the operations in flight",
       real(servers * workload.concurrency) * workload.work_ns, 0, 2e9}};
  for (const Limit& limit : limits) {
    if (limit.value >= limit.min && limit.value <= limit.max) continue;
    return fail(Errc::invalid_argument, "{} must be from {} to {} for {}, not {}", limit.name,
                limit.min, limit.max, name_of(workload.test), limit.value);
  }
  if (workload.test == Test::put_noack && workload.check != DataCheck::none) {
    return fail(Errc::invalid_argument,
                "put-noack cannot be checked, since only an ACK says that the sink may be written "
                "again: use put");
  }
  if (workload.buffer_count(servers) * workload.data_bytes() > max_buffer_bytes) {
    return fail(Errc::invalid_argument,
                "checking needs a buffer for each operation in flight, and these exceed {} GiB",
                max_buffer_bytes >> 30);
  }
  return {};
}

}  // namespace ulnet::selftest
