#include "src/trainer/validation.hpp"

#include <ranges>

#include "src/support/require.hpp"

namespace lockstep {

BatchResult validate_on(Coordinator& replicas, const TrainerOptions& options) {
  const Profiler::Scope timed(replicas.options().profiler, "validation");
  std::vector<Batch> batches(options.validation->batch_count(1));
  for (std::int64_t i = 0; i < std::ssize(batches); ++i) {
    batches[i] = options.validation->batch(1, i);
  }
  BatchResult result = replicas.evaluate(std::move(batches), options.validated_weights);
  require(result.sample_size > 0, "the validation data has no samples");
  return result;
}

double score_of(const BatchResult& result, const Monitor& monitor) {
  const auto metric = result.metrics.find(monitor.metric);
  require(monitor.metric.empty() || metric != result.metrics.end(),
          "validation gave no metric named '{}' to monitor, only: {}", monitor.metric,
          fmt::join(std::views::keys(result.metrics), ", "));
  const double value = monitor.metric.empty() ? result.mean_loss() : metric->second;
  return monitor.maximize ? -value : value;
}

}  // namespace lockstep
