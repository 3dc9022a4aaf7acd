#include "src/coordinator/numerics.hpp"

#include <array>

#include "src/support/require.hpp"

namespace lockstep {

std::optional<LossScaling> loss_scaling_of(const CoordinatorOptions& options) {
  if (options.precision != Precision::fp16) return std::nullopt;
  const auto [initial, growth_interval, minimum] = options.loss_scaling;
  require(minimum > 0, "the lowest loss scale must be above 0, not {}", minimum);
  require(std::isfinite(initial) && initial >= minimum,
          "the first loss scale must be at least the lowest one, {}, not {}", minimum, initial);
  require_at_least("the loss scale's growth interval", growth_interval, 1);
  return options.loss_scaling;
}

Properties describe_numerics(const CoordinatorOptions& options) {
  constexpr std::array precisions{"fp32", "bf16", "fp16", "tf32"};
  Properties all{{"precision", precisions.at(static_cast<std::size_t>(options.precision))},
                 {"reduction", options.reduction == Reduction::fast ? "fast" : "ordered"}};
  if (const auto scaling = loss_scaling_of(options)) {
    // The minimum only decides when a run gives up, so a resumed run may have another.
    all["loss scaling"] =
        fmt::format("from {}, doubling after {}", scaling->initial, scaling->growth_interval);
  }
  return all;
}

}  // namespace lockstep
