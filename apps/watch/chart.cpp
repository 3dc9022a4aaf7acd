#include "apps/watch/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "apps/watch/html.hpp"

namespace lockstep::watch {
namespace {

constexpr std::size_t most_points = 200;
constexpr std::size_t most_dots = 60;

// The plot, within a picture of 400 by 230.
constexpr double plot_left = 52;
constexpr double plot_right = 382;
constexpr double plot_top = 8;
constexpr double plot_bottom = 206;

Series downsampled(std::span<const Point> points) {
  const std::size_t each = (points.size() + most_points - 1) / most_points;
  Series means;
  while (!points.empty()) {
    const std::span part = points.first(std::min(each, points.size()));
    Point& mean = means.emplace_back();
    for (const auto [update, value] : part) {
      mean.update += update / static_cast<double>(part.size());
      mean.value += value / static_cast<double>(part.size());
    }
    points = points.subspan(part.size());
  }
  return means;
}

/// From 0, or below, to a round number.
class Axis {
 public:
  Axis(double least, double most, double finest_step) {
    most -= 1e-9 * std::abs(most);  // A BLEU of 100 can be a rounding error above that.
    const double span = most > least ? most - least : 1;
    const double rough = std::max(span / 5, finest_step);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * power >= rough) step_ = multiple * power;
    }
    first_ = std::floor(least / step_);
    steps_ = std::max(std::ceil(most / step_) - first_, 1.0);
  }

  [[nodiscard]] double place(double value, double from, double to) const {
    return std::lerp(from, to, (value / step_ - first_) / steps_);
  }

  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> all;
    for (int i = 0; i <= std::min(steps_, 10.0); ++i) all.push_back((first_ + i) * step_);
    return all;
  }

 private:
  double step_ = 1;
  double first_;
  double steps_;
};

struct Plot {
  [[nodiscard]] double x(double update) const {
    return updates.place(update, plot_left, plot_right);
  }
  [[nodiscard]] double y(double value) const { return values.place(value, plot_bottom, plot_top); }

  [[nodiscard]] std::string grid() const {
    std::string svg;
    for (const double value : values.ticks()) {
      svg +=
          fmt::format(R"(<path class="grid" d="M{0} {2:.1f}H{1}"/>)"
                      R"(<text x="{0}" y="{2:.1f}" dx="-6" dy="4" text-anchor="end">{3:g}</text>)",
                      plot_left, plot_right, y(value), value);
    }
    for (const double update : updates.ticks()) {
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" dy="18" text-anchor="middle">{:.0f}</text>)",
                         x(update), plot_bottom, update);
    }
    return svg;
  }

  [[nodiscard]] std::string draw(const Curve& curve) const {
    std::string corners;
    std::string dots;
    for (const auto [update, value] : downsampled(curve.points)) {
      corners += fmt::format("{:.1f},{:.1f} ", x(update), y(value));
      if (curve.points.size() > most_dots) continue;
      dots += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{}: {:.4g} at update {:.0f}</title></circle>)",
          x(update), y(value), escaped(curve.name), value, update);
    }
    return fmt::format(
        R"(<g fill="{0}"><polyline stroke="{0}" points="{1}"><title>{2}</title></polyline>{3}</g>)",
        colour(curve.colour), corners, escaped(curve.name), dots);
  }

  Axis updates;
  Axis values;
};

}  // namespace

std::string line_chart(const std::string& title, std::span<const Curve> curves) {
  Series all;
  for (const Curve& curve : curves)
    std::ranges::copy(downsampled(curve.points), std::back_inserter(all));
  if (all.empty()) return "";
  const auto [lowest, highest] = std::ranges::minmax(all, {}, &Point::value);
  const Plot plot{{0, std::ranges::max(all, {}, &Point::update).update, 1},
                  {std::min(lowest.value, 0.0), highest.value, 0}};
  std::string svg = plot.grid();
  for (const Curve& curve : curves) svg += plot.draw(curve);
  return fmt::format(R"(<svg viewBox="0 0 400 230" role="img" aria-label="{}">{}</svg>)",
                     escaped(title), svg);
}

}  // namespace lockstep::watch
