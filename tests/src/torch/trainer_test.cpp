// Several optimizers, schedules and extensions on a LibTorch model.

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim.h>

#include "lockstep/lockstep.hpp"
#include "tests/src/torch/models.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

namespace nn = ::torch::nn;
namespace optim = ::torch::optim;
using torch::Tensors;

/// Its generator is wide enough for an optimizer of the user's to get it in several slices.
struct Gan : nn::Module {
  static nn::Sequential layers(std::int64_t hidden, std::int64_t outputs) {
    return nn::Sequential(nn::Linear(2, hidden), nn::Tanh(), nn::Linear(hidden, outputs));
  }

  at::Tensor fake(const at::Tensor& real) { return generator->forward(at::randn_like(real)); }

  torch::Loss discriminator_loss(const Tensors& batch, RandomKey /*key*/) {
    const at::Tensor& real = batch.at("real");
    const at::Tensor scores = discriminator->forward(real);
    const at::Tensor loss =
        at::softplus(-scores) + at::softplus(discriminator->forward(fake(real)));
    return {loss.sum(), real.size(0), {}, {{"first", real.select(1, 0)}}};
  }

  torch::Loss generator_loss(const Tensors& batch, RandomKey /*key*/) {
    const at::Tensor& real = batch.at("real");
    return {at::softplus(-discriminator->forward(fake(real))).sum(), real.size(0)};
  }

  nn::Sequential generator = register_module("generator", layers(9001, 2));
  nn::Sequential discriminator = register_module("discriminator", layers(8, 1));
};

void rms_prop(const torch::TensorSlice& slice) {
  const double alpha = slice.options.at("alpha");
  slice.state[0].mul_(alpha).addcmul_(slice.gradient, slice.gradient, 1 - alpha);
  slice.weights.addcdiv_(slice.gradient, slice.state[0].sqrt() + 1e-3, -slice.lr);
}

torch::Trainable make_gan(const std::string& config) {
  const auto gan = std::make_shared<Gan>();
  torch::Trainable trainable{
      .module = gan,
      .loss = std::bind_front(&Gan::discriminator_loss, gan),
      .objectives = {{"generator", std::bind_front(&Gan::generator_loss, gan)}},
      .optimizers = {{"rms_prop", rms_prop}}};
  if (config != "extended") return trainable;
  trainable.calls["judge"] = [gan](const Tensors& arguments, Peers& peers) {
    const at::Tensor mine = gan->discriminator->forward(arguments.at("real")) * peers.rank();
    return Tensors{
        {"sum",
         torch::from_host(peers.push_pull("scores", torch::to_host(mine), Combine::sum).get())}};
  };
  trainable.before_step = [](const Tensors& gradients) {
    Metrics sums;
    for (const auto& [name, gradient] : gradients) sums[name] = gradient.sum().item<double>();
    return sums;
  };
  trainable.evaluate_set = [](std::span<const Tensors> batches, RandomKey /*key*/) {
    std::vector<at::Tensor> all;
    for (const Tensors& batch : batches) all.push_back(batch.at("real"));
    return BatchResult{at::cat(all).median().item<double>(), 1};
  };
  return trainable;
}

/// Six batches an epoch, of unequal sizes.
struct Points : DataSource {
  static Tensors tensors(std::int64_t epoch, std::int64_t index) {
    at::manual_seed(epoch * 100 + index);
    return {{"real", at::randn({3 + index % 3, 2}) + 2}};
  }

  std::int64_t batch_count(std::int64_t /*epoch*/) override { return 6; }
  Batch batch(std::int64_t epoch, std::int64_t index) override {
    return torch::to_batch(tensors(epoch, index));
  }
};

CoordinatorOptions gan_options() {
  return {.groups = {{"discriminator", {"discriminator.*"}, Adam{.lr = 0.01, .eps = 1e-3}, 0.5},
                     {"generator",
                      {"generator.*"},
                      CustomOptimizer{"rms_prop", 1e-4, {"square"}, {{"alpha", 0.9}}},
                      0.1}},
          .devices = "cpu",
          .replicas = 2};
}

TrainerOptions gan_plan() {
  return {.batches_per_update = 3,
          .steps = {{"", {"discriminator"}}, {"generator", {"generator"}, 2}},
          .group_schedules = {{"discriminator", schedule::inverse_sqrt(2)},
                              {"generator", schedule::cosine(0, 4)}},
          .max_updates = 6};
}

TEST(Gan, TrainsAsTwoOptimizersDoInOneProcess) {
  const TemporaryDirectory folder;
  Coordinator replicas({"gan"}, gan_options());
  Gan alone;
  torch::load_state(alone, replicas.model_state());
  Points data;
  TrainerOptions plan = gan_plan();
  plan.directory = folder / "run";
  Trainer(replicas, data, plan).run();

  int passes = 0;
  const auto step = [&](int update, auto loss, optim::Optimizer& optimizer, double lr,
                        double clip_norm) {
    alone.zero_grad();
    for (int i = 0; i < 3; ++i) {
      const Tensors batch = Points::tensors((update + 1) / 2, (update + 1) % 2 * 3 + i);
      seed_as_on_a_replica(passes, i);
      ((alone.*loss)(batch, {}).sum / (3 + 4 + 5)).backward();
    }
    ++passes;
    EXPECT_GT(nn::utils::clip_grad_norm_(optimizer.param_groups()[0].params(), clip_norm),
              clip_norm);
    optimizer.param_groups()[0].options().set_lr(lr);
    optimizer.step();
  };
  optim::Adam adam(alone.discriminator->parameters(), optim::AdamOptions().eps(1e-3));
  optim::RMSprop rms(alone.generator->parameters(), optim::RMSpropOptions().alpha(0.9).eps(1e-3));
  for (int update = 1; update <= 6; ++update) {
    step(update, &Gan::discriminator_loss, adam, 0.01 * schedule::inverse_sqrt(2)(update), 0.5);
    if (update % 2 == 0)
      step(update, &Gan::generator_loss, rms, 1e-4 * schedule::cosine(0, 4)(update / 2), 0.1);
  }
  expect_close(replicas.model_state(), alone, 1e-6);
}

class TorchTrainer : public OnPool {};
RUN_ON(cpu, Cpu, TorchTrainer, 3);
RUN_ON(gpu, Gpu, TorchTrainer, 3);

TEST_P(TorchTrainer, TrainsAGanToTheSameBitsOnAnyReplicasAndAcrossARestart) {
  Points data;
  EXPECT_EQ(first_difference({"gan"}, data,
                             {on_pool(gan_options()), gan_plan(), {1, GetParam().replicas}}),
            std::nullopt);
}

TEST_P(TorchTrainer, RunsCallsHooksAndWholeSetValidationOnTensors) {
  Coordinator replicas({"gan", "extended"}, on_pool(gan_options()));
  Gan alone;
  torch::load_state(alone, replicas.model_state());
  const Tensors batch = Points::tensors(1, 2);
  const at::Tensor& real = batch.at("real");

  const Tensors judged =
      torch::from_batch(replicas.call_all("judge", torch::to_batch(batch)).get().back());
  EXPECT_TRUE(
      judged.at("sum").allclose(alone.discriminator->forward(real) * (0 + 1 + 2), 1e-4, 1e-5));

  const std::vector<Tensors> set{batch, Points::tensors(1, 0)};
  EXPECT_EQ(replicas.evaluate(packed(set)).loss,
            at::cat({real, set[1].at("real")}).median().item<double>());
  EXPECT_THAT([&] { replicas.evaluate(packed(set), Weights::current, "critic"); },
              fails_with<ReplicaError>("no objective named 'critic'"));

  const std::vector<double> first = replicas.step(packed({batch})).gathered.at("first");
  EXPECT_TRUE(at::tensor(first).to(at::kFloat).equal(real.select(1, 0)));
  const Metrics sums = replicas.update({.groups = {"discriminator"}}).metrics;
  EXPECT_EQ(sums.size(), 4);
  if (GetParam().backend == Backend::gpu) return;  // Its generator draws other noise.
  seed_as_on_a_replica(0, 0);
  (alone.discriminator_loss(batch, {}).sum / real.size(0)).backward();
  for (const auto& [name, sum] : sums) {
    EXPECT_NEAR(sum, alone.named_parameters()[name].grad().sum().item<double>(), 1e-5) << name;
  }
}

TEST(Plateau, LowersTheRateWhenLibTorchsSchedulerDoes) {
  const std::vector<float> scores{9, 8, 7.9F, 8, 8, 8, 8, 8, 5, 5, 5, 5, 5, 5, 5, 5};
  struct : Callback {
    void on_update(const UpdateReport& report) override { rates.push_back(report.lr); }
    std::vector<double> rates;
  } seen;
  const Reducer scripted = [&](auto /*measurements*/) {
    return scores[std::max<std::size_t>(seen.rates.size(), 1) - 1];
  };
  const TemporaryDirectory folder;
  Points data;
  Coordinator replicas({"gan"}, {.optimizer = Sgd{.lr = 1e-3},
                                 .reducers = {{"first", scripted}},
                                 .devices = "cpu",
                                 .replicas = 1});
  Trainer(replicas, data,
          {.directory = folder / "run",
           .schedule = schedule::reduce_on_plateau(
               {.factor = 0.5, .patience = 1, .threshold = 0.05, .cooldown = 1}),
           .max_epochs = std::ssize(scores),
           .validation = &data,
           .monitor = {"first"},
           .save_interval_epochs = 0,
           .callbacks = {&seen}})
      .run();

  using Theirs = optim::ReduceLROnPlateauScheduler;
  optim::SGD optimizer({at::zeros({1})}, 1e-3);
  Theirs theirs(optimizer, Theirs::min, 0.5, 1, 0.05, Theirs::rel, 1);
  std::vector<double> expected;
  for (const float score : scores) {
    expected.push_back(optimizer.param_groups()[0].options().get_lr());
    theirs.step(score);
  }
  EXPECT_THAT(seen.rates, testing::Pointwise(testing::DoubleNear(1e-9), expected));
  EXPECT_LT(expected.back(), 1e-3 / 4);
}

}  // namespace

ModelRegistry trainer_models() { return {{"gan", torch::model(make_gan)}}; }

}  // namespace lockstep::test
