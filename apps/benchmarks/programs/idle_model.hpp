#pragma once

#include <ctime>
#include <lockstep/lockstep.hpp>

/// For timing what lies around a model.
namespace lockstep::benchmarks {

/// Has as many parameters as its config says, and does no work.
class Idle final : public Model {
 public:
  explicit Idle(const ModelContext& context) : parameters_(std::stoll(context.config)) {}

  [[nodiscard]] ModelSpec spec() const override { return {{{"weights", {parameters_}}}}; }
  void initialize(const ModelMemory& /*host*/) override {}
  void bind(const ModelMemory& /*device*/) override {}
  std::any prepare(ByteView /*batch*/) override { return {}; }

  PassResult forward(const std::any& batch, const PassContext& pass,
                     Gradients& /*gradients*/) override {
    return evaluate(batch, pass);
  }

  PassResult evaluate(const std::any& /*batch*/, const PassContext& /*pass*/) override {
    return {{.sample_size = 1}};
  }

 private:
  std::int64_t parameters_;
};

inline ModelRegistry idle_model() {
  return {{"idle", [](const ModelContext& context) { return std::make_unique<Idle>(context); }}};
}

inline double seconds_on(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

/// For one of `count` calls of `work`.
inline double seconds_each(int count, const std::function<void()>& work,
                           clockid_t clock = CLOCK_MONOTONIC) {
  const double start = seconds_on(clock);
  for (int i = 0; i < count; ++i) work();
  return (seconds_on(clock) - start) / count;
}

}  // namespace lockstep::benchmarks
