#include <stdexcept>

#include "verbs_double.hpp"

namespace verbs_double {

Profile Profile::mlx5() {
  return {.name = "mlx5",
          .device_prefix = "mlx5_",
          .vendor_id = 0x02c9,
          .sizing = Sizing::mlx5,
          .max_sge = 30,
          .max_queue_wrs = 32768,
          .thread_domains = true,
          .dmabuf = true,
          .mlx5dv = true,
          .work_request_api = Support::sound,
          .extended_polling = Support::sound};
}

Profile Profile::rxe() {
  return {.name = "rxe",
          .device_prefix = "rxe",
          .vendor_id = 0xffffff,
          .sizing = Sizing::rxe,
          .max_sge = 32,
          .max_inline_bytes = 512,
          .max_queue_wrs = 1048576,
          .max_cq_entries = 32767,
          .soft_roce_quirks = true,
          .pins_queues = false,
          .work_request_api = Support::broken,
          .extended_polling = Support::broken};
}

// The limits of irdma on an X722.
Profile Profile::three_sge() {
  return {.name = "three_sge",
          .device_prefix = "irdma",
          .vendor_id = 0x8086,
          .max_sge = 3,
          .max_inline_bytes = 48,
          .advertises_windows = false,
          .shared_receive_queue = false,
          .extended_polling = Support::sound};
}

// Like hfi1, it accepts any inline size and grants none.
Profile Profile::no_inline() {
  return {.name = "no_inline",
          .device_prefix = "hfi1_",
          .vendor_id = 0x1175,
          .sizing = Sizing::clamping,
          .max_sge = 96,
          .max_queue_wrs = 16383};
}

// Like bnxt_re, it advertises windows and cannot allocate one.
Profile Profile::no_windows() {
  return {.name = "no_windows",
          .device_prefix = "bnxt_re",
          .vendor_id = 0x14e4,
          .max_sge = 6,
          .max_inline_bytes = 96,
          .windows = false,
          .send_with_invalidate = false};
}

std::vector<Profile> Profile::all() {
  return {mlx5(), rxe(), three_sge(), no_inline(), no_windows()};
}

Profile Profile::named(const std::string& name) {
  for (const Profile& profile : all()) {
    if (profile.name == name) return profile;
  }
  throw std::invalid_argument("the verbs double has no profile " + name);
}

}  // namespace verbs_double
