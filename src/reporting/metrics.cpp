#include "lockstep/metrics.hpp"

#include <set>

#include "src/support/require.hpp"

namespace lockstep {

BatchResult& BatchResult::operator+=(const BatchResult& other) {
  loss += other.loss;
  sample_size += other.sample_size;
  for (const auto& [name, value] : other.metrics) metrics[name] += value;
  for (const auto& [name, values] : other.gathered) {
    std::vector<double>& list = gathered[name];
    list.insert(list.end(), values.begin(), values.end());
  }
  return *this;
}

namespace reduce {

double sum(std::span<const Measurement> measurements) {
  double total = 0;
  for (const Measurement& each : measurements) total += each.value;
  return total;
}

double mean(std::span<const Measurement> measurements) {
  double total = 0;
  double weights = 0;
  for (const auto& [value, weight] : measurements) {
    if (weight == 0) continue;
    total += value * static_cast<double>(weight);
    weights += static_cast<double>(weight);
  }
  return total / weights;
}

double min(std::span<const Measurement> measurements) {
  double least = HUGE_VAL;
  for (const Measurement& each : measurements) {
    if (each.value < least || std::isnan(each.value)) least = each.value;
  }
  return least;
}

double max(std::span<const Measurement> measurements) {
  double most = -HUGE_VAL;
  for (const Measurement& each : measurements) {
    if (each.value > most || std::isnan(each.value)) most = each.value;
  }
  return most;
}

}  // namespace reduce

ConfusionMatrix::ConfusionMatrix(std::span<const double> truth, std::span<const double> predicted) {
  require(truth.size() == predicted.size(), "there are {} true classes but {} predicted ones",
          truth.size(), predicted.size());
  const auto whole = [](double value) {
    require(std::abs(value) < 0x1p53 && std::trunc(value) == value,
            "a class must be a whole number, not {}", value);
    return static_cast<std::int64_t>(value);
  };
  for (std::size_t i = 0; i < truth.size(); ++i) ++counts_[{whole(truth[i]), whole(predicted[i])}];
}

std::vector<std::int64_t> ConfusionMatrix::classes() const {
  std::set<std::int64_t> all;
  for (const auto& [cell, samples] : counts_) all.insert({cell.first, cell.second});
  return {all.begin(), all.end()};
}

std::int64_t ConfusionMatrix::count(std::int64_t truth, std::int64_t predicted) const {
  const auto cell = counts_.find({truth, predicted});
  return cell != counts_.end() ? cell->second : 0;
}

double ConfusionMatrix::accuracy() const {
  std::vector<Measurement> hits;
  hits.reserve(counts_.size());
  for (const auto& [cell, samples] : counts_) {
    hits.push_back({cell.first == cell.second ? 1.0 : 0.0, samples});
  }
  return reduce::mean(hits);
}

double ConfusionMatrix::accuracy(std::int64_t truth) const {
  std::int64_t total = 0;
  for (const auto& [cell, samples] : counts_) {
    if (cell.first == truth) total += samples;
  }
  return static_cast<double>(count(truth, truth)) / static_cast<double>(total);
}

}  // namespace lockstep
