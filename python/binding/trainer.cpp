// Whole runs: one for `fit`, and several for `assert_reproducible`.

#include <sstream>

#include "python/binding/callback.hpp"

namespace lockstep::python {
namespace {

using namespace nb::literals;

/// All that a run needs. It is built up under Python's lock, and run without.
class Training {
 public:
  Training(const JobAddress& job, CoordinatorOptions pool, TrainerOptions plan, DataSource& data,
           DataSource* validation)
      : model_(python_model(job)), pool_(std::move(pool)), plan_(std::move(plan)), data_(data) {
    plan_.validation = validation;
  }

  Training(const Training&) = delete;
  Training& operator=(const Training&) = delete;

  void add_callback(nb::object bridge) { add(std::make_unique<PythonCallback>(std::move(bridge))); }

  void add_progress(std::int64_t interval, const std::optional<std::function<void(Bytes)>>& write) {
    ProgressOptions options{.interval = interval};
    if (write) {
      options.write = [write](const std::string& text) {
        const ByteView bytes = bytes_of(text);  // It may have a path that is not UTF-8.
        (*write)({bytes.begin(), bytes.end()});
      };
    }
    add(progress_display(std::move(options)));
  }

  TrainingResult run(const std::optional<ClusterOptions>& cluster) {
    const WaitHook signals = handling_signals();
    Profiler profiler(/*times_gpus=*/false);
    CoordinatorOptions pool = on_cluster(pool_, cluster);
    // There each replica has an update of its own, and to fetch the spans would hold it up.
    if (!std::holds_alternative<Asynchronous>(pool.sync)) {
      pool.profiler = &profiler;
      pool.max_replicas = std::max({1, plan_.batches_per_update, plan_.scaling.max_batches});
    }
    Coordinator replicas(model_, pool);
    return Trainer(replicas, data_, plan_).run();
  }

  /// In words, or none if all runs agree.
  std::optional<std::string> first_difference(std::vector<int> replicas) {
    const WaitHook signals = handling_signals();
    const std::optional<Difference> found = lockstep::first_difference(
        model_, data_, {pool_, plan_, std::move(replicas), /*kills=*/true});
    if (!found) return std::nullopt;
    return (std::ostringstream() << *found).str();
  }

 private:
  void add(std::unique_ptr<Callback> callback) {
    plan_.callbacks.push_back(callbacks_.emplace_back(std::move(callback)).get());
  }

  ModelChoice model_;
  CoordinatorOptions pool_;
  TrainerOptions plan_;
  DataSource& data_;
  std::vector<std::unique_ptr<Callback>> callbacks_;
};

}  // namespace

void bind_trainer(nb::module_& module) {
  nb::class_<TrainerHandle>(module, "Trainer",
                            "What a callback can ask of the run that it watches.")
      .def(
          "log",
          [](const TrainerHandle& self, const std::string& event,
             const std::map<std::string, Trainer::Value>& fields) {
            self.get().log(event, {fields.begin(), fields.end()});
          },
          "event"_a, "fields"_a, "Appends an event of your own to `metrics.jsonl`.")
      .def(
          "step_schedule",
          [](const TrainerHandle& self, const std::string& group) {
            self.get().step_schedule(group);
          },
          "group"_a = "",
          "Moves on a schedule that is stepped by hand: a group's, or the main one.");

  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Training>(module, "Training")
      .def(nb::init<const JobAddress&, CoordinatorOptions, TrainerOptions, DataSource&,
                    DataSource*>(),
           "job"_a, "pool"_a, "plan"_a, "data"_a, "validation"_a.none(), nb::keep_alive<1, 5>(),
           nb::keep_alive<1, 6>())
      .def("add_callback", &Training::add_callback)
      .def("add_progress", &Training::add_progress, "interval"_a, "write"_a.none())
      .def("run", &Training::run, "cluster"_a.none(), unlocked)
      .def("first_difference", &Training::first_difference, unlocked);
}

}  // namespace lockstep::python
