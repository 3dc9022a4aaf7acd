#include "src/scaling/throughput_model.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <valarray>

namespace lockstep {
namespace {

constexpr std::size_t unknowns = 5;
constexpr double least_seconds = 1e-9;

/// The constants, in a form in which any value is allowed.
using Point = std::array<double, unknowns>;
using Residuals = std::valarray<double>;

ThroughputModel model_at(const Point& x) {
  return {std::exp(x[0]), std::exp(x[1]), std::exp(x[2]), std::exp(x[3]),
          1 + 9 / (1 + std::exp(-x[4]))};
}

double batch_seconds_in(const Timing& timing) {
  return std::max(timing.seconds - timing.sync_seconds, least_seconds) /
         timing.workload.batches_in_a_row();
}

Residuals residuals_at(const Point& x, std::span<const Timing> timings) {
  const ThroughputModel model = model_at(x);
  Residuals all(2 * timings.size());
  for (std::size_t i = 0; i < timings.size(); ++i) {
    const Timing& timing = timings[i];
    all[2 * i] = std::log(model.batch_seconds(timing.workload) / batch_seconds_in(timing));
    all[2 * i + 1] =
        std::log(model.update_seconds(timing.workload) / std::max(timing.seconds, least_seconds));
  }
  return all;
}

/// The matrix is positive definite, so elimination needs no pivoting.
Point solve(std::array<Point, unknowns> matrix, Point right) {
  for (std::size_t pivot = 0; pivot < unknowns; ++pivot) {
    for (std::size_t row = 0; row < unknowns; ++row) {
      if (row == pivot) continue;
      const double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (std::size_t i = 0; i < unknowns; ++i) matrix[row][i] -= factor * matrix[pivot][i];
      right[row] -= factor * right[pivot];
    }
  }
  for (std::size_t i = 0; i < unknowns; ++i) right[i] /= matrix[i][i];
  return right;
}

/// One step of Levenberg and Marquardt's method.
Point step_from(const Point& x, const Residuals& residuals, double damping,
                std::span<const Timing> timings) {
  constexpr double nudge = 1e-6;
  std::array<Residuals, unknowns> slopes;
  for (std::size_t i = 0; i < unknowns; ++i) {
    Point nudged = x;
    nudged[i] += nudge;
    slopes[i] = (residuals_at(nudged, timings) - residuals) / nudge;
  }
  std::array<Point, unknowns> normal{};
  Point downhill{};
  for (std::size_t i = 0; i < unknowns; ++i) {
    for (std::size_t j = 0; j < unknowns; ++j) normal[i][j] = (slopes[i] * slopes[j]).sum();
    normal[i][i] += damping;
    downhill[i] = -(slopes[i] * residuals).sum();
  }
  Point next = solve(normal, downhill);
  // A leap could land where a constant is too small to have a slope, and never come back.
  for (std::size_t i = 0; i < unknowns; ++i) next[i] = x[i] + std::clamp(next[i], -1.0, 1.0);
  return next;
}

Point first_guess(const Timing& timing) {
  const double batch = batch_seconds_in(timing);
  const double sync = std::max(timing.sync_seconds, batch / 100);
  return {std::log(batch / 4), std::log(batch * 3 / 4 / timing.workload.batch_samples),
          std::log(sync), std::log(sync / 100), -3};
}

}  // namespace

ThroughputModel ThroughputModel::fit(std::span<const Timing> timings) {
  Point x = first_guess(timings.back());
  Residuals residuals = residuals_at(x, timings);
  double damping = 1;
  for (int round = 0; round < 60; ++round) {
    const Point next = step_from(x, residuals, damping, timings);
    const Residuals then = residuals_at(next, timings);
    const double left = (then * then).sum() / (residuals * residuals).sum();
    if (left < 1) {
      x = next;
      residuals = then;
      if (left > 1 - 1e-5) break;
    }
    damping *= left < 1 ? 0.3 : 4;
  }
  return model_at(x);
}

double ThroughputModel::batch_seconds(const Workload& workload) const {
  return batch_base + per_sample * workload.batch_samples;
}

double ThroughputModel::update_seconds(const Workload& workload) const {
  const double batch = batch_seconds(workload);
  const double sync = workload.replicas > 1 ? sync_base + per_replica * (workload.replicas - 2) : 0;
  return (workload.batches_in_a_row() - 1) * batch +
         batch * std::pow(1 + std::pow(sync / batch, overlap), 1 / overlap);
}

}  // namespace lockstep
