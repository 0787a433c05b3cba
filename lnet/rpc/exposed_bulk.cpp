#include "lnet/rpc/exposed_bulk.hpp"

namespace ulnet::rpc {

Errc ExposedBulk::assign(std::span<const Fragment> fragments) {
  fragments_.clear();
  std::uint64_t size = 0;
  if (const Errc status = append_fragments(fragments_, fragments, size); status != Errc::ok) {
    return status;
  }
  // The smallest window always fits, since a fragment has at least one byte.
  for (shape_ = {size}; size <= wire::max_windows << shape_.window_shift; --shape_.window_shift) {
    if (cut_into_windows()) return Errc::ok;
  }
  return Errc::too_large;
}

bool ExposedBulk::cut_into_windows() {
  window_starts_.clear();
  Cursor cursor{fragments_.data()};
  for (std::uint64_t window = 0; window << shape_.window_shift < shape_.size_bytes; ++window) {
    window_starts_.push_back(cursor);
    std::uint64_t left = window_bytes(window);
    for (std::size_t count = 0; left != 0; ++count) {
      if (count == max_fragments) return false;
      left -= cursor.next(left).size;
    }
  }
  return true;
}

}  // namespace ulnet::rpc
