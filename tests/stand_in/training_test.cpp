// The whole GPU path without a GPU: the Transformer's real CUDA kernels, on replicas whose real
// CUDA back end runs over the stand-in.

#include <filesystem>
#include <fstream>

#include "apps/nmt/jobs.hpp"
#include "apps/transformer/factory.hpp"
#include "apps/transformer/transformer.hpp"
#include "tests/stand_in/gpu.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

/// Runs a model of CPU tensors in the stand-in's memory. Each pass is one piece of work on the
/// default stream, so the model announces its gradients only after that.
class OnStandIn final : public Model, private Gradients {
 public:
  explicit OnStandIn(ModelContext context) {
    context.gpu.reset();
    model_ = torch::model([this](const std::string& config) {
      const auto model = std::make_shared<transformer::Transformer>(
          nmt::Networks::from_json(config).members.front(), kernels_.get());
      return torch::Trainable{.module = model,
                              .loss = [model](const torch::Tensors& batch, RandomKey key) {
                                return model->loss(batch, key);
                              }};
    })(context);
  }

  [[nodiscard]] ModelSpec spec() const override { return model_->spec(); }
  void initialize(const ModelMemory& host) override { model_->initialize(host); }
  void bind(const ModelMemory& device) override { model_->bind(device); }
  std::any prepare(ByteView batch) override { return model_->prepare(batch); }
  [[nodiscard]] bool takes_rounded_weights() const override { return true; }

  PassResult forward(const std::any& batch, const PassContext& pass, Gradients& sums) override {
    sums_ = &sums;
    return on_stream([&] { return model_->forward(batch, pass, *this); });
  }

  PassResult evaluate(const std::any& batch, const PassContext& pass) override {
    return on_stream([&] { return model_->evaluate(batch, pass); });
  }

 private:
  static PassResult on_stream(const std::function<PassResult()>& pass) {
    PassResult result;
    const stand_in::Gpu::Call gpu;
    gpu->run_later(cudaStreamLegacy, [&] {
      const stand_in::Gpu::AtOnce at_once;
      result = pass();
    });
    gpu->drain(cudaStreamLegacy);
    return result;
  }

  [[nodiscard]] double loss_scale() const override { return sums_->loss_scale(); }
  float* of(std::size_t parameter) override { return sums_->of(parameter); }
  void announce(std::size_t /*parameter*/) override {}
  void mark_unused(std::size_t parameter) override { sums_->mark_unused(parameter); }

  std::unique_ptr<transformer::Kernels> kernels_ =
      transformer::make_gpu_kernels(transformer::ampere);
  std::unique_ptr<Model> model_;
  Gradients* sums_ = nullptr;
};

/// The first lines of Multi30k if it is there, or else of the fixture. A token is a word's hash.
std::vector<nmt::Tokens> sentences(const char* multi30k, const char* fixture, int vocabulary) {
  const std::filesystem::path fixtures = FIXTURES;
  const std::filesystem::path real = fixtures / "../../../shared/multi30k" / multi30k;
  std::ifstream file(exists(real) ? real : fixtures / "format-1" / fixture);
  std::vector<nmt::Tokens> all(6);
  for (nmt::Tokens& tokens : all) {
    std::string line;
    std::getline(file, line);
    std::istringstream words(line);
    for (std::string word; words >> word;) {
      tokens.push_back(
          static_cast<nmt::Token>(1 + std::hash<std::string>()(word) % (vocabulary - 1)));
    }
    tokens.push_back(0);
  }
  return all;
}

struct TinyRun {
  std::vector<double> losses;
  TensorMap weights;
};

TinyRun train_tiny(const char* model, CoordinatorOptions options) {
  nmt::ModelConfig config = nmt::ModelConfig::architecture("tiny");
  config.vocabulary = 301;
  config.dropout = config.attention_dropout = config.label_smoothing = 0.1;
  const std::vector sources = sentences("train.en", "source.txt", config.vocabulary);
  const std::vector targets = sentences("train.de", "target.txt", config.vocabulary);
  std::vector<Batch> batches;
  for (std::size_t i = 0; i < sources.size(); i += 2) {
    batches.push_back(nmt::pack_pairs(std::vector<nmt::Corpus::Pair>{
        {sources[i], targets[i]}, {sources[i + 1], targets[i + 1]}}));
  }

  options.optimizer = Adam{.lr = 1e-3};
  options.bucket_bytes = 1 << 20;
  Coordinator replicas({model, config.to_json()}, options);
  TinyRun run;
  for (int update = 0; update < 3; ++update) {
    run.losses.push_back(replicas.step(batches).mean_loss());
    replicas.update();
  }
  run.weights = replicas.model_state();
  return run;
}

TEST(TinyOverTheStandIn, HasTheCpusLossesAndTheSameBitsOn1To3Ranks) {
  const auto on = [](const char* devices) {
    return train_tiny("on_stand_in", {.precision = Precision::bf16, .devices = devices});
  };
  const TinyRun cpu = train_tiny("transformer", {.devices = "cpu", .replicas = 1});
  const TinyRun alone = on("0");
  EXPECT_LT(cpu.losses.back(), cpu.losses.front() - 0.5);
  EXPECT_THAT(alone.losses, testing::Pointwise(testing::DoubleNear(0.01), cpu.losses));
  for (const char* devices : {"0,1", "0,1,2"}) {
    const TinyRun shared = on(devices);
    EXPECT_EQ(shared.losses, alone.losses) << devices;
    EXPECT_TRUE(shared.weights == alone.weights) << devices;
  }
}

TEST(TinyOverTheStandIn, IsRefusedInBf16OnACardBeforeAmpere) {
  const ScopedVariable card("STAND_IN_FAULT", "turing");
  EXPECT_THAT([] { train_tiny("transformer", {.precision = Precision::bf16, .devices = "0"}); },
              fails_with<ReplicaError>("sm_75", "use --precision fp16"));
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  using namespace lockstep;
  const auto on_stand_in = [](const ModelContext& context) {
    return std::make_unique<test::OnStandIn>(context);
  };
  serve_if_replica(
      argc, argv,
      {{"on_stand_in", on_stand_in}, {"transformer", transformer::translation_model()}});
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
