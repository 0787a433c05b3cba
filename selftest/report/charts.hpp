// Inline SVG for the HTML report. All text that passes through here is escaped.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "selftest/report/results.hpp"

namespace ulnet::selftest {

std::string escape_html(const std::string& text);

struct Series {
  std::string name;
  std::vector<std::pair<double, double>> points;  // In order of x, which is above 0.
  std::size_t style = 0;                          // No two numbers give the same line.
};

enum class Scale : std::uint8_t { linear, logarithmic };

struct LineChart {
  std::string title;
  std::string x_title;
  double x_base = 10;  // The x axis is logarithmic, with a tick at powers of this.
  std::function<std::string(double)> x_label;
  std::vector<Series> series{};
  bool mark_points = true;
  Scale y_scale = Scale::linear;  // A logarithmic one leaves out the points at 0.
};

// Empty if there is nothing to draw.
std::string to_svg(const LineChart& chart);
// Senders down, receivers across.
std::string heat_map_svg(std::span<const FlowResult> pairs);

}  // namespace ulnet::selftest
