#include "src/trainer/divergence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "replica/calls/protocol.hpp"

namespace lockstep {
namespace {

std::string divergence_advice(const CoordinatorOptions& options) {
  return fmt::format("try a lower learning rate or a longer warm-up{}",
                     options.compression == Compression::fp16
                         ? ", or a lower --premultiplier in case the fp16 exchange has overflowed"
                         : "");
}

}  // namespace

void require_finite(std::int64_t update, const UpdateResult& result,
                    const CoordinatorOptions& options) {
  if (result.outcome != UpdateOutcome::non_finite) return;
  const std::string scale = result.loss_scale == 1
                                ? ""
                                : fmt::format(", even at a loss scale of {:g}", result.loss_scale);
  throw Error(fmt::format("the gradient of update {} is not finite{}; {}", update, scale,
                          divergence_advice(options)));
}

void require_finite(std::int64_t update, const Checkpoint& checkpoint,
                    const CoordinatorOptions& options) {
  const auto check = [&](const std::string& name, const HostTensor& tensor) {
    if (std::ranges::all_of(tensor.values<float>(), [](float x) { return std::isfinite(x); }))
      return;
    throw Error(fmt::format("'{}' is not finite after update {}; {}", name, update,
                            divergence_advice(options)));
  };
  for (const auto& [name, tensor] : checkpoint.model) {
    if (checkpoint.optimizer.contains(name + ".step")) check(name, tensor);
  }
  for (const TensorMap& own : checkpoint.replicas) {
    for (const auto& [name, tensor] : own) {
      if (name.starts_with(replica::sync_prefix)) check(name, tensor);
    }
  }
}

}  // namespace lockstep
