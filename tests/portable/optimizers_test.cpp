// From the gradients of a few batches to the next weights, against recorded bits. The tests in
// tests/src/torch hold the same rules to PyTorch's.

#include <cmath>

#include "lockstep/portable.hpp"
#include "replica/backend/cpu/kernels.hpp"
#include "replica/optimizer/optimizer_rules.hpp"
#include "tests/portable/support.hpp"

namespace lockstep::test {
namespace {

using namespace replica;

/// Each update adds three gradients, clips their sum, steps on a cosine, and moves the average.
std::uint64_t bits_after_120_updates(const Optimizer& optimizer) {
  std::vector<float> weights = noise(block_size, {1});
  std::vector<std::vector<float>> state(4, std::vector<float>(block_size));
  const BlockPlace place{0, 0};
  for (std::int64_t update = 1; update <= 120; ++update) {
    const RandomKey key = RandomKey{2}.child(update);
    std::vector<float> gradient = noise(block_size, key.child(0));
    const std::vector<float> small = noise(block_size, key.child(1), 1e-3F);
    double squares = 0;
    cpu::sum({{{gradient.data(), 0}, {small.data(), 1}, {weights.data(), 1}},
              gradient.data(),
              block_size,
              &squares});
    const double lr = 0.01 * (1 + portable::cos(static_cast<double>(update) / 40));
    cpu::step(make_step(optimizer, {lr, 1 / std::sqrt(squares), update}),
              {{weights.data(), gradient.data(), state[0].data(), state[1].data(), state[2].data()},
               &place},
              {0, 1});
    cpu::step(AverageStep{0.1F}, {{weights.data(), nullptr, state[3].data()}, &place}, {0, 1});
  }
  Fingerprint fingerprint;
  fingerprint.add(weights);
  for (const std::vector<float>& array : state) fingerprint.add(array);
  return fingerprint.bits();
}

TEST(Optimizers, GiveTheRecordedBits) {
  on_each_instruction_set([] {
    EXPECT_EQ(bits_after_120_updates(Sgd{.weight_decay = 0.01}), 0xc22391af0141a205U);
    EXPECT_EQ(bits_after_120_updates(Sgd{.momentum = 0.9, .nesterov = true}), 0x7e931947c188eb11U);
    EXPECT_EQ(bits_after_120_updates(Adam{.weight_decay = 0.01}), 0x726a5a24c28b4c05U);
    EXPECT_EQ(bits_after_120_updates(AdamW{.amsgrad = true}), 0xca509f9203bae4bbU);
    EXPECT_EQ(bits_after_120_updates(Adagrad{.lr_decay = 0.01}), 0x827fa77f01e03361U);
    EXPECT_EQ(bits_after_120_updates(ScheduleFreeAdamW{.weight_decay = 0.01, .warmup_steps = 20}),
              0x5c66ac8195341941U);
  });
}

TEST(ElementaryFunctions, GiveTheRecordedBits) {
  Fingerprint fingerprint;
  for (const double x : noise(1000, {3}, 300)) {
    for (const double y : {portable::exp(x), portable::log(x * x), portable::pow(x * x, x / 99),
                           portable::sin(x), portable::cos(x)}) {
      fingerprint.add(std::bit_cast<std::uint64_t>(y));
    }
  }
  EXPECT_EQ(fingerprint.bits(), 0x78732d075ce459ffU);
}

}  // namespace
}  // namespace lockstep::test
