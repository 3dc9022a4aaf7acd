#include <ATen/autocast_mode.h>
#include <c10/core/Event.h>
#include <torch/csrc/autograd/autograd.h>

#include "apps/transformer/transformer.hpp"
#include "tests/apps/transformer/support.hpp"
#include "tests/support/backends.hpp"

// What only a real GPU can show.
namespace lockstep::test {
namespace {

using namespace transformer;

TEST(GpuKernels, AgreeWithTheirReferencesForEachPrecisionAndHeadWidth) {
  SKIP_WITHOUT_GPU();
  for (const bool deterministic : {false, true}) {
    at::globalContext().setDeterministicAlgorithms(deterministic, false);
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
      for (const std::int64_t width : {32, 64, 128}) {
        EXPECT_NO_THROW(check_kernels(fused_gpu_kernels(), {at::kCUDA, 0}, type, width))
            << type << ", " << width;
      }
    }
  }
}

/// The result is linear in the values, so this holds only if both passes drop the same weights.
TEST(GpuKernels, DropTheSameFlashAttentionWeightsForwardAndBackward) {
  SKIP_WITHOUT_GPU();
  const at::TensorOptions half = at::device({at::kCUDA, 0}).dtype(at::kHalf);
  const at::Tensor x = at::randn({300, 64}, half);
  const at::Tensor values = at::randn({300, 64}, half).requires_grad_();
  const AttentionPattern pattern{{0, 7, 300}, {0, 7, 300}, 2};
  const AttentionInput input{at::cat({x, x, values}, 1)};
  const at::Tensor result = fused_gpu_kernels().attention(input, pattern, {0.5, 1});
  EXPECT_FALSE(result.equal(fused_gpu_kernels().attention(input, pattern, {})));
  result.backward(result.detach());
  const auto dot = [](const at::Tensor& a, const at::Tensor& b) {
    return (a.to(at::kDouble) * b).sum().item<double>();
  };
  EXPECT_NEAR(dot(values.grad(), values) / dot(result, result), 1, 0.01);
}

/// A model on GPU 0, and a batch that is large enough for LibTorch to split its sums.
class GpuTransformer : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    at::globalContext().setDeterministicAlgorithms(true, false);
    model_.to(gpu_);
  }

  Inputs gradients_in(at::ScalarType type) {
    at::autocast::set_autocast_dtype(at::kCUDA, type);
    at::autocast::set_autocast_enabled(at::kCUDA, type != at::kFloat);
    const at::Tensor loss = model_.loss(batch_, {7}).sum;
    at::autocast::set_autocast_enabled(at::kCUDA, false);
    at::autocast::clear_cache();
    return ::torch::autograd::grad({loss}, model_.parameters());
  }

  at::Device gpu_{at::kCUDA, 0};
  Transformer model_{{.encoder = {1, 64, 2},
                      .decoder = {1, 64, 2},
                      .width = 64,
                      .vocabulary = small.vocabulary,
                      .dropout = 0.1}};
  torch::Tensors batch_ = random_batch({1000, 3, 900, 800, 700}, {700, 1000, 1, 900, 800});
};

TEST_F(GpuTransformer, GivesTheSameBitsEachTime) {
  const std::vector<std::int64_t> captions(300, 19);
  for (const torch::Tensors& batch : {batch_, random_batch(captions, captions)}) {
    batch_ = batch;
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      const Inputs expected = gradients_in(type);
      for (int round = 0; round < 5; ++round) {
        EXPECT_TRUE(std::ranges::equal(gradients_in(type), expected, &at::Tensor::equal)) << type;
      }
    }
  }
}

TEST_F(GpuTransformer, QueuesAWholePassWithoutWaiting) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    gradients_in(type);  // Loading kernels and allocating memory may wait.
    const at::Tensor large = at::zeros({8192, 8192}, gpu_);
    at::Tensor product = at::empty_like(large);
    for (int i = 0; i < 100; ++i) at::mm_out(product, large, large);
    c10::Event ahead(at::kCUDA);
    ahead.record(c10::Stream(c10::Stream::DEFAULT, gpu_));
    gradients_in(type);
    EXPECT_FALSE(ahead.query()) << type;
    ahead.synchronize();
  }
}

}  // namespace
}  // namespace lockstep::test
