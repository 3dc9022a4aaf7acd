#include "apps/cli/train/run_writer.hpp"

#include <fmt/core.h>

#include "apps/cli/train/own_files.hpp"
#include "lockstep/files.hpp"

namespace lockstep::cli {

void RunWriter::on_start_up(Trainer& trainer, Coordinator& replicas) {
  replicas_ = &replicas;
  std::int64_t pairs = 0;
  std::int64_t skipped = 0;
  for (const auto& [corpus, weight] : inputs_.corpora) {
    pairs += std::ssize(corpus);
    skipped += static_cast<std::int64_t>(corpus.skipped().empty + corpus.skipped().overlong);
  }
  trainer.log("data", {{"pairs", pairs}, {"skipped", skipped}});
}

void RunWriter::on_training_start() {
  const std::filesystem::path config = inputs_.run.path() / "config.yaml";
  if (is_own_config(config)) {
    write_file(config, bytes_of(std::string(config_heading) + options_.flags.to_config()));
  } else {
    fmt::print(stderr, "note: {} is not the run's own, so it stays as it is\n", config.string());
  }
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
