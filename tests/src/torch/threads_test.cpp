#include <torch/nn/modules/linear.h>

#include <ATen/Parallel.h>

#include "tests/src/torch/models.hpp"

namespace lockstep::test {
namespace {

TEST(Torch, LendsItsOwnThreadsAndTellsItsArithmetic) {
  const int threads_before = at::get_num_threads();
  const auto build = [](const std::string& /*config*/) {
    return torch::Trainable{.module = ::torch::nn::Linear(1, 1).ptr(),
                            .loss = [](const torch::Tensors&, RandomKey) { return torch::Loss{}; },
                            .arithmetic = {"mine", true}};
  };
  const std::unique_ptr<Model> model = torch::model(build)({.threads = 3});
  EXPECT_EQ(model->arithmetic().name, "mine");
  EXPECT_TRUE(model->arithmetic().portable);

  std::vector<int> numbers_in_pool(3, -1);
  model->parallel_for(3, [&](int task) { numbers_in_pool[task] = at::get_thread_num(); });
  EXPECT_EQ(numbers_in_pool, (std::vector{0, 1, 2}));
  at::set_num_threads(threads_before);
}

}  // namespace
}  // namespace lockstep::test
