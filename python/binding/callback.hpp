#pragma once

#include "python/binding/coordinator.hpp"
#include "python/binding/parts.hpp"

namespace lockstep::python {

/// A trainer as Python holds it, which may be for longer than the run lasts.
struct TrainerHandle {
  [[nodiscard]] Trainer& get() const {
    if (trainer == nullptr) throw UsageError("this Trainer's run is over");
    return *trainer;
  }

  Trainer* trainer = nullptr;
};

/// Passes each event on to a `_callbacks.Bridge`. Make and destroy it under Python's lock.
class PythonCallback final : public Callback {
 public:
  explicit PythonCallback(nb::object bridge) : bridge_(std::move(bridge)) {}
  ~PythonCallback() override { take_back(); }

  void on_start_up(Trainer& trainer, Coordinator& replicas) override {
    const nb::gil_scoped_acquire locked;
    trainer_ = nb::cast(TrainerHandle{&trainer});
    replicas_ = nb::cast(new Replicas(replicas), nb::rv_policy::take_ownership);
    send(__func__, trainer_, replicas_);
  }

  void on_resume(const ResumeReport& report) override { send(__func__, report); }
  void on_replicas_started(const std::vector<ReplicaInfo>& all) override { send(__func__, all); }
  void on_training_start() override { send(__func__); }
  void on_epoch_start(std::int64_t epoch) override { send(__func__, epoch); }
  void on_step(const StepReport& report) override { send(__func__, report); }
  void on_update(const UpdateReport& report) override { send(__func__, report); }
  void on_validation_start(std::int64_t update) override { send(__func__, update); }
  void on_validation_metrics(std::int64_t update, Metrics& metrics) override {
    metrics = send<Metrics>(__func__, update, metrics);
  }
  void on_validation(const ValidationReport& report) override { send(__func__, report); }
  void on_epoch_end(std::int64_t epoch) override { send(__func__, epoch); }
  void on_save(std::int64_t update) override { send(__func__, update); }
  void on_saved(const CheckpointReport& report) override { send(__func__, report); }
  void on_recovery(const RecoveryReport& report) override { send(__func__, report); }
  void on_out_of_memory(const OutOfMemoryReport& report) override { send(__func__, report); }
  void on_finish(const TrainingResult& result) override { send(__func__, result); }

  void on_shut_down() override {
    send(__func__);
    const nb::gil_scoped_acquire locked;
    take_back();
  }

  bool wants_to_stop() override { return send<bool>(__func__); }
  [[nodiscard]] Properties state() const override { return send<Properties>(__func__); }
  void restore(const Properties& state) override { send(__func__, state); }
  [[nodiscard]] std::string name() const override { return send<std::string>(__func__); }

 private:
  /// The arguments are copies, since Python may keep them.
  template <class Result = void, class... Arguments>
  Result send(const char* method, Arguments... arguments) const {
    const nb::gil_scoped_acquire locked;
    const nb::object reply =
        rethrowing_losses([&] { return bridge_.attr(method)(std::move(arguments)...); });
    if constexpr (!std::is_void_v<Result>) return nb::cast<Result>(reply);
  }

  void take_back() noexcept {
    if (trainer_) nb::inst_ptr<TrainerHandle>(trainer_)->trainer = nullptr;
    if (replicas_) nb::inst_ptr<Replicas>(replicas_)->end();
  }

  nb::object bridge_;
  nb::object trainer_;
  nb::object replicas_;
};

}  // namespace lockstep::python
