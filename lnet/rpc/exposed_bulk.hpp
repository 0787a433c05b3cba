#pragma once

#include <vector>

#include "lnet/rpc/cursor.hpp"
#include "lnet/rpc/wire.hpp"

namespace ulnet::rpc {

// A client's bulk, cut into windows that each fit one buffer.
class ExposedBulk {
 public:
  [[nodiscard]] Errc assign(std::span<const Fragment> fragments);
  void clear() {
    fragments_.clear();
    window_starts_.clear();
    shape_ = {};
  }

  const wire::BulkShape& shape() const { return shape_; }
  std::span<const Fragment> fragments() const { return fragments_; }
  std::uint64_t window_count() const { return window_starts_.size(); }
  Cursor window_start(std::uint64_t window) const { return window_starts_[window]; }
  std::uint64_t window_bytes(std::uint64_t window) const {
    return std::min(shape_.size_bytes - (window << shape_.window_shift),
                    std::uint64_t{1} << shape_.window_shift);
  }

 private:
  bool cut_into_windows();

  std::vector<Fragment> fragments_;
  std::vector<Cursor> window_starts_;
  wire::BulkShape shape_;
};

}  // namespace ulnet::rpc
