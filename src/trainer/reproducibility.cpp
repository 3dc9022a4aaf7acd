#include "lockstep/reproducibility.hpp"

#include <xxhash.h>

#include <csignal>
#include <ostream>

#include "src/support/require.hpp"
#include "src/support/temporary_directory.hpp"

namespace lockstep {
namespace {

/// The fingerprint of each tensor, after each update.
using History = std::map<std::int64_t, Properties>;

std::string hash_of(ByteView bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

/// What befalls a run.
struct Upsets {
  std::optional<std::int64_t> stop_after{};  ///< New replicas then resume it from disk.
  std::optional<std::int64_t> kill_after{};
};

class Recorder final : public Callback {
 public:
  Recorder(Coordinator& replicas, History& history, Upsets upsets)
      : replicas_(replicas), history_(history), upsets_(upsets) {}

  void on_training_start() override {
    if (history_.empty()) record(0);
  }
  void on_update(const UpdateReport& report) override { record(report.update); }

  /// It is asked after the update's snapshot, so the new replicas begin in the middle of the run.
  bool wants_to_stop() override {
    if (is_past(upsets_.kill_after)) {
      ::kill(replicas_.replicas().back().pid, SIGKILL);
      upsets_.kill_after.reset();
    }
    return is_past(upsets_.stop_after);
  }

 private:
  [[nodiscard]] bool is_past(std::optional<std::int64_t> update) const {
    return update && history_.contains(*update);
  }

  void record(std::int64_t update) {
    for (const auto& [name, tensor] : replicas_.model_state()) {
      history_[update][name] = hash_of(tensor.data);
    }
  }

  Coordinator& replicas_;
  History& history_;
  Upsets upsets_;
};

History history_of(const ModelChoice& model, DataSource& data, const ReproducibilityCheck& check,
                   int count, Upsets upsets = {}) {
  const TemporaryDirectory folder;
  CoordinatorOptions pool = check.coordinator;
  pool.replicas = count;
  History history;
  const auto train = [&] {
    Coordinator replicas(model, pool);
    Recorder recorder(replicas, history, upsets);
    TrainerOptions options = check.trainer;
    options.directory = folder / "run";
    options.callbacks.push_back(&recorder);
    if (upsets.kill_after) {
      options.snapshot_interval = {};
      options.max_restarts = std::max(options.max_restarts, 1);
    }

    std::map<Callback*, Properties> fresh;
    for (Callback* callback : check.trainer.callbacks) fresh[callback] = callback->state();
    Trainer(replicas, data, options).run();
    for (const auto& [callback, state] : fresh) callback->restore(state);
  };
  train();
  if (std::exchange(upsets.stop_after, std::nullopt)) train();
  return history;
}

std::optional<Difference> compare(const History& reference, const History& other,
                                  const std::string& run) {
  for (const auto& [update, tensors] : reference) {
    if (!other.contains(update)) return Difference{run, update};
    const Properties& theirs = other.at(update);
    for (const auto& [name, hash] : tensors) {
      if (!theirs.contains(name) || theirs.at(name) != hash) return Difference{run, update, name};
    }
  }
  if (other.size() > reference.size()) return Difference{run, std::ssize(reference)};
  return std::nullopt;
}

std::string on_replicas(int count) {
  return fmt::format("on {} replica{}", count, count == 1 ? "" : "s");
}

}  // namespace

std::string fingerprint(const TensorMap& tensors) { return hash_of(to_safetensors(tensors)); }

std::string fingerprint(const Checkpoint& checkpoint) {
  std::string all = fmt::format("{} {} {} {} {} {} {}", fingerprint(checkpoint.model),
                                fingerprint(checkpoint.optimizer), checkpoint.seed,
                                checkpoint.updates.attempted, checkpoint.updates.applied,
                                checkpoint.loss_scale.value, checkpoint.loss_scale.clean_updates);
  for (const TensorMap& own : checkpoint.replicas) all += " " + fingerprint(own);
  if (!checkpoint.noise.empty()) all += " " + fingerprint(checkpoint.noise);
  return hash_of(bytes_of(all));
}

std::ostream& operator<<(std::ostream& out, const Difference& difference) {
  const auto& [run, update, parameter] = difference;
  if (parameter.empty()) {
    return out << fmt::format("of the reference and the run {}, only one made update {}", run,
                              update);
  }
  return out << fmt::format(
             "the run {} first differs from the reference in '{}', {}", run, parameter,
             update == 0 ? "before any update" : fmt::format("after update {}", update));
}

std::optional<Difference> first_difference(const ModelChoice& model, DataSource& data,
                                           const ReproducibilityCheck& check) {
  require(!check.replicas.empty(), "the check needs at least one number of replicas");
  require(check.trainer.max_updates > 0 || check.trainer.max_epochs > 0,
          "the check needs max_updates or max_epochs");
  for (const Callback* callback : check.trainer.callbacks)
    require(callback != nullptr, "a callback is null");

  const History reference = history_of(model, data, check, check.replicas.front());
  const std::int64_t updates = std::ssize(reference) - 1;
  require(updates >= 2, "the check needs two updates to restart between, but the run made {}",
          updates);

  for (const int count : std::span(check.replicas).subspan(1)) {
    const History other = history_of(model, data, check, count);
    if (auto difference = compare(reference, other, on_replicas(count))) return difference;
  }
  // On the reference's own number of replicas, so that a difference is the upset's doing.
  const std::int64_t half = updates / 2;
  const auto upset = [&](std::string_view how, Upsets upsets) {
    return compare(reference, history_of(model, data, check, check.replicas.front(), upsets),
                   fmt::format("{} after update {}", how, half));
  };
  if (auto difference = upset("restarted", {.stop_after = half})) return difference;
  return check.kills ? upset("that lost a replica", {.kill_after = half}) : std::nullopt;
}

}  // namespace lockstep
