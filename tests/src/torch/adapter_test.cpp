#include <ATen/autocast_mode.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim.h>

#include "lockstep/coordinator.hpp"
#include "lockstep/files.hpp"
#include "tests/src/torch/models.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

namespace nn = ::torch::nn;
namespace optim = ::torch::optim;
using torch::Tensors;

/// Each word of the config turns on something that an adapter could get wrong.
struct Net : nn::Module {
  explicit Net(std::string words) : config(std::move(words)) {
    register_parameter("tied", first->weight);
    second->bias.set_requires_grad(false);
  }

  [[nodiscard]] bool has(const char* word) const { return config.find(word) != std::string::npos; }

  torch::Loss loss(const Tensors& batch, RandomKey /*key*/) {
    if (has("meddling")) {
      zero_grad();
      second->weight.set_data(second->weight.detach().clone());
    }
    if (has("tidy")) zero_grad(/*set_to_none=*/false);
    if (has("greedy")) at::empty(std::int64_t{1} << 50, batch.at("x").options());
    if (has("clamping")) second->weight.detach().clamp_(-1, 1);
    at::Tensor hidden = first(batch.at("x")).tanh();
    if (has("batchnorm")) hidden = norm(hidden);
    if (has("dropout")) hidden = dropout(hidden);
    const at::Tensor error = second(hidden).matmul(first->weight) - batch.at("y");
    if (has("detached")) return {error.detach().square().sum(), error.size(0)};
    return {error.square().sum(), error.size(0), {{"absolute", error.abs().sum()}}};
  }

  std::string config;
  nn::Linear first = register_module("first", nn::Linear(30, 70));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(70));
  nn::Dropout dropout = register_module("dropout", nn::Dropout(0.3));
  nn::Linear second = register_module("second", nn::Linear(70, 70));
};

std::vector<Tensors> make_batches(int update, const std::vector<std::int64_t>& sizes) {
  at::manual_seed(100 + update);
  std::vector<Tensors> list;
  list.reserve(sizes.size());
  for (const std::int64_t size : sizes)
    list.push_back({{"x", at::randn({size, 30})}, {"y", at::randn({size, 30})}});
  return list;
}

Tensors union_of(const std::vector<Tensors>& list) {
  Tensors all = list.front();
  for (const Tensors& batch : std::span(list).subspan(1)) {
    for (auto& [name, tensor] : all) tensor = at::cat({tensor, batch.at(name)});
  }
  return all;
}

struct Recipe {
  const char* name;
  Optimizer ours;
  std::function<std::unique_ptr<optim::Optimizer>(std::vector<at::Tensor>)> theirs;
  double clip_norm = 0;
};

template <class Theirs>
auto with(const auto& options) {
  return [options](const std::vector<at::Tensor>& parameters) {
    return std::make_unique<Theirs>(parameters, options);
  };
}

std::vector<Recipe> recipes() {
  return {
      {"Sgd", Sgd{.lr = 0.01}, with<optim::SGD>(optim::SGDOptions(0.01))},
      {"ClippedMomentum", Sgd{.lr = 0.05, .momentum = 0.9, .weight_decay = 0.1},
       with<optim::SGD>(optim::SGDOptions(0.05).momentum(0.9).weight_decay(0.1)), 0.5},
      {"Nesterov", Sgd{.lr = 0.01, .momentum = 0.8, .nesterov = true},
       with<optim::SGD>(optim::SGDOptions(0.01).momentum(0.8).nesterov(true))},
      {"Adam", Adam{.lr = 0.003, .beta2 = 0.98, .eps = 1e-4, .weight_decay = 0.1},
       with<optim::Adam>(optim::AdamOptions(0.003).betas({0.9, 0.98}).eps(1e-4).weight_decay(0.1))},
      {"ClippedAdamW", AdamW{.lr = 0.003, .eps = 1e-4, .weight_decay = 0.3},
       with<optim::AdamW>(optim::AdamWOptions(0.003).eps(1e-4).weight_decay(0.3)), 0.5},
      {"AmsGrad", Adam{.lr = 0.003, .beta2 = 0.5, .eps = 1e-4, .amsgrad = true},
       with<optim::Adam>(optim::AdamOptions(0.003).betas({0.9, 0.5}).eps(1e-4).amsgrad(true))},
      {"AmsGradW", AdamW{.lr = 0.003, .beta2 = 0.5, .eps = 1e-4, .amsgrad = true},
       with<optim::AdamW>(optim::AdamWOptions(0.003).betas({0.9, 0.5}).eps(1e-4).amsgrad(true))},
      {"Adagrad", Adagrad{.lr_decay = 0.1, .weight_decay = 0.1, .initial_accumulator_value = 0.01},
       with<optim::Adagrad>(
           optim::AdagradOptions(0.01).lr_decay(0.1).weight_decay(0.1).initial_accumulator_value(
               0.01))}};
}

/// Trains on replicas, and in this process on the union of each update's batches.
void expect_agreement(const Recipe& recipe, const std::string& config, CoordinatorOptions options,
                      const std::vector<std::int64_t>& sizes) {
  at::manual_seed(1);
  Net alone(config);
  options.optimizer = recipe.ours;
  options.clip_norm = recipe.clip_norm;
  options.bucket_bytes = 8192;
  Coordinator replicas({"net", config}, options);
  replicas.set_model_state(torch::state_of(alone));

  std::vector<at::Tensor> parameters = alone.parameters();
  parameters.erase(parameters.begin());  // The tied one, which is listed again.
  const auto optimizer = recipe.theirs(parameters);
  for (int update = 0; update < 12; ++update) {
    const std::vector<Tensors> batches = make_batches(update, sizes);
    BatchResult result = replicas.step(packed(batches));
    const double norm = replicas.update().grad_norm;

    optimizer->zero_grad();
    const torch::Loss loss = alone.loss(union_of(batches), {});
    (loss.sum / loss.sample_size).backward();
    const double limit = recipe.clip_norm > 0 ? recipe.clip_norm : 1e30;
    EXPECT_NEAR(norm / nn::utils::clip_grad_norm_(parameters, limit), 1, 1e-4);
    EXPECT_NEAR(result.loss / loss.sum.item<double>(), 1, 1e-5);
    EXPECT_NEAR(result.metrics["absolute"] / loss.metrics.at("absolute").item<double>(), 1, 1e-5);
    optimizer->step();
  }

  Net trained(config);
  torch::load_state(trained, replicas.model_state());
  for (const auto& [ours, theirs] :
       {std::pair(trained.named_parameters(), alone.named_parameters()),
        std::pair(trained.named_buffers(), alone.named_buffers())}) {
    for (const auto& item : theirs) {
      EXPECT_LT((ours[item.key()] - item.value()).abs().max().item<double>(), 2e-6) << item.key();
    }
  }
}

class AnyOptimizer : public testing::TestWithParam<Recipe> {};
INSTANTIATE_TEST_SUITE_P(Torch, AnyOptimizer, testing::ValuesIn(recipes()),
                         [](const auto& each) { return each.param.name; });

TEST_P(AnyOptimizer, AgreesWithTorchOptimOnBatchesOf10And1000) {
  expect_agreement(GetParam(), "", {.devices = "cpu", .replicas = 2}, {10, 1000, 33});
}

TEST(GpuTorch, AgreesWithTorchOptimOnTheCpu) {
  SKIP_WITHOUT_GPU();
  for (const Recipe& recipe : recipes()) {
    SCOPED_TRACE(recipe.name);
    expect_agreement(recipe, "", Pool{Backend::gpu, 2}.with(), {10, 1000, 33});
  }
}

TEST(Torch, AgreesWithTorchOptimUnderFastReduction) {
  for (const char* config : {"", "meddling"}) {
    expect_agreement(recipes().front(), config,
                     {.reduction = Reduction::fast, .devices = "cpu", .replicas = 2},
                     {5, 6, 7, 8, 9});
  }
}

/// A cast of the weights that outlived an update would show in the second loss.
void expect_autocast(Precision precision, const std::string& config) {
  Coordinator replicas(
      {"net", config},
      {.optimizer = Sgd{.lr = 0.01}, .precision = precision, .devices = "cpu", .replicas = 1});
  for (int update = 0; update < 2; ++update) {
    Net alone("");
    torch::load_state(alone, replicas.model_state());
    const std::vector<Tensors> batch = make_batches(update, {4});
    const auto plain = alone.loss(batch[0], {}).sum.item<double>();
    at::autocast::set_autocast_dtype(at::kCPU, torch::scalar_type(precision));
    at::autocast::set_autocast_enabled(at::kCPU, true);
    const at::Tensor cast = alone.loss(batch[0], {}).sum;
    at::autocast::set_autocast_enabled(at::kCPU, false);
    at::autocast::clear_cache();

    EXPECT_NE(cast.item<double>(), plain);
    EXPECT_EQ(replicas.step(packed(batch)).loss, cast.item<double>());
    const double scale = replicas.update().loss_scale;
    (cast * scale).backward();
    const at::NoGradGuard no_grad;
    for (const at::Tensor& parameter :
         {alone.first->weight, alone.first->bias, alone.second->weight}) {
      parameter.sub_(parameter.grad(), 0.01 / 4 / scale);
    }
    // Rounded weights skip the cast at which autocast rounds the sum of a tied one's gradients.
    expect_close(replicas.model_state(), alone, config.empty() ? 1e-6 : 5e-4);
  }
}

TEST(Torch, ComputesAsAutocastDoesOnTheCurrentWeights) {
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    for (const char* config : {"", "rounded"}) expect_autocast(precision, config);
  }
}

TEST(Torch, LowersTheLossScaleUntilFp16HoldsTheGradient) {
  const std::vector<Batch> batches = packed(make_batches(0, {4, 9}));
  const auto first_applied = [&](Precision precision) {
    Coordinator replicas(
        {"net"},
        {.precision = precision, .loss_scaling = {1 << 20}, .devices = "cpu", .replicas = 2});
    UpdateResult result;
    while (result.updates.applied == 0 && result.updates.attempted < 20) {
      replicas.step(batches);
      result = replicas.update();
    }
    return result;
  };
  const UpdateResult half = first_applied(Precision::fp16);
  EXPECT_LT(half.loss_scale, 1 << 16);
  EXPECT_NEAR(half.grad_norm / first_applied(Precision::fp32).grad_norm, 1, 2e-3);
}

TEST(Torch, KeepsBatchNormStatisticsAsOneProcessDoes) {
  expect_agreement(recipes().front(), "batchnorm", {.devices = "cpu", .replicas = 2}, {50});
}

TEST(Torch, MendsParametersAndGradientsThatWereMoved) {
  expect_agreement(recipes().front(), "meddling", {.devices = "cpu", .replicas = 2}, {5, 6, 7});
}

TEST(Torch, KeepsAPendingGradientOutOfAnEvaluationsReach) {
  const auto state_after = [](const char* config) {
    Coordinator replicas({"net", config}, {.devices = "cpu", .replicas = 1});
    replicas.step(packed(make_batches(0, {4})));
    replicas.evaluate(packed(make_batches(1, {4})));
    replicas.update();
    return replicas.model_state();
  };
  EXPECT_TRUE(state_after("tidy") == state_after(""));
  EXPECT_TRUE(state_after("tidy lends") == state_after(""));
}

TEST(Torch, LeavesAModuleItsGradientsAfterAPass) {
  Coordinator replicas({"net", ""}, {.devices = "cpu", .replicas = 1});
  replicas.step(packed(make_batches(0, {4})));
  const Tensors reply = torch::from_batch(replicas.map("gradient", {torch::to_batch({})}).at(0));
  EXPECT_GT(reply.at("norm").item<float>(), 0);
}

class TorchOnPool : public OnPool {};
RUN_ON(cpu, Cpu, TorchOnPool, 3);
RUN_ON(gpu, Gpu, TorchOnPool, 3);

TEST_P(TorchOnPool, GivesTheBitsOfOneReplicaWithStockDropout) {
  const auto state_after = [](int count, std::uint64_t seed) {
    Coordinator replicas({"net", "dropout batchnorm"},
                         Pool{GetParam().backend, count}.with({.seed = seed}));
    for (int update = 0; update < 3; ++update) {
      replicas.step(packed(make_batches(update, {4, 9, 5, 7, 3})));
      replicas.update();
    }
    return replicas.model_state();
  };
  const TensorMap expected = state_after(1, 1);
  EXPECT_TRUE(state_after(GetParam().replicas, 1) == expected);
  EXPECT_FALSE(state_after(1, 2) == expected);
}

TEST_P(TorchOnPool, TellsRunningOutOfMemoryFromOtherErrors) {
  Coordinator replicas({"net", "greedy"}, Pool{GetParam().backend, 1}.with());
  EXPECT_THAT([&] { replicas.step(packed(make_batches(0, {4}))); },
              fails_with<BatchOutOfMemory>("replica 0", "to allocate"));
}

TEST(Torch, NamesAParameterThatTheModuleWritesTo) {
  Coordinator replicas({"net", "clamping"}, {.devices = "cpu", .replicas = 1});
  EXPECT_THAT([&] { replicas.step(packed(make_batches(0, {4}))); },
              fails_with<ReplicaError>("wrote to its parameter 'second.weight'"));
}

TEST(Torch, ReportsLibTorchsErrorWithoutItsStackTrace) {
  Coordinator replicas({"net"}, {.devices = "cpu", .replicas = 1});
  EXPECT_THAT([&] { replicas.step({torch::to_batch({{"x", at::ones({2, 3})}})}); },
              testing::ThrowsMessage<ReplicaError>(testing::EndsWith("(2x3 and 30x70)")));
}

TEST(Torch, ListsTheKeysOfABatchThatLacksOne) {
  Coordinator replicas({"net"}, {.devices = "cpu", .replicas = 1});
  const Batch batch = torch::to_batch({{"x", at::ones({2, 30})}, {"Y", at::ones({2, 30})}});
  const auto listed = fails_with<ReplicaError>("the keys of the batch are ['Y', 'x']");
  EXPECT_THAT([&] { replicas.step({batch}); }, listed);
  EXPECT_THAT([&] { replicas.evaluate({batch}); }, listed);
}

TEST(Torch, RefusesAnUpdateOfADetachedLoss) {
  Coordinator replicas({"net", "detached"}, {.devices = "cpu", .replicas = 2});
  EXPECT_GT(replicas.evaluate(packed(make_batches(0, {4}))).loss, 0);
  replicas.step(packed(make_batches(0, {4, 5})));
  EXPECT_THAT([&] { replicas.update(); },
              fails_with<ReplicaError>("no parameter got a gradient", "detached"));
}

TEST(Torch, DoesNotBreakTheRemovalOfAnOldDirectory) {
  const TemporaryDirectory folder;
  for (const char* name : {"old", "new"}) write_directory(folder / "replaced", {{name, {}}});
  EXPECT_FALSE(std::filesystem::exists(folder / "replaced/old"));
  EXPECT_FALSE(std::filesystem::exists(folder / "replaced.lockstep.partial"));
}

TEST(Torch, RefusesTheStateOfAnotherModule) {
  Net net("");
  EXPECT_THAT([&] { torch::load_state(*net.first, torch::state_of(*net.second)); },
              fails_with<UsageError>("'weight'", "[70, 70]", "[70, 30]"));
}

}  // namespace

ModelRegistry adapter_models() {
  const auto build = [](const std::string& config) {
    const auto net = std::make_shared<Net>(config);
    const auto gradient = [net](const Tensors& /*arguments*/, Peers& /*peers*/) {
      return Tensors{{"norm", net->first->weight.grad().norm()}};
    };
    return torch::Trainable{.module = net,
                            .loss = std::bind_front(&Net::loss, net),
                            .takes_rounded_weights = net->has("rounded"),
                            .calls = {{"gradient", gradient}},
                            .lends_gradients = net->has("lends")};
  };
  return {{"net", torch::model(build)}};
}

}  // namespace lockstep::test
