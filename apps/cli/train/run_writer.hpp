#pragma once

#include "apps/cli/train/train_inputs.hpp"

namespace lockstep::cli {

/// Writes what the run directory holds beside the trainer's own files: the config, the blueprint,
/// the two models, and the events that only this program knows of.
class RunWriter final : public Callback {
 public:
  /// All must outlive it.
  RunWriter(const TrainFlags& options, const TrainInputs& inputs, const Profiler& profiler)
      : options_(options), inputs_(inputs), profiler_(profiler) {}

  void on_start_up(Trainer& trainer, Coordinator& replicas) override;
  /// Not before, since a run that may not resume must change nothing.
  void on_training_start() override;
  void on_validation(const ValidationReport& report) override;
  void on_save(std::int64_t update) override;
  void on_finish(const TrainingResult& result) override;
  [[nodiscard]] std::string name() const override { return "run writer"; }

 private:
  void write_model(const char* name);

  const TrainFlags& options_;
  const TrainInputs& inputs_;
  const Profiler& profiler_;
  Trainer* trainer_ = nullptr;
  Coordinator* replicas_ = nullptr;
  std::map<std::pair<int, std::string>, double> logged_seconds_;  ///< By rank and phase.
};

}  // namespace lockstep::cli
