#include "selftest/measure/histogram.hpp"

#include <cmath>
#include <numeric>

namespace ulnet::selftest {

std::uint64_t Histogram::middle_of(std::size_t index) {
  const std::size_t shift = std::max<std::size_t>(index >> precision_bits, 1) - 1;
  return ((index - (shift << precision_bits)) << shift) + (std::uint64_t{1} << shift >> 1);
}

void Histogram::merge(const Buckets& buckets) {
  for (const auto& [ns, count] : buckets) add(ns, count);
}

std::uint64_t Histogram::count() const {
  return std::accumulate(counts_.begin(), counts_.end(), std::uint64_t{0});
}

std::uint64_t Histogram::quantile_ns(double fraction) const {
  const double rank = std::max(1.0, std::ceil(fraction * static_cast<double>(count())));
  std::uint64_t seen = 0;
  for (std::size_t index = 0; index < counts_.size(); ++index) {
    seen += counts_[index];
    if (static_cast<double>(seen) >= rank) return middle_of(index);
  }
  return 0;
}

double Histogram::mean_ns() const {
  double sum = 0;
  for (const auto& [ns, count] : buckets()) {
    sum += static_cast<double>(ns) * static_cast<double>(count);
  }
  return sum / static_cast<double>(std::max<std::uint64_t>(count(), 1));
}

Buckets Histogram::buckets() const {
  Buckets buckets;
  for (std::size_t index = 0; index < counts_.size(); ++index) {
    if (counts_[index] != 0) buckets.push_back({middle_of(index), counts_[index]});
  }
  return buckets;
}

}  // namespace ulnet::selftest
