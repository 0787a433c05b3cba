#include "selftest/report/charts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "selftest/report/table.hpp"

namespace ulnet::selftest {
namespace {

// Told apart by most colour-blind readers too.
constexpr std::array series_colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                    "#e69f00", "#56b4e9", "#000000"};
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

// The counts of colours, dashes and markers have no common factor, so neighbours differ in all
// three. Where colour and dash would come round again, the dashes grow.
class LineStyle {
 public:
  explicit LineStyle(std::size_t number) : number_(number) {}

  std::string line(const std::string& points) const {
    const std::array<std::vector<std::size_t>, 4> patterns{{{30, 0}, {7, 3}, {2, 2}, {9, 3, 2, 3}}};
    std::vector<std::size_t> dashes = patterns[number_ % patterns.size()];
    dashes[1] += 2 * (number_ / (patterns.size() * series_colours.size()));
    return fmt::format(R"(<polyline points="{}" stroke="{}" stroke-dasharray="{}"/>)", points,
                       colour(), fmt::join(dashes, " "));
  }

  std::string marker(double x, double y, const std::string& title) const {
    constexpr std::array shapes{"m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-3.5-3.5h7v7h-7z",
                                "m0-5l4.5 8h-9z", "m0-5l5 5l-5 5l-5-5z", "m0 5l4.5-8h-9z"};
    return fmt::format(R"(<path d="M{:.1f} {:.1f}{}" fill="{}"><title>{}</title></path>)", x, y,
                       shapes[number_ % shapes.size()], colour(), escape_html(title));
  }

 private:
  const char* colour() const { return series_colours[number_ % series_colours.size()]; }

  std::size_t number_;
};

// From bottom to top, at even distances.
std::vector<double> y_ticks(Scale scale, double least, double most) {
  std::vector<double> ticks;
  if (scale == Scale::linear) {
    const double step = tick_step(most);
    for (int tick = 0; tick <= std::ceil(most / step); ++tick) ticks.push_back(tick * step);
    return ticks;
  }
  for (int power = static_cast<int>(std::floor(std::log10(least)));
       ticks.size() < 2 || ticks.back() < most; ++power) {
    ticks.push_back(std::pow(10, power));
  }
  return ticks;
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
  const bool is_log = chart.y_scale == Scale::logarithmic;
  const auto can_show = [&](double y) { return !is_log || y > 1e-9; };
  double first = 1e9, last = -1e9, least = 1e30, most = 0;
  for (const Series& series : chart.series) {
    for (const auto& [x, y] : series.points) {
      if (!can_show(y)) continue;
      first = std::min(first, std::floor(power_of(x) + 1e-9));
      last = std::max(last, std::ceil(power_of(x) - 1e-9));
      least = std::min(least, y);
      most = std::max(most, y);
    }
  }
  if (!(most > 1e-9 && most < 1e30)) return {};
  last = std::max(last, first + 1);
  const std::vector<double> ticks = y_ticks(chart.y_scale, least, most);
  const auto x_at = [&](double power) {
    return plot_left + (plot_right - plot_left) * (power - first) / (last - first);
  };
  const auto y_at = [&](double y) {
    const double height = is_log
                              ? std::log(y / ticks.front()) / std::log(ticks.back() / ticks.front())
                              : y / ticks.back();
    return plot_bottom - (plot_bottom - plot_top) * height;
  };

  std::string body =
      svg_text((plot_left + plot_right) / 2, plot_bottom + 36, "middle", chart.x_title);
  for (const double tick : ticks) {
    const double y = y_at(tick);
    body += grid_line(plot_left, y, plot_right, y) +
            svg_text(plot_left - 6, y + 4, "end",
                     tick < 1 ? fmt::format("{:g}", tick) : number_text(tick));
  }
  for (int power = static_cast<int>(first); power <= last; ++power) {
    body += grid_line(x_at(power), plot_top, x_at(power), plot_bottom) +
            svg_text(x_at(power), plot_bottom + 17, "middle",
                     chart.x_label(std::pow(chart.x_base, power)));
  }

  double legend_y = plot_bottom + 40;
  for (const Series& series : chart.series) {
    const LineStyle style{series.style};
    std::string points;
    for (const auto& [x, y] : series.points) {
      if (!can_show(y)) continue;
      points += fmt::format("{:.1f},{:.1f} ", x_at(power_of(x)), y_at(y));
      if (!chart.mark_points) continue;
      body +=
          style.marker(x_at(power_of(x)), y_at(y),
                       fmt::format("{}, {}: {}", series.name, chart.x_label(x), number_text(y)));
    }
    legend_y += 16;
    body += style.line(points) +
            style.line(fmt::format("{0},{2} {1},{2}", plot_left, plot_left + 48, legend_y - 4));
    if (chart.mark_points) body += style.marker(plot_left + 24, legend_y - 4, series.name);
    body += svg_text(plot_left + 54, legend_y, "start", series.name);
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
