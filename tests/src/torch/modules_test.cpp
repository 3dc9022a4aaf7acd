// Each kind of module, against a loop in one process.

#include <torch/csrc/jit/serialization/import.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/rnn.h>
#include <torch/optim/sgd.h>

#include <sstream>

#include "lockstep/coordinator.hpp"
#include "tests/src/torch/models.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

namespace nn = ::torch::nn;
namespace jit = ::torch::jit;

constexpr std::int64_t width = 6;

/// Whether this is the test's own process, and no replica.
bool is_reference = false;

/// From [rows, steps, width] to anything with as many rows.
using Forward = std::function<at::Tensor(const at::Tensor& x)>;
/// Registers its parts with the root.
using Kind = Forward (*)(nn::Module& root);

nn::Linear linear(nn::Module& root, const char* name) {
  return root.register_module(name, nn::Linear(width, width));
}

Forward tied(nn::Module& root) {
  nn::Embedding table = root.register_module("table", nn::Embedding(width, width));
  const at::Tensor output = root.register_parameter("output", table->weight);
  return [=](const at::Tensor& x) mutable { return table(x.argmax(2)).tanh().matmul(output.t()); };
}

/// One batch of every other update has seven rows.
Forward unused(nn::Module& root) {
  nn::Linear always = linear(root, "always");
  nn::Linear sometimes = linear(root, "sometimes");
  linear(root, "never");
  return [=](const at::Tensor& x) mutable { return always(x.size(0) == 7 ? sometimes(x) : x); };
}

Forward frozen(nn::Module& root) {
  nn::Linear first = linear(root, "first");
  nn::Linear middle = linear(root, "middle");
  for (const at::Tensor& parameter : middle->parameters()) parameter.set_requires_grad(false);
  return [=](const at::Tensor& x) mutable { return middle(first(x)); };
}

Forward buffers(nn::Module& root) {
  nn::Linear first = linear(root, "first");
  nn::BatchNorm1d norm = root.register_module("norm", nn::BatchNorm1d(width));
  nn::BatchNorm1d fixed = root.register_module("fixed", nn::BatchNorm1d(width));
  fixed->eval();
  const at::Tensor rows = root.register_buffer("rows", at::zeros({}, at::kLong));
  return [=](const at::Tensor& x) mutable {
    rows.set_data(rows + x.size(0));
    return fixed(norm(first(x).tanh().mean(1))) + rows / 100;
  };
}

Forward lstm(nn::Module& root) {
  nn::LSTM rnn = root.register_module(
      "rnn", nn::LSTM(nn::LSTMOptions(width, width).num_layers(2).dropout(0.2).batch_first(true)));
  return [=](const at::Tensor& x) mutable {
    rnn->flatten_parameters();
    return std::get<0>(rnn(x));
  };
}

Forward gru(nn::Module& root) {
  nn::GRU rnn = root.register_module(
      "rnn", nn::GRU(nn::GRUOptions(width, width).bidirectional(true).batch_first(true)));
  return [=](const at::Tensor& x) mutable { return std::get<0>(rnn(x)); };
}

Forward dropout(nn::Module& root) {
  nn::Linear first = linear(root, "first");
  nn::Dropout drop = root.register_module("drop", nn::Dropout(0.4));
  return [=](const at::Tensor& x) mutable { return drop(first(x)); };
}

Forward script(nn::Module& root) {
  jit::Module inner("Inner");
  inner.register_attribute("training", c10::BoolType::get(), true);
  inner.register_parameter("weight", at::randn({width, width}).requires_grad_(),
                           /*is_buffer=*/false);
  inner.define(
      "def forward(self, x):\n  return torch.dropout(x @ self.weight, 0.3, self.training)\n");
  jit::Module outer("Outer");
  outer.register_attribute("training", c10::BoolType::get(), true);
  outer.register_module("inner", inner);
  outer.register_buffer("passes", at::zeros({1}));
  outer.define(
      "def forward(self, x):\n"
      "  self.passes = self.passes + 1\n"
      "  return torch.tanh(self.inner.forward(x) * 0.5 + 0.1) / self.passes\n");
  std::stringstream file;
  outer.save(file);

  jit::Module loaded = jit::load(file);
  root.register_module("script", torch::wrap(loaded));
  const at::Tensor passes = loaded.attr("passes").toTensor();
  return [=](const at::Tensor& x) mutable {
    const at::Tensor y = loaded.forward({x}).toTensor();
    // The loop in this process reads and resets the buffers through the registered tensors.
    if (is_reference) loaded.setattr("passes", passes.copy_(loaded.attr("passes").toTensor()));
    return y;
  };
}

Forward greedy_script(nn::Module& root) {
  linear(root, "first");
  jit::Module greedy("Greedy");
  greedy.define("def forward(self, x):\n  return x + torch.empty([1125899906842624]).sum()\n");
  return [=](const at::Tensor& x) mutable { return greedy.forward({x}).toTensor(); };
}

Forward nagging(nn::Module& root) {
  return [first = linear(root, "first")](const at::Tensor& x) mutable {
    TORCH_WARN("the same again");
    return first(x);
  };
}

Forward namesakes(nn::Module& root) {
  root.register_buffer("twice", root.register_parameter("twice", at::ones({1})).detach().clone());
  return {};
}

Forward shared_memory(nn::Module& root) {
  const nn::Linear first = linear(root, "first");
  linear(root, "second")->weight.set_data(first->weight);
  return {};
}

std::map<std::string, Kind> kinds() {
  return {{"Tied", tied}, {"Unused", unused}, {"Frozen", frozen},   {"Buffers", buffers},
          {"Lstm", lstm}, {"Gru", gru},       {"Dropout", dropout}, {"TorchScript", script}};
}

Forward all_kinds(nn::Module& root) {
  std::vector<Forward> parts;
  for (const auto& [name, kind] : kinds()) {
    parts.push_back(kind(*root.register_module(name, std::make_shared<nn::Module>())));
  }
  return [parts](const at::Tensor& x) {
    std::vector<at::Tensor> outputs;
    outputs.reserve(parts.size());
    for (const Forward& part : parts) outputs.push_back(part(x).flatten(1));
    return at::cat(outputs, 1);
  };
}

torch::Trainable trainable_of(const std::string& name) {
  std::map<std::string, Kind> known = kinds();
  known.insert({{"All", all_kinds},
                {"GreedyScript", greedy_script},
                {"Nagging", nagging},
                {"Namesakes", namesakes},
                {"SharedMemory", shared_memory}});
  const auto root = std::make_shared<nn::Module>();
  return {root, [forward = known.at(name)(*root)](const torch::Tensors& batch, RandomKey /*key*/) {
            const at::Tensor& x = batch.at("x");
            return torch::Loss{(forward(x) - 0.5).square().sum(), x.size(0)};
          }};
}

std::vector<torch::Tensors> sequences(int update) {
  at::manual_seed(update);
  std::vector<torch::Tensors> batches;
  for (const std::int64_t rows : {4, 9, 7 + update % 2})
    batches.push_back({{"x", at::randn({rows, 3, width})}});
  return batches;
}

/// Accumulates the batches' gradients. Each starts from the update's buffers, and those that the
/// first one leaves are kept.
double backward_alone(const torch::Trainable& model, int update) {
  const std::vector<torch::Tensors> batches = sequences(update);
  std::int64_t rows = 0;
  for (const torch::Tensors& batch : batches) rows += batch.at("x").size(0);
  const TensorMap before = torch::state_of(*model.module);
  TensorMap kept;
  double sum = 0;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    torch::load_state(*model.module, before);
    seed_as_on_a_replica(update, i);
    const at::Tensor loss = model.loss(batches[i], {}).sum;
    (loss / rows).backward();
    sum += loss.item<double>();
    if (i == 0) kept = torch::state_of(*model.module);
  }
  torch::load_state(*model.module, kept);
  return sum;
}

class AnyModule : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Torch, AnyModule,
                         testing::Values("Tied", "Unused", "Frozen", "Buffers", "Lstm", "Gru",
                                         "Dropout", "TorchScript"),
                         [](const auto& each) { return each.param; });

/// With momentum and weight decay, a parameter would move even if its gradient were zero.
TEST_P(AnyModule, TrainsAsInOneProcess) {
  is_reference = true;
  const torch::Trainable alone = trainable_of(GetParam());
  Coordinator replicas({"kind", GetParam()},
                       {.optimizer = Sgd{.lr = 0.02, .momentum = 0.9, .weight_decay = 0.1},
                        .devices = "cpu",
                        .replicas = 2,
                        .bucket_bytes = 4096});
  const TensorMap initial = replicas.model_state();
  torch::load_state(*alone.module, initial);
  std::vector<at::Tensor> parameters;
  for (const auto& item : alone.module->named_parameters()) {
    if (initial.contains(item.key())) parameters.push_back(item.value());
  }
  ::torch::optim::SGD optimizer(parameters,
                                ::torch::optim::SGDOptions(0.02).momentum(0.9).weight_decay(0.1));

  for (int update = 0; update < 5; ++update) {
    const double loss = replicas.step(packed(sequences(update))).loss;
    replicas.update();
    optimizer.zero_grad();
    EXPECT_NEAR(loss / backward_alone(alone, update), 1, 1e-5);
    optimizer.step();
  }
  const TensorMap trained = replicas.model_state();
  expect_close(trained, *alone.module, 1e-5);

  const torch::Tensors batch = sequences(9).front();
  alone.module->eval();
  EXPECT_NEAR(
      replicas.evaluate({torch::to_batch(batch)}).loss / alone.loss(batch, {}).sum.item<double>(),
      1, 1e-4);
  EXPECT_TRUE(replicas.model_state() == trained);
}

class AllModules : public OnPool {};
RUN_ON(cpu, Cpu, AllModules, 3);
RUN_ON(gpu, Gpu, AllModules, 3);

TEST_P(AllModules, GiveTheBitsOfOneReplica) {
  const auto state_on = [](int count) {
    Coordinator replicas({"kind", "All"},
                         Pool{GetParam().backend, count}.with({.bucket_bytes = 16'384}));
    for (int update = 0; update < 4; ++update) {
      replicas.step(packed(sequences(update)));
      replicas.update();
    }
    return replicas.model_state();
  };
  EXPECT_TRUE(state_on(GetParam().replicas) == state_on(1));
}

TEST(Torch, TellsRunningOutOfMemoryWithinAScript) {
  Coordinator replicas({"kind", "GreedyScript"}, {.devices = "cpu", .replicas = 1});
  EXPECT_THROW(replicas.step(packed(sequences(0))), BatchOutOfMemory);
}

TEST(Torch, PrintsEachWarningOnce) {
  testing::internal::CaptureStderr();
  Coordinator({"kind", "Nagging"}, {.devices = "cpu", .replicas = 1}).step(packed(sequences(0)));
  const std::string messages = testing::internal::GetCapturedStderr();
  EXPECT_THAT(messages, testing::HasSubstr("the same again"));
  EXPECT_EQ(messages.find("the same again"), messages.rfind("the same again"));
}

TEST(Torch, RefusesTwoTensorsOfOneNameOrOverOneMemory) {
  const auto starting = [](const char* kind) {
    return [kind] { Coordinator({"kind", kind}, {.devices = "cpu", .replicas = 1}); };
  };
  EXPECT_THAT(starting("Namesakes"), fails_with<ReplicaError>("two tensors named 'twice'"));
  EXPECT_THAT(starting("SharedMemory"),
              fails_with<ReplicaError>("'first.weight' and 'second.weight'"));
}

}  // namespace

ModelRegistry module_models() { return {{"kind", torch::model(trainable_of)}}; }

}  // namespace lockstep::test
