// The model of regression.hpp, and the main() of each test program that serves it.

#include <gmock/gmock.h>

#ifdef LOCKSTEP_HAS_CUDA
#include "replica/backend/cuda/runtime.hpp"
#endif

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "futures/wire.hpp"
#include "replica/backend/backend.hpp"
#include "tests/support/regression.hpp"
#include "tests/support/regression_extensions.hpp"
#include "tests/support/wide_model.hpp"

namespace lockstep::test {
namespace {

constexpr int input_size = head_size + tail_size;

/// From -1 to 1.
float uniform(RandomKey key) { return static_cast<float>(key.bits >> 40) / (1 << 23) - 1; }

/// The batch's fault, unless that has struck often enough.
Fault fault_of(const Samples& samples) {
  if (samples.fuse.empty()) return samples.fault;
  std::ofstream fuse(samples.fuse, std::ios::app | std::ios::ate);
  if (fuse.tellp() >= samples.times) return Fault::none;
  fuse << '!';
  return samples.fault;
}

/// Runs `work` in its turn on the default stream.
void queue_on_gpu([[maybe_unused]] const std::function<void()>& work) {
#ifdef LOCKSTEP_HAS_CUDA
  const auto run = [](void* data) {
    (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(data)))();
  };
  replica::cuda::check(cudaLaunchHostFunc(cudaStreamLegacy, run, new std::function(work)), "queue");
  replica::cuda::check(cudaGetLastError(), "launch");  // As LibTorch does after each kernel.
#endif
}

void wait_for_gpu() {
#ifdef LOCKSTEP_HAS_CUDA
  replica::cuda::Event event;
  event.record(cudaStreamLegacy);
  while (!event.done()) std::this_thread::yield();
#endif
}

/// It computes on the host, so that it gives the same bits on every back end. But it does so in its
/// turn on the stream, between copies, and never waits for that.
class Regression final : public Model {
 public:
  explicit Regression(const ModelContext& context)
      : config_(context.config),
        dropout_(has("dropout") || has("unseeded") || has("stateful")),
        on_gpu_(context.gpu.has_value()),
        encoding_(context.precision == Precision::fp16 ? replica::Encoding::fp16
                                                       : replica::Encoding::bf16),
        key_(context.initialization),
        device_((on_gpu_ ? replica::cuda_backend(*context.gpu) : replica::cpu_backend()).device),
        pinned_(device_->allocate_pinned(sizeof(Host))),
        host_(*replica::as<Host>(pinned_.get())) {}

  [[nodiscard]] ModelSpec spec() const override {
    return {{{"rare", {}}, {"head.weight", {3, head_size / 3}}, {"tail.weight", {tail_size}}},
            {{"visits", {}, DType::i64}},
            has("lends"),
            std::vector<TensorSpec>(has("frozen") ? 1 : 0, {"constant", {}})};
  }

  void initialize_constants(const std::vector<std::byte*>& device) override {
    host_.constant = uniform(has("drifting") ? key_.child(std::random_device()()) : key_);
    device_->copy(device.at(0), &host_.constant, sizeof(float));
  }

  void initialize(const ModelMemory& host) override {
    if (has("marks") || has("quadratic")) return;
    *host.parameters[rare] = 1;
    for (int i = 0; i < input_size; ++i) {
      (i < head_size ? host.parameters[head][i] : host.parameters[tail][i - head_size]) =
          uniform(key_.child(i)) / 50;
    }
  }

  void bind(const ModelMemory& device) override { memory_ = device; }

  std::any prepare(ByteView batch) override {
    auto samples = futures::decode<Samples>(batch);
    if (samples.fault == Fault::prepare_throws) throw std::runtime_error("a bad batch");
    if (samples.fault == Fault::mistypes_a_key) return TensorMap{{"label", {}}, {"x", {}}};
    return samples;
  }

  PassResult forward(const std::any& batch, const PassContext& pass,
                     Gradients& gradients) override {
    if (const auto* tensors = std::any_cast<TensorMap>(&batch)) std::ignore = tensors->at("lable");
    const auto samples = std::any_cast<Samples>(batch);
    const Fault fault = fault_of(samples);
    if (fault == Fault::asks_for_gradient_5) std::ignore = gradients.of(5);
    if (fault == Fault::awaits_weights_5) pass.await_weights(5);
    if (fault == Fault::counts_no_samples) return {{.loss = 2.5}};
    if (fault == Fault::uses_no_parameter) {
      for (const Parameter each : {rare, head, tail}) gradients.mark_unused(each);
      return {{.sample_size = samples.count}};
    }
    if (fault == Fault::dawdles) dawdle();
    if (fault == Fault::no_memory_in_forward) throw std::bad_alloc();
    if (fault == Fault::writes_to_weights) device_->zero(memory_.parameters[tail], sizeof(float));
    for (const Parameter each : {rare, head, tail}) {
      device_->copy(&host_.gradient[starts[each]], gradients.of(each), bytes_of(each));
    }
    PassResult result =
        run(samples, {dropout_key(pass.key), {}, pass.await_weights}, gradients.loss_scale());
    const auto store = [&](Parameter each) {
      device_->copy(gradients.of(each), &host_.gradient[starts[each]], bytes_of(each));
    };

    store(tail);
    // As autograd does on a GPU, from a thread that has selected no device.
    std::async(std::launch::async, [&] { gradients.announce(tail); }).get();
    if (fault == Fault::backward_throws) throw std::runtime_error("a bad gradient");
    if (fault == Fault::no_memory_in_backward) throw std::bad_alloc();
    if (fault == Fault::announces_twice) gradients.announce(tail);
    if (fault == Fault::crashes) std::raise(SIGKILL);
    if (fault == Fault::hangs) std::this_thread::sleep_for(std::chrono::hours(1));
    store(head);
    gradients.announce(head);
    store(rare);
    if (!samples.use_rare) gradients.mark_unused(rare);
    return result;
  }

  PassResult evaluate(const std::any& batch, const PassContext& pass) override {
    const auto samples = std::any_cast<Samples>(batch);
    if (samples.fault == Fault::dawdles) dawdle();
    return run(samples, pass, std::nullopt);
  }

  [[nodiscard]] bool awaits_weights() const override { return has("awaits") || has("hasty"); }
  [[nodiscard]] bool takes_rounded_weights() const override { return has("takes_copy"); }

  [[nodiscard]] Arithmetic arithmetic() const override {
    return {has("named") ? "regression-1" : "", has("portable")};
  }

  Extensions extensions() override {
    const auto copy = [this](float* to, const float* from, std::size_t count) {
      device_->copy(to, from, count * sizeof(float));
      if (on_gpu_) wait_for_gpu();
    };
    const auto fetch = [copy](const float* from, std::size_t count) {
      std::vector<float> values(count);
      copy(values.data(), from, count);
      return values;
    };
    const auto store = [copy](float* to, const std::vector<float>& values) {
      copy(to, values.data(), values.size());
    };
    return regression_extensions(config_, memory_, {fetch, store});
  }

 private:
  enum Parameter : std::uint8_t { rare, head, tail };

  /// The parameters back to back.
  using Flat = std::array<float, 1 + input_size>;
  static constexpr std::array<std::size_t, 4> starts{0, 1, 1 + head_size, 1 + input_size};

  struct Host {
    Flat weights;
    Flat gradient;
    std::array<std::uint16_t, 1 + input_size> rounded;
    std::int64_t visits;
    float constant;
  };

  static std::size_t bytes_of(Parameter parameter) {
    return (starts[parameter + 1] - starts[parameter]) * sizeof(float);
  }

  static void dawdle() { std::this_thread::sleep_for(std::chrono::milliseconds(300)); }

  [[nodiscard]] bool has(const char* word) const { return config_.find(word) != std::string::npos; }

  RandomKey dropout_key(RandomKey given) {
    if (has("unseeded")) return {std::random_device()()};
    return has("stateful") ? RandomKey{++passes_} : given;
  }

  /// With no loss scale there is no backward pass.
  PassResult run(const Samples& samples, const PassContext& pass,
                 std::optional<double> loss_scale) {
    for (const Parameter each : {rare, head, tail}) {
      if (has("awaits") || (has("hasty") && each == rare)) pass.await_weights(each);
      if (memory_.rounded.empty()) {
        device_->copy(&host_.weights[starts[each]], memory_.parameters[each], bytes_of(each));
      } else {
        device_->copy(&host_.rounded[starts[each]], memory_.rounded[each], bytes_of(each) / 2);
      }
    }
    device_->copy(&host_.visits, memory_.buffers[0], sizeof host_.visits);
    if (has("frozen")) device_->copy(&host_.constant, memory_.constants.at(0), sizeof(float));
    const auto result = std::make_shared<BatchResult>();
    const auto work = [=, this, key = pass.key] {
      if (has("rounds")) round_weights();
      if (loss_scale && has("marks")) {
        *result = mark(samples);
      } else if (loss_scale && has("quadratic")) {
        *result = descend(samples, key, *loss_scale);
      } else {
        *result = compute(samples, key, loss_scale);
      }
    };
    on_gpu_ ? queue_on_gpu(work) : work();
    device_->copy(memory_.buffers[0], &host_.visits, sizeof host_.visits);
    return {{.sample_size = samples.count}, [result](BatchResult& known) { known = *result; }};
  }

  void round_weights() {
    replica::with_format(encoding_, [this]<class Format>(Format) {
      for (std::size_t i = 0; i < host_.weights.size(); ++i) {
        host_.weights[i] = Format::decode(memory_.rounded.empty() ? Format::encode(host_.weights[i])
                                                                  : host_.rounded[i]);
      }
    });
  }

  BatchResult mark(const Samples& samples) {
    host_.gradient[starts[tail] + samples.first % tail_size] += samples.mark;
    const auto zeros = std::ranges::count(std::span(host_.weights).subspan(starts[tail]), 0.0F);
    return {.sample_size = samples.count,
            .metrics = {{"marks", static_cast<double>(tail_size - zeros)}}};
  }

  /// One draw has the variance of all the batch's samples together.
  BatchResult descend(const Samples& samples, RandomKey key, double loss_scale) {
    const auto count = static_cast<float>(samples.count);
    for (int i = 0; i < input_size; ++i) {
      const float unit = i < head_size ? Quadratic::head_unit : 1;
      const float mean =
          host_.weights[1 + i] + (i < head_size ? Quadratic::head_mean : Quadratic::tail_mean);
      host_.gradient[1 + i] += static_cast<float>(loss_scale) * unit *
                               (count * mean + std::sqrt(count) * uniform(key.child(i)));
    }
    return {.sample_size = samples.count};
  }

  BatchResult compute(const Samples& samples, RandomKey key, std::optional<double> loss_scale) {
    auto& [weights, gradient, rounded, visits, constant] = host_;
    BatchResult result{.sample_size = samples.count,
                       .metrics = {{"batches", 1}, {"visits", static_cast<double>(visits)}}};
    if (has("frozen")) result.metrics["constant"] = constant;
    visits += static_cast<std::int64_t>(samples.first);

    for (std::int64_t n = 0; n < samples.count; ++n) {
      auto [input, target] = sample(samples.first + n);
      float error = (samples.use_rare ? weights[0] : 0) - target;
      for (int i = 0; i < input_size; ++i) {
        if (dropout_ && loss_scale && key.child(n).child(i).bits % 4 == 0) input[i] = 0;
        error += weights[1 + i] * input[i];
      }
      result.loss += error * error / 2;
      if (!loss_scale && has("lists"))
        result.gathered["samples"].push_back(static_cast<double>(samples.first + n));
      if (!loss_scale) continue;
      error *= static_cast<float>(*loss_scale);
      for (int i = 0; i < input_size; ++i) gradient[1 + i] += error * input[i];
      if (samples.use_rare) gradient[0] += error;
    }
    if (loss_scale > samples.largest_loss_scale) gradient.back() = HUGE_VALF;
    return result;
  }

  std::string config_;
  std::uint64_t passes_ = 0;
  bool dropout_;
  bool on_gpu_;
  replica::Encoding encoding_;
  RandomKey key_;
  std::shared_ptr<replica::Device> device_;
  replica::DeviceMemory pinned_;
  Host& host_;
  ModelMemory memory_;
};

}  // namespace

Sample sample(std::uint64_t index) {
  const RandomKey key = RandomKey{7}.child(index);
  Sample made{std::vector<float>(input_size), uniform(key)};
  for (std::size_t i = 0; i < made.input.size(); ++i) made.input[i] = uniform(key.child(i));
  return made;
}

}  // namespace lockstep::test

int main(int argc, char** argv) {
  const auto make = [](const lockstep::ModelContext& context) -> std::unique_ptr<lockstep::Model> {
    if (context.config == "wide") return std::make_unique<lockstep::test::WideModel>();
    return std::make_unique<lockstep::test::Regression>(context);
  };
  lockstep::serve_if_replica(argc, argv, {{"regression", make}, {"other", make}});
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
