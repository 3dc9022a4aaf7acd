#pragma once

#include <algorithm>
#include <thread>
#include <vector>

#include "lockstep/model.hpp"

namespace lockstep::test {

/// Runs each task on a thread of its own.
inline void on_new_threads(int count, const std::function<void(int)>& task) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(task, i);
}

/// A CPU model with enough weights to keep three threads busy. Their gradient is the weights plus
/// noise, whatever the batch. The metric "threads" of an evaluation is the most that it has lent.
class WideModel final : public Model {
 public:
  [[nodiscard]] ModelSpec spec() const override { return {{{"weight", {size}}}}; }
  void initialize(const ModelMemory& /*host*/) override {}
  void bind(const ModelMemory& device) override { weights_ = device.parameters[0]; }
  std::any prepare(ByteView /*batch*/) override { return 0; }

  PassResult forward(const std::any& /*batch*/, const PassContext& pass,
                     Gradients& gradients) override {
    float* gradient = gradients.of(0);
    for (int i = 0; i < size; ++i) {
      gradient[i] += weights_[i] + static_cast<float>(pass.key.child(i).bits >> 40) / (1 << 24);
    }
    return {{.sample_size = 1}};
  }

  PassResult evaluate(const std::any& /*batch*/, const PassContext& /*pass*/) override {
    return {{.sample_size = 1, .metrics = {{"threads", most_lent_}}}};
  }

  void parallel_for(int count, const std::function<void(int)>& task) override {
    most_lent_ = std::max(most_lent_, count);
    on_new_threads(count, task);
  }

 private:
  static constexpr int size = 100'000;

  const float* weights_ = nullptr;
  int most_lent_ = 1;
};

}  // namespace lockstep::test
