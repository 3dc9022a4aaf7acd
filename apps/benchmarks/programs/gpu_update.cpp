// Trains `base` in bf16 on one batch, for launches.py and gpu_speed.py. It reads the batch's pairs
// as JSON, and prints JSON. `count` runs over null_cuda.cpp, and `profile` on a GPU.

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

#include "apps/benchmarks/programs/bare_replica.hpp"
#include "apps/benchmarks/programs/null_cuda.hpp"
#include "apps/nmt/jobs.hpp"
#include "apps/replica/gpu_libraries.hpp"
#include "apps/transformer/cached_decoder.hpp"
#include "apps/transformer/factory.hpp"

namespace lockstep::benchmarks {
namespace {

using Clock = std::chrono::steady_clock;
using nlohmann::json;

constexpr int warm_up = 3;
constexpr int rounds = 21;

struct Input {
  explicit Input(const json& given) : pairs(given.at("pairs").get<decltype(pairs)>()) {
    config.vocabulary = given.at("vocabulary");
    config.dropout = config.label_smoothing = 0.1;
    std::vector<nmt::Corpus::Pair> views;
    views.reserve(pairs.size());
    for (const auto& [source, target] : pairs) views.push_back({source, target});
    batch = nmt::pack_pairs(views);
  }

  [[nodiscard]] std::unique_ptr<Model> model() const {
    return torch::model(transformer::trainable)(
        {.config = config.to_json(), .gpu = 0, .precision = Precision::bf16});
  }

  std::vector<std::pair<nmt::Tokens, nmt::Tokens>> pairs;
  nmt::ModelConfig config = nmt::ModelConfig::architecture("base");
  Batch batch;
};

double seconds_of(const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// What `work` asks of CUDA, and how long the host takes over it.
json cost_of(const std::function<void()>& work) {
  CudaCalls before;
  CudaCalls after;
  count_cuda_calls(&before);
  const double seconds = seconds_of(work);
  count_cuda_calls(&after);
  return {{"kernels", after.kernels - before.kernels},
          {"products", after.products - before.products},
          {"memsets", after.memsets - before.memsets},
          {"copies", after.copies - before.copies},
          {"waits", after.waits - before.waits},
          {"nccl_groups", after.nccl_groups - before.nccl_groups},
          {"seconds", seconds}};
}

/// Notes the cost of each of a model's training passes.
class Counted final : public Model {
 public:
  Counted(std::unique_ptr<Model> model, json& costs) : model_(std::move(model)), costs_(costs) {}

  [[nodiscard]] ModelSpec spec() const override { return model_->spec(); }
  void initialize(const ModelMemory& host) override { model_->initialize(host); }
  void bind(const ModelMemory& device) override { model_->bind(device); }
  std::any prepare(ByteView batch) override { return model_->prepare(batch); }
  [[nodiscard]] bool awaits_weights() const override { return model_->awaits_weights(); }
  [[nodiscard]] bool takes_rounded_weights() const override {
    return model_->takes_rounded_weights();
  }
  PassResult evaluate(const std::any& batch, const PassContext& pass) override {
    return model_->evaluate(batch, pass);
  }

  PassResult forward(const std::any& batch, const PassContext& pass, Gradients& sums) override {
    PassResult result;
    costs_.push_back(cost_of([&] { result = model_->forward(batch, pass, sums); }));
    return result;
  }

 private:
  std::unique_ptr<Model> model_;
  json& costs_;
};

/// On the first of eight replicas. The sums of the exchange are launched from within its backward
/// pass, and so count with the batch.
void count_training(const Input& input, json& costs) {
  BareReplica replica(std::make_unique<Counted>(input.model(), costs["batch"]), 8);
  for (int round = 0; round < warm_up + rounds; ++round) {
    costs["update"].push_back(cost_of([&] {
      replica.forward(input.batch);
      costs["optimizer"].push_back(cost_of([&] { replica.update(); }));
    }));
  }
}

/// With a beam of 5 for each of 64 sentences.
void count_search(const Input& input, json& costs) {
  transformer::Transformer model(input.config);
  model.to({at::kCUDA, 0}, at::kBFloat16);
  model.eval();
  at::autocast::set_autocast_dtype(at::kCUDA, at::kBFloat16);
  at::autocast::set_autocast_enabled(at::kCUDA, true);
  std::vector<nmt::Tokens> sources;
  std::vector<nmt::Decoder::Prefix> prefixes;
  for (std::size_t sentence = 0; sentence < 64; ++sentence) {
    sources.push_back(input.pairs.at(sentence).first);
    prefixes.insert(prefixes.end(), 5, {sentence, sentence, 7});
  }
  const auto decoder = transformer::cached_decoder(transformer::Ensemble(model));
  decoder->start(sources);
  for (int round = 0; round < warm_up + rounds; ++round) {
    costs["search_step"].push_back(cost_of([&] { decoder->step(prefixes, 6); }));
  }
}

/// A list of costs for each kind of work, without the first rounds.
json count(const Input& input) {
  if (count_cuda_calls == nullptr) throw UsageError("count needs the null runtime preloaded");
  json costs;
  count_training(input, costs);
  count_search(input, costs);
  for (json& list : costs) list.erase(list.begin(), list.begin() + warm_up);
  return costs;
}

/// The seconds of one update, and each kernel's launches and seconds in it.
json profile(const Input& input) {
  namespace kineto = ::torch::autograd::profiler;
  BareReplica replica(input.model(), 1);
  const auto train = [&] {
    for (int round = 0; round < rounds; ++round) {
      replica.forward(input.batch);
      replica.update();
    }
  };
  train();
  const double seconds = seconds_of(train) / rounds;

  const kineto::ProfilerConfig config(kineto::ProfilerState::KINETO);
  kineto::prepareProfiler(config, {kineto::ActivityType::CUDA});
  kineto::enableProfiler(config, {kineto::ActivityType::CUDA});
  train();
  const auto trace = kineto::disableProfiler();
  std::map<std::string, std::pair<double, double>> kernels;
  for (const kineto::KinetoEvent& event : trace->events()) {
    if (event.deviceType() != at::kCUDA) continue;
    kernels[event.name()].first += 1.0 / rounds;
    kernels[event.name()].second += static_cast<double>(event.durationNs()) / 1e9 / rounds;
  }
  return {{"seconds", seconds}, {"kernels", kernels}};
}

}  // namespace
}  // namespace lockstep::benchmarks

int main(int argc, char** argv) try {
  using namespace lockstep::benchmarks;
  const std::string command = argc == 2 ? argv[1] : "";
  if (command != "count" && command != "profile")
    throw lockstep::UsageError("give count or profile");
  lockstep::load_gpu_libraries();
  const Input input(json::parse(std::cin));
  std::cout << (command == "count" ? count(input) : profile(input)) << "\n";
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
