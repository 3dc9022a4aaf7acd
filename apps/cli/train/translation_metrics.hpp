#pragma once

#include "apps/cli/train/train_inputs.hpp"

namespace lockstep::cli {

/// Translates the validation text on all replicas, for the metrics "bleu" and "chrf". It logs the
/// first few translations too. A named set has these and its loss as "NAME.bleu" and so on.
class TranslationMetrics final : public Callback {
 public:
  /// Both must outlive it. It translates nothing under `--valid-beam 0`.
  TranslationMetrics(const TrainFlags& options, const TrainInputs& inputs)
      : options_(options), inputs_(inputs) {}

  void on_start_up(Trainer& trainer, Coordinator& replicas) override;
  void on_validation_metrics(std::int64_t update, Metrics& metrics) override;
  [[nodiscard]] std::string name() const override { return "translation metrics"; }

 private:
  [[nodiscard]] double loss_on(const TrainInputs::Validation& set) const;
  void log_samples(std::int64_t update, const TrainInputs::Validation& set,
                   const text::Lines& translations);
  [[nodiscard]] text::Lines translate(std::span<const std::string> lines) const;

  const TrainFlags& options_;
  const TrainInputs& inputs_;
  Trainer* trainer_ = nullptr;
  Coordinator* replicas_ = nullptr;
};

}  // namespace lockstep::cli
