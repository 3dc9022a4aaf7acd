#include "lockstep/verify.hpp"

#include <fmt/core.h>

#include <charconv>
#include <set>
#include <sstream>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/commands/stored.hpp"
#include "apps/cli/train/stop_signals.hpp"
#include "apps/cli/train/stored_training.hpp"
#include "apps/text/printable.hpp"
#include "apps/watch/translation_progress.hpp"

namespace lockstep::cli {
namespace {

constexpr int exit_mismatch = 1;

struct VerifyFlags {
  Flags flags{
      "verify",
      "Train again between a run's checkpoints, and compare the weights and the optimizer's\n"
      "state. It exits with 0 if they match, 1 if they differ, and 2 if it cannot tell.",
      "RUN [OPTION...]"};
  const Words& runs = flags.operands("a run");
  Flag<std::string> from = flags.text(
      "from", "N", "",
      "Start at the checkpoint of this update, or 0 for the seed; by default at the oldest");
  Flag<std::string> to =
      flags.text("to", "N", "", "End at the checkpoint of this update; by default at the newest");
  MachineFlags machine{
      flags.section("Machine (the run's own values are the defaults where its bits need them)")};
  MovedInputs moved{flags.section("Moved input")};
};

/// It takes a checkpoint's name too.
std::optional<std::int64_t> update_from(const Flag<std::string>& flag) {
  if (!flag.given()) return std::nullopt;
  constexpr std::string_view prefix = "update-";
  const char* begin = flag->data() + (flag->starts_with(prefix) ? prefix.size() : 0);
  const char* end = flag->data() + flag->size();
  std::int64_t update = -1;
  if (std::from_chars(begin, end, update).ptr == end && update >= 0) return update;
  throw UsageError(fmt::format("--{} must be the number of an update, such as 1000, not '{}'",
                               flag.name(), *flag));
}

std::filesystem::path the_run(const VerifyFlags& chosen) {
  const std::string& path = chosen.runs.front();
  if (chosen.runs.size() > 1)
    throw chosen.flags.misuse(fmt::format("unexpected argument '{}'", chosen.runs[1]));
  if (kind_of(path) == Stored::run) return path;
  throw UsageError(
      path + " is not a run; give the directory that train had as --out, and a checkpoint as --to");
}

/// A run's own machine flags may not suit this machine, so only those that its bits need are kept.
CoordinatorOptions replay_pool(const TrainFlags& stored, const MachineFlags& machine,
                               Properties platform) {
  CoordinatorOptions pool = coordinator_options(stored);
  machine.apply(pool);
  const auto keep = [&](const Flag<int>& flag, int& option) {
    const std::string& value = platform[flag.name()];
    if (!flag.typed()) std::from_chars(value.data(), value.data() + value.size(), option);
  };
  if (platform["hardware"].starts_with("CPU") && !machine.devices.typed()) pool.devices = "cpu";
  keep(machine.replicas, pool.replicas);  // It is recorded only if it matters.
  if (platform["portable"] == "true") return pool;
  keep(machine.threads, pool.threads);
  if (!machine.cpu_isa.typed()) pool.cpu_isa = *stored.machine.cpu_isa;
  return pool;
}

/// The display of `train`, without its words on resuming.
class ReplayProgress final : public Callback {
 public:
  explicit ReplayProgress(std::int64_t interval)
      : display_(watch::translation_progress(interval)) {}

  void on_replicas_started(const std::vector<ReplicaInfo>& replicas) override {
    display_->on_replicas_started(replicas);
  }
  void on_recovery(const RecoveryReport& report) override { display_->on_recovery(report); }
  void on_update(const UpdateReport& report) override { display_->on_update(report); }
  void on_shut_down() override { display_->on_shut_down(); }

 private:
  std::unique_ptr<Callback> display_;
};

std::optional<Mismatch> replay(Verifier& verifier, const TrainFlags& stored,
                               const TrainInputs& inputs, const CoordinatorOptions& pool,
                               std::vector<Callback*> callbacks) {
  nmt::CorpusBatches batches = inputs.batches(stored);
  // No flag lets a validation change the weights, so the replay has none.
  TrainerOptions plan = inputs.plan(stored, batches);
  plan.callbacks = std::move(callbacks);
  Coordinator replicas = inputs.start_replicas(pool);
  StopSignals::defer();  // From here on there is a temporary directory to remove.
  return verifier.run(replicas, batches, std::move(plan));
}

int report_mismatch(const Mismatch& mismatch, std::int64_t from, bool is_first) {
  fmt::print("{}\n", text::printable((std::ostringstream() << mismatch).str()));
  if (is_first && from > 0) {
    std::fflush(stdout);
    fmt::print(stderr,
               "note: the fault may also be in the checkpoint of update {}, which the replay "
               "trusted; an earlier --from checks that too\n",
               from);
  }
  return exit_mismatch;
}

std::string span_in_words(std::int64_t from, std::int64_t to) {
  return fmt::format("from {} to update {}",
                     from == 0 ? "the seed" : fmt::format("update {}", from), to);
}

/// Replays a span in which the experiment stays the same, and returns the exit code.
class SpanCheck {
 public:
  SpanCheck(const VerifyFlags& chosen, std::optional<std::int64_t> from,
            std::optional<std::int64_t> to)
      : chosen_(chosen),
        run_(the_run(chosen)),
        verifier_(run_, {from, to, std::bind_front(&SpanCheck::on_match, this)}) {}

  /// The span's ends, and between them the updates after which `--allow-change` took effect.
  [[nodiscard]] std::set<std::int64_t> borders() const {
    std::set all{verifier_.from(), verifier_.to()};
    for (const auto& [update, words] : verifier_.section("changes")) {
      all.insert(std::clamp<std::int64_t>(std::stoll(update), verifier_.from(), verifier_.to()));
    }
    return all;
  }

  int run(StopSignals& signals) {
    const std::unique_ptr<const TrainFlags> stored =
        stored_flags(run_, verifier_.to(), chosen_.moved);
    const TrainInputs inputs = TrainInputs::load(*stored, Access::read);
    require_same_inputs(*stored, inputs, verifier_.section("settings"));
    const CoordinatorOptions pool =
        replay_pool(*stored, chosen_.machine, verifier_.section("platform"));
    ReplayProgress& progress = progress_.emplace(*stored->log_interval);

    fmt::print(stderr, "replaying {}\n", span_in_words(verifier_.from(), verifier_.to()));
    try {
      const std::optional<Mismatch> mismatch = retry_start_up(*stored->max_restarts, [&] {
        return replay(verifier_, *stored, inputs, pool, {&signals, &progress});
      });
      return mismatch ? report_mismatch(*mismatch, verifier_.from(), matches_ == 0) : 0;
    } catch (const Error&) {
      if (!signals.wants_to_stop()) throw;
      fmt::print(stderr, "stopped before update {} was verified\n", verifier_.to());
      return StopSignals::exit_code();
    }
  }

 private:
  void on_match(const CheckpointReport& checkpoint) {
    progress_.value().on_shut_down();  // It ends the bar's line.
    fmt::print("{} matches\n", text::printable(checkpoint.path.string()));
    std::fflush(stdout);
    ++matches_;
  }

  const VerifyFlags& chosen_;
  std::filesystem::path run_;
  Verifier verifier_;
  std::optional<ReplayProgress> progress_;
  int matches_ = 0;
};

}  // namespace

int verify(Arguments arguments) {
  VerifyFlags chosen;
  if (!chosen.flags.parse(arguments)) return 0;
  the_run(chosen);
  replica_program();  // If it is missing, that should show before the text is read.
  chosen.machine.check_cpu_isa();
  StopSignals signals;

  auto check =
      std::make_unique<SpanCheck>(chosen, update_from(chosen.from), update_from(chosen.to));
  const std::set<std::int64_t> borders = check->borders();
  for (auto from = borders.begin(); std::next(from) != borders.end(); ++from) {
    if (borders.size() > 2) check = std::make_unique<SpanCheck>(chosen, *from, *std::next(from));
    if (const int code = check->run(signals); code != 0) return code;
  }
  fmt::print("verified {}\n", span_in_words(*borders.begin(), *borders.rbegin()));
  return 0;
}

}  // namespace lockstep::cli
