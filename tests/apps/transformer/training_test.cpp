// The Transformer on real replicas, in each precision.

#include <algorithm>
#include <cmath>

#include "apps/nmt/jobs.hpp"
#include "apps/nmt/model_config.hpp"
#include "apps/transformer/factory.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

constexpr nmt::ModelConfig one_layer{.encoder = {1, 32, 1},
                                     .decoder = {1, 32, 1},
                                     .width = 32,
                                     .vocabulary = 20,
                                     .dropout = 0.1,
                                     .attention_dropout = 0.05,
                                     .activation_dropout = 0.05};

/// Sentences that count up from a random word, and are their own translation.
Batch counting(RandomKey key) {
  std::vector<std::int64_t> tokens;
  std::vector<std::int64_t> lengths;
  for (std::uint64_t sentence = 0; sentence < 8; ++sentence) {
    const std::uint64_t bits = key.child(sentence).bits;
    lengths.push_back(static_cast<std::int64_t>(3 + bits % 7));
    for (std::int64_t i = 0; i < lengths.back(); ++i) {
      tokens.push_back(static_cast<std::int64_t>((bits >> 32) + i) % one_layer.vocabulary);
    }
  }
  return to_safetensors({{"source", HostTensor::of(tokens)},
                         {"target", HostTensor::of(tokens)},
                         {"source_lengths", HostTensor::of(lengths)},
                         {"target_lengths", HostTensor::of(lengths)}});
}

struct Outcome {
  double loss;  ///< On unseen sentences. Guessing gives 3.
  TensorMap weights;
  std::vector<Bytes> translations;
};

Outcome train(CoordinatorOptions options, const nmt::ModelConfig& config = one_layer) {
  options.optimizer = Adam{.lr = 0.01};
  options.bucket_bytes = 1 << 16;
  Coordinator replicas({"transformer", config.to_json()}, options);
  for (std::uint64_t update = 0; update < 40; ++update) {
    const RandomKey key = RandomKey{1}.child(update);
    replicas.step({counting(key.child(0)), counting(key.child(1)), counting(key.child(2))});
    replicas.update();
  }
  const auto search = [](const nmt::Tokens& source) {
    const nmt::SearchOptions how{
        .beam = 3, .n_best = 2, .samples = source.size() == 3, .sampling = {1.5, 9, 0.9}};
    return nmt::SearchJob{{source, {7, 8}}, 0, how, {{1}, {2}}}.pack();
  };
  return {replicas.evaluate({counting({2})}).mean_loss(), replicas.model_state(),
          replicas.map(nmt::SearchJob::name, {search({17, 18, 19, 0}), search({3, 4, 5})})};
}

class ShortRun : public OnPool {
 protected:
  static void expect_to_learn_to_the_same_bits(Precision precision,
                                               const nmt::ModelConfig& config = one_layer) {
    const Outcome alone = train(Pool{GetParam().backend, 1}.with({.precision = precision}), config);
    EXPECT_LT(alone.loss, 1);
    EXPECT_THAT(nmt::SearchJob::unpack_answer(alone.translations.at(1)),
                testing::ElementsAre(testing::SizeIs(2), testing::SizeIs(2)));
    const Outcome shared = train(on_pool({.precision = precision}), config);
    EXPECT_TRUE(shared.weights == alone.weights);
    EXPECT_EQ(shared.translations, alone.translations);
  }
};
RUN_ON(cpu, Cpu, ShortRun, 2);
RUN_ON(gpu, Gpu, ShortRun, 2);

TEST_P(ShortRun, LearnsToTheSameBitsInFp32) { expect_to_learn_to_the_same_bits(Precision::fp32); }
TEST_P(ShortRun, LearnsToTheSameBitsInBf16) { expect_to_learn_to_the_same_bits(Precision::bf16); }
TEST_P(ShortRun, LearnsToTheSameBitsInFp16) { expect_to_learn_to_the_same_bits(Precision::fp16); }

TEST_P(ShortRun, LearnsToTheSameBitsWithPreNormAndRDrop) {
  nmt::ModelConfig config = one_layer;
  config.norm = nmt::Norm::pre;
  config.rdrop_alpha = 1;
  expect_to_learn_to_the_same_bits(Precision::bf16, config);
}

TEST_P(ShortRun, RoundsItsProductsUnderTf32OnAGpuAndNotOnTheCpu) {
  const auto alone_in = [](Precision precision) {
    return train(Pool{GetParam().backend, 1}.with({.precision = precision}));
  };
  const Outcome tf32 = alone_in(Precision::tf32);
  EXPECT_LT(tf32.loss, 1);
  EXPECT_EQ(tf32.weights == alone_in(Precision::fp32).weights, GetParam().backend == Backend::cpu);
}

TEST_P(ShortRun, LearnsWithReferenceKernelsAndFastReduction) {
  nmt::ModelConfig config = one_layer;
  config.fused_kernels = false;
  const auto options = on_pool({.precision = Precision::bf16, .reduction = Reduction::fast});
  EXPECT_LT(train(options, config).loss, 1);
}

/// Plays a replica on which no weight arrives before the model has asked for it.
class LateWeights final : private Gradients {
 public:
  explicit LateWeights(const nmt::ModelConfig& config)
      : model_(transformer::translation_model()({config.to_json()})) {
    for (const TensorSpec& parameter : model_->spec().parameters) {
      const std::size_t count = byte_size(DType::f32, parameter.shape) / sizeof(float);
      initial_.emplace_back(count);
      bound_.emplace_back(count, NAN);
      gradients_.emplace_back(count);
    }
    model_->initialize(memory_of(initial_));
    model_->bind(memory_of(bound_));
  }

  /// The loss, and the parameters that the pass has awaited.
  std::pair<double, std::vector<std::size_t>> pass() {
    std::vector<std::size_t> awaited;
    const auto await = [&](std::size_t last) {
      awaited.push_back(last);
      for (std::size_t i = 0; i <= last; ++i) std::ranges::copy(initial_[i], bound_[i].begin());
    };
    PassResult result = model_->forward(model_->prepare(counting({1})), {{}, {}, await}, *this);
    if (result.complete) result.complete(result.known);
    return {result.known.loss, awaited};
  }

  [[nodiscard]] const Model& model() const { return *model_; }

 private:
  using Arrays = std::vector<std::vector<float>>;

  static ModelMemory memory_of(Arrays& arrays) {
    ModelMemory memory;
    for (std::vector<float>& array : arrays) memory.parameters.push_back(array.data());
    return memory;
  }

  [[nodiscard]] double loss_scale() const override { return 1; }
  float* of(std::size_t parameter) override { return gradients_[parameter].data(); }
  void announce(std::size_t /*parameter*/) override {}
  void mark_unused(std::size_t /*parameter*/) override {}

  Arrays initial_;
  Arrays bound_;
  Arrays gradients_;
  std::unique_ptr<Model> model_;
};

TEST(Transformer, AwaitsEachLayersWeightsJustBeforeItReadsThem) {
  LateWeights replica(one_layer);
  const auto [loss, awaited] = replica.pass();
  EXPECT_EQ(loss, replica.pass().first);
  EXPECT_TRUE(replica.model().awaits_weights());
  const std::size_t last = replica.model().spec().parameters.size() - 1;
  EXPECT_THAT(awaited, testing::ElementsAre(0, testing::Lt(last), last));

  nmt::ModelConfig pre_norm = one_layer;
  pre_norm.norm = nmt::Norm::pre;
  EXPECT_TRUE(std::isfinite(LateWeights(pre_norm).pass().first));
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  lockstep::serve_if_replica(argc, argv,
                             {{"transformer", lockstep::transformer::translation_model()}});
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
