#include "src/trainer/run.hpp"

#include <algorithm>

#include "src/checkpoint/experiment.hpp"
#include "src/coordinator/sync/driver.hpp"
#include "src/trainer/trainer_options.hpp"

namespace lockstep {
namespace {

double ratio(double part, std::int64_t whole) {
  return whole > 0 ? part / static_cast<double>(whole) : 0;
}

double epochs_done(DataSource& data, DataPosition next) {
  const auto whole = static_cast<double>(next.epoch - 1);
  if (next.batch == 0) return whole;
  return whole + ratio(static_cast<double>(next.batch), data.batch_count(next.epoch));
}

}  // namespace

Run::Run(Coordinator& coordinator, DataSource& source, TrainerOptions chosen)
    : replicas(coordinator),
      data(source),
      options(checked(std::move(chosen), replicas)),
      overlaps_updates(SyncDriver::of(replicas.options()).overlaps_updates),
      scheduler(options),
      callbacks(options.callbacks, replicas.options().profiler),
      report(options, overlaps_updates, callbacks),
      batch_sizes(options) {
  if (replicas.options().measure_noise) scaled_progress.emplace(options.scaling, data);
}

void Run::save(Checkpoint& checkpoint) const {
  checkpoint.sections["model"] = model_fields(replicas.model());
  checkpoint.sections["trainer"] = trainer_fields(options, data);
  Properties& settings = checkpoint.sections["settings"] = options.settings;
  settings["batches_per_update"] = std::to_string(options.batches_per_update);
  state.save(checkpoint);
  if (scaled_progress) scaled_progress->save(checkpoint);
  batch_sizes.save(checkpoint);
  scheduler.save(checkpoint);
  callbacks.save(checkpoint);
}

void Run::load(const Checkpoint& checkpoint) {
  if (scaled_progress) scaled_progress->load(checkpoint);
  batch_sizes.load(checkpoint);
  scheduler.load(checkpoint);
  callbacks.load(checkpoint);
}

std::optional<StopReason> Run::limit_at(std::int64_t update, DataPosition next) const {
  if (options.max_updates > 0 && update >= options.max_updates) return StopReason::max_updates;
  if (options.max_epochs > 0 && epoch(next) > options.max_epochs) return StopReason::max_epochs;
  return std::nullopt;
}

double Run::fraction_done(std::int64_t update, DataPosition next) {
  double epochs = 0;
  if (options.max_epochs > 0)
    epochs = scaled_progress ? scaled_progress->epochs_done() : epochs_done(data, next);
  const double updates = ratio(static_cast<double>(update), options.max_updates);
  return std::min(1.0, std::max(ratio(epochs, options.max_epochs), updates));
}

}  // namespace lockstep
