// The model's GPU kernels against their references. This file is built twice: for a GPU, and for
// the emulator, which runs the same kernels on CPU tensors in both orders of their threads.

#include <ATen/ATen.h>

#include "apps/nmt/search.hpp"
#include "apps/transformer/cached_decoder.hpp"
#include "apps/transformer/kernels/cuda/operations.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"

#ifdef LOCKSTEP_EMULATED
#include "tests/emulator/fibres.hpp"
#include "tests/stand_in/gpu.hpp"
#endif

namespace lockstep::test {
namespace {

using namespace transformer;
using TensorList = std::vector<at::Tensor>;
using Computation = std::function<at::Tensor(const Kernels&, const TensorList&)>;

constexpr int turing = 75;
constexpr std::array all_types{at::kFloat, at::kBFloat16, at::kHalf};

/// The parameter says whether the emulator runs the threads in reverse.
class CudaKernels : public testing::TestWithParam<bool> {
 protected:
#ifdef LOCKSTEP_EMULATED
  void SetUp() override { emulator::settings = {.reversed = GetParam()}; }
  stand_in::Gpu::AtOnce at_once_;
  at::Device device_ = at::kCPU;
  std::unique_ptr<Kernels> kernels_ = make_gpu_kernels(ampere);
#else
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    at::globalContext().setDeterministicAlgorithms(true, false);
    kernels_ = make_gpu_kernels(gpu_capability());
  }
  at::Device device_{at::kCUDA, 0};
  std::unique_ptr<Kernels> kernels_;
#endif

  /// The result, and each input's gradient for a fixed random one of the result.
  static TensorList run(const Computation& compute, const Kernels& kernels, TensorList inputs) {
    for (at::Tensor& input : inputs) input = input.detach().requires_grad_();
    TensorList results{compute(kernels, inputs)};
    at::manual_seed(2);
    results[0].backward(at::randn(results[0].sizes()).to(at::kBFloat16).to(results[0].options()));
    for (const at::Tensor& input : inputs) results.push_back(input.grad());
    for (at::Tensor& result : results) result = result.detach().to(at::kCPU, at::kFloat);
    return results;
  }

  /// The reference runs in 32 bits on the CPU. The first input has the type to compute in.
  void expect_agreement(const TensorList& inputs, const Computation& compute) const {
    TensorList exact;
    TensorList placed;
    for (const at::Tensor& input : inputs) {
      exact.push_back(input.to(at::kFloat));
      placed.push_back(input.to(device_));
    }
    const at::ScalarType type = inputs[0].scalar_type();
    const double tolerance = type == at::kFloat ? 1e-4 : type == at::kHalf ? 3e-3 : 2e-2;
    const TensorList expected = run(compute, reference_kernels(), exact);
    const TensorList actual = run(compute, *kernels_, placed);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LE((actual[i] - expected[i]).abs().max().item<double>(),
                tolerance * expected[i].abs().max().item<double>())
          << type << ", tensor " << i << " of " << expected[i].sizes();
    }
  }

  /// Lengths lie on both sides of a tile's border, and one sentence has no queries.
  void expect_attention(at::ScalarType type, std::int64_t head_width) const {
    const Offsets queries{0, 1, 17, 17, 34, 39};
    const Offsets keys{0, 33, 34, 36, 52, 67};
    const std::int64_t width = 3 * head_width;
    expect_agreement({at::randn({39, width}, type), at::randn({67, 2 * width}, type)},
                     [&](const Kernels& with, const TensorList& in) {
                       return with.attention({in[0], in[1]}, {queries, keys, 3}, {0.3, 5});
                     });
    expect_agreement({at::randn({67, 3 * width}, type)},
                     [&](const Kernels& with, const TensorList& in) {
                       return with.attention({in[0]}, {keys, keys, 3, true}, {});
                     });
  }

  void expect_sublayer(at::ScalarType type, std::int64_t rows, std::int64_t width) const {
    const auto weights = [&](at::IntArrayRef shape) { return at::randn(shape, type); };
    const TensorList inputs{weights({rows, 16}),          weights({width, 16}), weights(width),
                            at::randn({rows, width}) + 5, weights(width),       at::randn(width)};
    for (const bool pre_norm : {false, true}) {
      expect_agreement(inputs, [pre_norm](const Kernels& with, const TensorList& in) {
        const Hidden x = pre_norm ? Hidden{.exact = {}, .sum = in[3]} : Hidden{in[3]};
        const Hidden y = with.add_and_norm(in[0], {in[1], in[2]}, {0.3, 9}, x, {in[4], in[5]});
        return pre_norm ? sum_of(y) + y.sum : sum_of(y);
      });
    }
  }

  static at::Tensor sum_of(const Hidden& x) {
    return x.exact + (x.rounded.defined() ? x.rounded : x.exact);
  }
};

#ifdef LOCKSTEP_EMULATED
INSTANTIATE_TEST_SUITE_P(Emulated, CudaKernels, testing::Bool());
#else
INSTANTIATE_TEST_SUITE_P(Gpu, CudaKernels, testing::Values(false));
#endif

TEST_P(CudaKernels, PassTheStartUpCheckInEachPrecision) {
  for (const at::ScalarType type : all_types) {
    EXPECT_NO_THROW(check_kernels(*kernels_, device_, type, 16)) << type;
  }
}

TEST_P(CudaKernels, AttendOnTensorCoresWithHeadsOfAnyWidthUpTo128) {
  at::manual_seed(1);
  for (const std::int64_t head_width : {8, 32, 40, 64, 72, 128}) {
    for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) expect_attention(type, head_width);
  }
}

TEST_P(CudaKernels, AttendInFp32AndWithHeadsOver256AndBeforeAmpere) {
  at::manual_seed(1);
  expect_attention(at::kFloat, 72);
  expect_attention(at::kBFloat16, 264);
  kernels_ = make_gpu_kernels(turing);
  expect_attention(at::kHalf, 24);
}

/// With equal weights and values of 1, a result is the share of its weights that is kept, scaled.
TEST_P(CudaKernels, DropTheWeightsOfALongSentenceAtTheMasksRate) {
  at::manual_seed(1);
  const at::Tensor result = kernels_->attention({at::ones({400, 24}).to(device_, at::kHalf)},
                                                {{0, 400}, {0, 400}}, {0.2, 1});
  EXPECT_NEAR(result.to(at::kDouble).mean().item<double>(), 1, 0.01);
  EXPECT_NEAR(result.to(at::kDouble).std().item<double>(), std::sqrt(0.2 / 0.8 / 400), 0.004);
}

TEST_P(CudaKernels, AddAndNormAtAnyWidthAndAnyNumberOfRows) {
  at::manual_seed(1);
  for (const at::ScalarType type : all_types) {
    for (const std::int64_t width : {8, 37, 136, 2048, 2056}) expect_sublayer(type, 7, width);
    expect_sublayer(type, 1, 40);
  }
  expect_sublayer(at::kBFloat16, 4'501, 16);  // There are more rows than the bands take at once.
}

TEST_P(CudaKernels, TakeALayersGradientThroughItsRelu) {
  at::manual_seed(1);
  for (const at::ScalarType type : all_types) {
    for (const auto& [rows, width] : {std::pair(1, 8), {13, 37}, {30, 520}, {4'501, 16}}) {
      // Whole numbers and a half, so that no rounding takes a sum to the other side of zero.
      const TensorList inputs{at::randn({rows, 21}, type).round(), at::randn({width, 21}).round(),
                              at::randn(width).round() + 0.5};
      for (const bool rectified : {false, true}) {
        expect_agreement(inputs, [&](const Kernels& with, const TensorList& in) {
          return with.linear(in[0], {in[1], in[2]}, rectified);
        });
      }
    }
  }
}

TEST_P(CudaKernels, EmbedFrequentTokensAndTheStart) {
  at::manual_seed(1);
  InputTokens input;
  for (int row = 0; row < 150; ++row) {
    input.tokens.push_back(row % 3 > 0 ? 49 : row % 31 - 1);
    input.positions.push_back(row % 11);
  }
  for (const at::ScalarType type : all_types) {
    for (const at::Tensor& start : {at::Tensor(), at::randn(520)}) {
      const at::Tensor sinusoids = at::randn({11, 520});
      expect_agreement({at::randn({50, 520}, type)},
                       [&](const Kernels& with, const TensorList& in) {
                         const at::Device device = in[0].device();
                         const InputLayer layer{in[0], sinusoids.to(device), 2.5,
                                                start.defined() ? start.to(device) : start};
                         return sum_of(with.embed(layer, input, {0.2, 3}, type));
                       });
    }
  }
}

TEST_P(CudaKernels, RefuseATokenOrAPositionThatHasNoRow) {
  const InputLayer layer{at::zeros({5, 8}, device_), at::zeros({3, 8}, device_)};
  for (const InputTokens& input : {InputTokens{{5}, {0}}, {{-2}, {0}}, {{0}, {3}}, {{0, 1}, {0}}}) {
    EXPECT_THROW(std::ignore = kernels_->embed(layer, input, {}, at::kFloat), c10::Error);
  }
}

TEST_P(CudaKernels, GiveTheLossForAnyVocabulary) {
  at::manual_seed(1);
  for (const at::ScalarType type : all_types) {
    for (const std::int64_t classes : {3, 2'048, 58'101}) {
      const at::Tensor labels = at::tensor({std::int64_t{0}, classes / 2, classes - 1});
      const at::Tensor bias = at::randn(classes, type).to(at::kFloat);
      expect_agreement({at::randn({3, 8}, type), at::randn({classes, 8}, type) / 4},
                       [&](const Kernels& with, const TensorList& in) {
                         const at::Device device = in[0].device();
                         const Losses losses = with.output_loss(in[0], {in[1], bias.to(device)},
                                                                {labels.to(device), 0.1});
                         return at::stack({losses.smoothed, losses.nll});
                       });
    }
  }
}

TEST_P(CudaKernels, GiveTheLossWithATeacherAndWithTwoPasses) {
  at::manual_seed(1);
  for (const at::ScalarType type : all_types) {
    for (const auto& [classes, count] : {std::pair(3, 3), {2'051, 128}}) {
      const auto [logs, best] = at::randn({3, classes}).log_softmax(1).topk(count);
      for (const auto& [consistency, weight] : {std::pair(0.0, 0.6), {2.5, 0.0}, {10.0, 1.0}}) {
        const Targets targets{
            best.select(1, 1).contiguous(), 0.1, consistency, weight, {logs, best}};
        expect_agreement(
            {at::randn({3 * targets.passes(), 8}, type), at::randn({classes, 8}, type) / 2},
            [&](const Kernels& with, const TensorList& in) {
              Targets placed = targets;
              for (at::Tensor* each :
                   {&placed.labels, &placed.teacher.classes, &placed.teacher.log_probabilities})
                *each = each->to(in[0].device());
              const Losses losses = with.output_loss(in[0], {in[1]}, placed);
              return at::stack({losses.smoothed, losses.nll});
            });
      }
    }
  }
}

/// With 50,000 classes most of the logits' gradient is below fp16's smallest normal number.
TEST_P(CudaKernels, KeepTheSmallGradientsOfALargeVocabularyInFp16) {
  at::manual_seed(1);
  const at::Tensor hidden = at::randn({1, 8}).to(device_, at::kHalf);
  const at::Tensor weights = (at::randn({50'000, 8}) / 4).to(at::kHalf).to(device_, at::kFloat);
  const auto gradient_with = [&](const Kernels& kernels, at::ScalarType type) {
    const at::Tensor embedding = weights.clone().requires_grad_();
    kernels.output_loss(hidden.to(type), {embedding}, {at::zeros(1, at::kLong).to(device_)})
        .smoothed.backward();
    return embedding.grad();
  };
  const at::Tensor ratio =
      gradient_with(*kernels_, at::kHalf) / gradient_with(reference_kernels(), at::kFloat);
  EXPECT_LT((ratio - 1).abs().max().item<double>(), 3e-3);
}

TEST_P(CudaKernels, GiveNanForALabelThatIsNoClass) {
  const auto loss = [&](std::int64_t label) {
    return kernels_
        ->output_loss(at::ones({1, 8}, device_), {at::ones({5, 8}, device_)},
                      {at::tensor(label).to(device_), 0.1})
        .smoothed.item<double>();
  };
  EXPECT_NEAR(loss(4), std::log(5), 1e-5);
  EXPECT_TRUE(std::isnan(loss(5)));
  EXPECT_TRUE(std::isnan(loss(-1)));
}

TEST_P(CudaKernels, FindTheClassesThatAStableSortPutsFirst) {
  at::manual_seed(1);
  for (const auto& [classes, count] : {std::pair(3, 3), {203, 10}, {5'001, 40}}) {
    // Whole numbers give many equal logits, and all of them lie below the padding's zero.
    const at::Tensor hidden = at::randn({4, 8}).round();
    const OutputLayer layer{at::randn({classes, 8}).round(), at::full(classes, -50.0F)};
    const auto [values, places] = log_probabilities(hidden, layer).sort(/*stable=*/true, 1, true);
    const BestClasses best = kernels_->best_classes(
        hidden.to(device_), {layer.embedding.to(device_), layer.bias.to(device_)}, count);
    EXPECT_TRUE(best.classes.cpu().equal(places.narrow(1, 0, count)));
    EXPECT_TRUE(best.log_probabilities.cpu().allclose(values.narrow(1, 0, count), 0, 1e-4));
  }
  const BestClasses broken =
      kernels_->best_classes(at::full({1, 8}, NAN, device_), {at::ones({9, 8}, device_)}, 2);
  EXPECT_TRUE(broken.log_probabilities.isnan().all().item<bool>());
}

TEST_P(CudaKernels, DrawAsTheCpuDoesFromLogitsThatHalfPrecisionWouldTie) {
  at::manual_seed(1);
  const at::Tensor hidden = at::randn({4, 8}).round();
  const OutputLayer layer{at::randn({203, 8}).round() / 64, at::full(203, 100.0F)};
  const std::vector uniforms{0.01, 0.3, 0.6, 0.99};
  const Draw draw{.temperature = 0.125, .top_k = 9, .top_p = 0.9, .banned = 3};
  const BestClasses drawn =
      kernels_->draw_classes(hidden.to(device_, at::kBFloat16),
                             {layer.embedding.to(device_), layer.bias.to(device_)}, draw, uniforms);
  EXPECT_TRUE(drawn.classes.cpu().equal(
      fused_cpu_kernels().draw_classes(hidden, layer, draw, uniforms).classes));
}

TEST_P(CudaKernels, TranslateAsTheReferenceKernelsDo) {
  const auto translations = [](const Kernels& kernels, at::Device device) {
    at::manual_seed(1);
    Transformer model({.encoder = {1, 24, 2}, .decoder = {2, 24, 2}, .width = 16, .vocabulary = 11},
                      &kernels);
    model.to(device);
    const std::vector<nmt::Tokens> sources{{5, 0}, {7, 8, 9, 10, 0}, {0}};
    std::vector<nmt::Tokens> all;
    for (const nmt::Tokens& shortlist : {nmt::Tokens(), {0, 3, 4, 9, 10}}) {
      for (const nmt::NBest& list :
           beam_search(*cached_decoder(Ensemble(model), shortlist), sources, 0, {3, 2})) {
        for (const nmt::Hypothesis& hypothesis : list) all.push_back(hypothesis.tokens);
      }
    }
    return all;
  };
  EXPECT_EQ(translations(*kernels_, device_), translations(reference_kernels(), at::kCPU));
}

#ifdef LOCKSTEP_EMULATED

TEST_P(CudaKernels, GiveAnotherResultWithoutOneOfTheirBarriers) {
  const auto sublayer = [&] {
    at::manual_seed(1);
    const Affine layer{at::randn({256, 8}), at::randn(256)};
    const Affine norm{at::ones(256), at::zeros(256)};
    return kernels_->add_and_norm(at::randn({9, 8}), layer, {}, {at::randn({9, 256})}, norm).exact;
  };
  const at::Tensor expected = sublayer();
  EXPECT_TRUE(sublayer().equal(expected));
  for (const int barrier : {0, 1, 2}) {
    emulator::settings.skipped_barrier = barrier;
    EXPECT_FALSE(sublayer().equal(expected)) << barrier;
  }
  EXPECT_THAT([&] { check_kernels(*kernels_, device_, at::kBFloat16, 16); },
              fails_with<Error>("fails its check", "off by", "--kernels reference"));
}

TEST(CudaAttention, IsChosenByTheCardTheTypeTheHeadAndTheSentences) {
  using enum gpu::AttentionKernel;
  const AttentionPattern captions{{0, 12, 60}, {0, 14, 55}};
  const AttentionPattern paragraphs{{0, 300, 310}, {0, 280, 300}};
  EXPECT_EQ(gpu::choose_attention(90, at::kBFloat16, 64, captions), mma);
  EXPECT_EQ(gpu::choose_attention(80, at::kHalf, 256, paragraphs), flash);
  EXPECT_EQ(gpu::choose_attention(90, at::kHalf, 64, {{0, 300, 300}, {0, 280, 300}}), mma);
  EXPECT_EQ(gpu::choose_attention(90, at::kHalf, 136, captions), plain);
  EXPECT_EQ(gpu::choose_attention(90, at::kHalf, 264, paragraphs), plain);
  EXPECT_EQ(gpu::choose_attention(90, at::kFloat, 64, paragraphs), plain);
  EXPECT_EQ(gpu::choose_attention(turing, at::kHalf, 64, paragraphs), plain);
}
#endif

}  // namespace
}  // namespace lockstep::test
