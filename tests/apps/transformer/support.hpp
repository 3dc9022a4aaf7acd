#pragma once

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "apps/nmt/model_config.hpp"
#include "lockstep/torch.hpp"

namespace lockstep::test {

using Inputs = std::vector<at::Tensor>;

inline void expect_close(const at::Tensor& actual, const at::Tensor& expected) {
  ASSERT_EQ(actual.sizes(), expected.sizes());
  const auto scale = expected.abs().max().item<double>();
  EXPECT_LE((actual - expected).abs().max().item<double>(), 2e-5 * scale + 1e-7);
}

inline constexpr nmt::ModelConfig small{
    .encoder = {2, 48, 2}, .decoder = {2, 48, 2}, .width = 32, .vocabulary = 50};

inline nmt::ModelConfig with_pre_norm_and_rdrop(nmt::ModelConfig config) {
  config.norm = nmt::Norm::pre;
  config.start_token = 0;
  config.rdrop_alpha = 3;
  return config;
}

inline torch::Tensors random_batch(const std::vector<std::int64_t>& sources,
                                   const std::vector<std::int64_t>& targets) {
  torch::Tensors batch{{"source_lengths", at::tensor(sources)},
                       {"target_lengths", at::tensor(targets)}};
  for (const std::string side : {"source", "target"}) {
    batch[side] = at::randint(small.vocabulary,
                              {batch[side + "_lengths"].sum().item<std::int64_t>()}, at::kLong);
  }
  return batch;
}

}  // namespace lockstep::test
