#pragma once

#include <memory>
#include <optional>

#include "lockstep/trainer.hpp"
#include "src/reporting/reporter.hpp"
#include "src/trainer/trainer_state.hpp"
#include "src/trainer/update_runner.hpp"

namespace lockstep {

/// How many batches an update takes, and how far it brings the run.
class Pace {
 public:
  /// What an update counts as for the schedules, and what that does to its learning rate.
  struct Stride {
    double updates = 1;
    double a_batch = 1;  ///< What each of its batches counts as.
    double lr_factor = 1;
  };

  virtual ~Pace() = default;

  /// The most. An epoch's last update takes what is left.
  [[nodiscard]] virtual int batches_in(std::int64_t update) const = 0;

  /// Where the schedules and `max_epochs` take the run to be, if its data is at `next`.
  [[nodiscard]] virtual std::int64_t epoch(DataPosition next) const = 0;
  [[nodiscard]] virtual double epochs_done(DataPosition next) = 0;

  /// Moves on by the update that begins at `from`.
  [[nodiscard]] virtual Stride stride(std::int64_t /*update*/, DataPosition /*from*/) { return {}; }

  /// After that update, and before the next `stride`, if there is anything to report.
  virtual std::optional<ScalingReport> note(const UpdateRunner::Ended& /*update*/) { return {}; }
  /// After the report, unless the update has been made before.
  virtual void choose(std::int64_t /*update*/) {}

  /// One of these two comes before the first update, and after `load` if there is one.
  virtual void start() {}
  virtual void resume(const Checkpoint& /*saved*/, const ResumeReport& /*report*/) {}
  virtual void note_new_replicas(int /*count*/) {}

  virtual void save(Checkpoint& /*checkpoint*/) const {}
  virtual void load(const Checkpoint& /*checkpoint*/) {}
};

/// Each update counts as one. Here and below, what is passed by reference must outlive the pace.
std::unique_ptr<Pace> plain_pace(int batches_per_update, DataSource& data);

/// Each counts as its gain. It needs a coordinator that measures the noise.
std::unique_ptr<Pace> scaled_pace(const TrainerOptions& options, DataSource& data,
                                  Reporter& report);

}  // namespace lockstep
