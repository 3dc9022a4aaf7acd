#include <algorithm>

#include "src/checkpoint/sections.hpp"
#include "src/scaling/batch_chooser.hpp"
#include "src/scaling/batch_journal.hpp"
#include "src/trainer/pace.hpp"

namespace lockstep {
namespace {

/// Follows a run of the recipe that is never made. Each update moves that on by its gain.
class ScaledPace final : public Pace {
 public:
  ScaledPace(const TrainerOptions& options, DataSource& data, Reporter& report)
      : options_(options), scaling_(options.scaling), data_(data), report_(report) {
    if (scaling_.max_batches > 0 || !scaling_.replay.empty()) journal_.emplace(options);
    if (scaling_.max_batches > 0 && scaling_.replay.empty()) chooser_.emplace(scaling_);
  }

  [[nodiscard]] int batches_in(std::int64_t update) const override {
    return journal_ ? journal_->batches_in(update) : options_.batches_per_update;
  }

  [[nodiscard]] std::int64_t epoch(DataPosition /*next*/) const override { return state_.epoch; }

  double epochs_done(DataPosition /*next*/) override {
    const auto whole = static_cast<double>(state_.epoch - 1);
    return state_.into_epoch == 0 ? whole : whole + state_.into_epoch / epoch_length();
  }

  Stride stride(std::int64_t update, DataPosition from) override {
    const std::int64_t left = data_.batch_count(from.epoch) - from.batch;
    const double scale = scale_of(std::min<std::int64_t>(batches_in(update), left));
    const double gain = state_.noise.gain(scale);
    underway_ = {scale, gain, state_.updates, state_.progress};
    const double factor = scaling_.rule.factor(underway_);
    require(std::isfinite(factor) && factor >= 0,
            "the rule '{}' scales the rate of update {} by {}", scaling_.rule.name, update, factor);
    advance_epochs();
    return {gain, gain / scale, factor};
  }

  std::optional<ScalingReport> note(const UpdateRunner::Ended& update) override {
    if (update.norms) state_.noise.add(*update.norms, scaling_.base_batches);
    if (update.applied) {
      ++state_.updates;
      state_.progress += underway_.gain;
    }
    time(update);
    return ScalingReport{update.batches, underway_.gain, state_.noise.noise_scale(),
                         state_.progress, update.sync_seconds};
  }

  /// The next update's batches have been sent, so a choice holds from the one after.
  void choose(std::int64_t update) override {
    if (!chooser_ || update + 2 < journal_->open_from()) return;
    auto choice = chooser_->choose(batches_in(update + 1), state_.noise);
    if (!choice) return;
    choice->update = update + 2;
    journal_->record(*choice);
    report_(*choice);
  }

  void start() override {
    if (journal_) journal_->start();
  }

  void resume(const Checkpoint& saved, const ResumeReport& report) override {
    if (journal_) journal_->resume(saved, report.update);
    if (chooser_ && !report.platform_change.empty()) chooser_->forget_timings();
  }

  void note_new_replicas(int count) override {
    replicas_ = count;
    if (chooser_) chooser_->note_new_replicas();
  }

  void save(Checkpoint& checkpoint) const override {
    write_section(checkpoint, "scaling", state_);
    if (journal_) journal_->save(checkpoint);
    if (chooser_) chooser_->save(checkpoint);
  }

  void load(const Checkpoint& checkpoint) override {
    state_ = read_section<State>(checkpoint, "scaling");
    if (chooser_) chooser_->load(checkpoint);
  }

 private:
  struct State {
    static void fields(auto& self, auto visit) {
      visit("signal", self.noise.signal);
      visit("variance", self.noise.variance);
      visit("base_samples", self.noise.base_samples);
      visit("weight", self.noise.weight);
      visit("progress", self.progress);
      visit("updates", self.updates);
      visit("epoch", self.epoch);
      visit("into_epoch", self.into_epoch);
      visit("epoch_length", self.epoch_length);
    }

    GradientNoise noise;
    double progress = 0;
    std::int64_t updates = 0;  ///< Applied, as those in the progress are.
    std::int64_t epoch = 1;    ///< This and the next two are the recipe's, and in its updates.
    double into_epoch = 0;
    std::int64_t epoch_length = 0;  ///< 0 until it is asked for, which may make the data plan it.
  };

  /// A short update counts in full in the recipe too.
  [[nodiscard]] double scale_of(std::int64_t batches) const {
    return std::max(1.0, static_cast<double>(batches) / scaling_.base_batches);
  }

  double epoch_length() {
    if (state_.epoch_length == 0) {
      const std::int64_t base = scaling_.base_batches;
      state_.epoch_length =
          std::max<std::int64_t>((data_.batch_count(state_.epoch) + base - 1) / base, 1);
    }
    return static_cast<double>(state_.epoch_length);
  }

  /// An update that is skipped uses up its part of an epoch, as it would in the recipe.
  void advance_epochs() {
    state_.into_epoch += underway_.gain;
    while (state_.into_epoch > 0 && state_.into_epoch >= epoch_length()) {
      state_.into_epoch -= epoch_length();
      state_.epoch_length = 0;
      ++state_.epoch;
    }
  }

  void time(const UpdateRunner::Ended& update) {
    const auto samples = static_cast<double>(update.steps.front().batches.sample_size);
    if (!chooser_ || samples <= 0) return;
    const Workload workload{replicas_, static_cast<int>(update.batches),
                            samples / static_cast<double>(update.batches)};
    chooser_->note({workload, update.seconds, update.sync_seconds});
  }

  const TrainerOptions& options_;
  const BatchScaling& scaling_;
  DataSource& data_;
  Reporter& report_;
  State state_;
  ScaledUpdate underway_;
  int replicas_ = 1;
  std::optional<BatchJournal> journal_;
  std::optional<BatchChooser> chooser_;
};

}  // namespace

std::unique_ptr<Pace> scaled_pace(const TrainerOptions& options, DataSource& data,
                                  Reporter& report) {
  return std::make_unique<ScaledPace>(options, data, report);
}

}  // namespace lockstep
