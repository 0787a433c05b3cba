#include "selftest/report/charts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "selftest/report/table.hpp"

namespace ulnet::selftest {
namespace {

// Told apart by most colour-blind readers too.
constexpr std::array series_colours{"#0072b2", "#d55e00", "#009e73",
                                    "#cc79a7", "#e69f00", "#56b4e9"};
constexpr double plot_left = 64, plot_right = 504, plot_top = 12, plot_bottom = 242;

std::string svg_text(double x, double y, std::string_view anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escape_html(text));
}

std::string grid_line(double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<path class="grid" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", x1, y1, x2, y2);
}

std::string svg_figure(const std::string& title, double width, double height,
                       const std::string& body) {
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption><svg role="img" aria-label="{0}" width="{1:.0f}" viewBox="0 0 {1:.0f} {2:.0f}">{3}</svg></figure>)",
      escape_html(title), width, height, body);
}

// 1, 2 or 5 times a power of ten, of which at most five reach the value.
double tick_step(double most) {
  const double unit = std::pow(10, std::floor(std::log10(most / 5)));
  for (const double factor : {1, 2, 5}) {
    if (5 * factor * unit >= most) return factor * unit;
  }
  return 10 * unit;
}

std::string heat_colour(double share) {
  const auto blend = [&](double slow, double fast) {
    return std::lround(slow + (fast - slow) * std::clamp(share, 0.0, 1.0));
  };
  return fmt::format("rgb({},{},{})", blend(255, 8), blend(237, 81), blend(160, 156));
}

}  // namespace

std::string escape_html(const std::string& text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    const bool special = std::string_view{"<>&\"'"}.find(letter) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string{letter};
  }
  return escaped;
}

std::string to_svg(const LineChart& chart) {
  const auto power_of = [&](double x) {
    return std::log(std::clamp(x, 1e-6, 1e12)) / std::log(chart.x_base);
  };
  double first = 1e9, last = -1e9, most = 0;
  for (const Series& series : chart.series) {
    for (const auto& [x, y] : series.points) {
      first = std::min(first, std::floor(power_of(x) + 1e-9));
      last = std::max(last, std::ceil(power_of(x) - 1e-9));
      most = std::max(most, y);
    }
  }
  if (!(most > 1e-9 && most < 1e30)) return {};
  last = std::max(last, first + 1);
  const double step = tick_step(most);
  const int y_ticks = static_cast<int>(std::ceil(most / step));
  const auto x_at = [&](double power) {
    return plot_left + (plot_right - plot_left) * (power - first) / (last - first);
  };
  const auto y_at = [&](double y) {
    return plot_bottom - (plot_bottom - plot_top) * y / (y_ticks * step);
  };

  std::string body =
      svg_text((plot_left + plot_right) / 2, plot_bottom + 36, "middle", chart.x_title);
  for (int tick = 0; tick <= y_ticks; ++tick) {
    const double y = y_at(tick * step);
    body += grid_line(plot_left, y, plot_right, y) +
            svg_text(plot_left - 6, y + 4, "end", number_text(tick * step));
  }
  for (int power = static_cast<int>(first); power <= last; ++power) {
    body += grid_line(x_at(power), plot_top, x_at(power), plot_bottom) +
            svg_text(x_at(power), plot_bottom + 17, "middle",
                     chart.x_label(std::pow(chart.x_base, power)));
  }

  double legend_y = plot_bottom + 40;
  for (const Series& series : chart.series) {
    const char* const colour = series_colours[series.colour % series_colours.size()];
    std::string points;
    for (const auto& [x, y] : series.points) {
      points += fmt::format("{:.1f},{:.1f} ", x_at(power_of(x)), y_at(y));
      if (!chart.mark_points) continue;
      body += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"><title>{}</title></circle>)",
          x_at(power_of(x)), y_at(y), colour,
          escape_html(fmt::format("{}, {}: {}", series.name, chart.x_label(x), number_text(y))));
    }
    legend_y += 16;
    const std::string sample =
        fmt::format("{},{} {},{}", plot_left, legend_y - 4, plot_left + 24, legend_y - 4);
    for (const std::string& line : {points, sample}) {
      body += fmt::format(R"(<polyline points="{}" stroke="{}"{}/>)", line, colour,
                          series.dashed ? R"( stroke-dasharray="5 3")" : "");
    }
    body += svg_text(plot_left + 30, legend_y, "start", series.name);
  }
  return svg_figure(chart.title, plot_right + 26, legend_y + 8, body);
}

std::string heat_map_svg(std::span<const FlowResult> pairs) {
  // Shorter names first puts .9 before .10.
  const auto in_order = [](const std::string& a, const std::string& b) {
    return std::pair{a.size(), std::string_view{a}} < std::pair{b.size(), std::string_view{b}};
  };
  std::map<std::string, double, decltype(in_order)> rows{in_order}, columns{in_order};
  double most = 1;
  for (const FlowResult& pair : pairs) {
    rows[pair.from] = columns[pair.to] = 0;
    most = std::max(most, pair.bytes_per_s);
  }
  constexpr double margin = 140;
  const double cell =
      std::clamp(900.0 / static_cast<double>(std::max(rows.size(), columns.size())), 13.0, 40.0);
  std::string body;
  double bottom = margin, right = margin;
  for (auto& [name, y] : rows) {
    y = std::exchange(bottom, bottom + cell);
    body += svg_text(margin - 6, y + cell / 2 + 4, "end", name);
  }
  for (auto& [name, x] : columns) {
    x = std::exchange(right, right + cell);
    body += fmt::format(R"svg(<g transform="translate({:.1f} {}) rotate(-90)">{}</g>)svg",
                        x + cell / 2 + 4, margin - 6, svg_text(0, 0, "start", name));
  }
  const auto square = [&](double x, double y, double side, const std::string& colour,
                          const std::string& title) {
    body += fmt::format(
        R"(<rect x="{0:.1f}" y="{1:.1f}" width="{2:.1f}" height="{2:.1f}" fill="{3}"><title>{4}</title></rect>)",
        x, y, side, colour, escape_html(title));
  };
  constexpr const char* failed_colour = "#d7191c";
  for (const FlowResult& pair : pairs) {
    square(columns[pair.to], rows[pair.from], cell - 1,
           pair.errors != 0 ? failed_colour : heat_colour(pair.bytes_per_s / most),
           fmt::format("{} to {}: {}", pair.from, pair.to,
                       pair.errors != 0 ? pair.error : bandwidth_text(pair.bytes_per_s)));
  }
  double key_y = margin;
  for (const double share : {1.0, 0.5, 0.0, -1.0}) {
    const std::string label = share < 0 ? "errors" : bandwidth_text(share * most);
    square(right + 20, key_y, 14, share < 0 ? failed_colour : heat_colour(share), label);
    body += svg_text(right + 40, key_y + 11, "start", label);
    key_y += 20;
  }
  return svg_figure("Bandwidth of each pair: senders down, receivers across", right + 150,
                    std::max(bottom, key_y) + 8, body);
}

}  // namespace ulnet::selftest
