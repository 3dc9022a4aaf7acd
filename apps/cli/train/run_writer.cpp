#include "apps/cli/train/run_writer.hpp"

#include "apps/cli/train/config_history.hpp"

namespace lockstep::cli {

void RunWriter::on_start_up(Trainer& trainer, Coordinator& replicas) {
  replicas_ = &replicas;
  std::int64_t pairs = 0;
  std::int64_t skipped = 0;
  for (const nmt::Corpus& corpus : inputs_.corpora) {
    pairs += std::ssize(corpus);
    skipped += static_cast<std::int64_t>(corpus.skipped().empty + corpus.skipped().overlong);
  }
  Trainer::Fields fields{{"pairs", pairs}, {"skipped", skipped}};
  if (inputs_.filtered_pairs > 0)
    fields.emplace_back("filtered", static_cast<std::int64_t>(inputs_.filtered_pairs));
  trainer.log("data", fields);
}

void RunWriter::on_training_start() {
  write_config(inputs_.run.path(), options_.flags.to_config(), resumed_.update,
               !resumed_.experiment_change.empty());
  nmt::update_blueprint(inputs_.run.path() / "blueprint", inputs_.model);
}

void RunWriter::on_validation(const ValidationReport& report) {
  if (report.best) write_model("best");
}

void RunWriter::on_finish(const TrainingResult& result) {
  if (result.reason != StopReason::callback) write_model("model");
}

void RunWriter::write_model(const char* name) {
  nmt::update_model(inputs_.run.path() / name, inputs_.model,
                    replicas_->model_state(options_.model_weights()));
}

}  // namespace lockstep::cli
