#include "selftest/analysis/statistics.hpp"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace ulnet::selftest {
namespace {

struct MeanLogarithm {
  double mean = 0;
  double variance = 0;  // Of the mean.
  double freedom = 0;
};

std::optional<MeanLogarithm> mean_logarithm(std::span<const double> values) {
  const auto usable = [](double value) { return value > 0 && std::isfinite(value); };
  if (values.size() < 2 || !std::all_of(values.begin(), values.end(), usable)) return std::nullopt;
  const auto count = static_cast<double>(values.size());
  MeanLogarithm estimate{.mean = std::log(geometric_mean(values)), .freedom = count - 1};
  for (const double value : values) {
    estimate.variance += std::pow(std::log(value) - estimate.mean, 2) / estimate.freedom / count;
  }
  return estimate;
}

Change change_of(const MeanLogarithm& ratio) {
  const double margin = boost::math::quantile(boost::math::students_t{ratio.freedom}, 0.975) *
                        std::sqrt(ratio.variance);
  const auto percent = [](double logarithm) { return 100 * std::expm1(std::min(logarithm, 20.0)); };
  return {percent(ratio.mean), percent(ratio.mean - margin), percent(ratio.mean + margin),
          std::abs(ratio.mean) > margin + 1e-12};
}

}  // namespace

std::optional<Change> paired_change(std::span<const double> before, std::span<const double> after) {
  std::vector<double> ratios;
  for (std::size_t index = 0; index < std::min(before.size(), after.size()); ++index) {
    ratios.push_back(before[index] > 0 ? after[index] / before[index] : 0);
  }
  const auto ratio = mean_logarithm(ratios);
  return ratio ? std::optional{change_of(*ratio)} : std::nullopt;
}

std::optional<Change> unpaired_change(std::span<const double> before,
                                      std::span<const double> after) {
  const auto first = mean_logarithm(before);
  const auto second = mean_logarithm(after);
  if (!first || !second) return std::nullopt;
  const double variance = first->variance + second->variance;
  const double spread = std::pow(first->variance, 2) / first->freedom +
                        std::pow(second->variance, 2) / second->freedom;
  return change_of(
      {second->mean - first->mean, variance, spread > 0 ? variance * variance / spread : 1});
}

double geometric_mean(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += std::log(value);
  return values.empty() ? 0 : std::exp(sum / static_cast<double>(values.size()));
}

double upper_quartile(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values.empty() ? 0 : values[values.size() * 3 / 4];
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace ulnet::selftest
