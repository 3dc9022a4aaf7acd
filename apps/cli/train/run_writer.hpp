#pragma once

#include "apps/cli/train/train_inputs.hpp"

namespace lockstep::cli {

/// Writes what the run directory holds beside the trainer's own files: the config, the blueprint,
/// the two models, and the events that only this program knows of.
class RunWriter final : public Callback {
 public:
  /// Both must outlive it.
  RunWriter(const TrainFlags& options, const TrainInputs& inputs)
      : options_(options), inputs_(inputs) {}

  void on_start_up(Trainer& trainer, Coordinator& replicas) override;
  void on_resume(const ResumeReport& report) override { resumed_ = report; }
  /// Not before, since a run that may not resume must change nothing.
  void on_training_start() override;
  void on_validation(const ValidationReport& report) override;
  void on_finish(const TrainingResult& result) override;
  [[nodiscard]] std::string name() const override { return "run writer"; }

 private:
  void write_model(const char* name);

  const TrainFlags& options_;
  const TrainInputs& inputs_;
  Coordinator* replicas_ = nullptr;
  ResumeReport resumed_;
};

}  // namespace lockstep::cli
