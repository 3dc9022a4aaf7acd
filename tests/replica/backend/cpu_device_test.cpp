#include <gtest/gtest.h>

#include <cfenv>

#include "replica/backend/backend.hpp"
#include "tests/support/wide_model.hpp"

namespace lockstep::test {
namespace {

using replica::block_size;

/// Each pass on so many threads, against a plain loop. The threads are left rounding upward.
class CpuPasses : public testing::TestWithParam<int> {
 protected:
  static constexpr std::size_t blocks = 101;
  static constexpr std::size_t count = blocks * block_size;

  void TearDown() override { EXPECT_EQ(most_threads_, GetParam()); }

  static std::vector<float> drawn(std::uint64_t seed) {
    std::vector<float> values(count);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = static_cast<float>(RandomKey{seed}.child(i).bits >> 40) / 3e6F;
    }
    return values;
  }

  void lend(int threads, const std::function<void(int)>& task) {
    most_threads_ = std::max(most_threads_, threads);
    on_new_threads(threads, [&](int part) {
      std::fesetround(FE_UPWARD);
      task(part);
    });
  }

  int most_threads_ = 1;
  std::unique_ptr<replica::Device> device_ =
      replica::cpu_device({GetParam(), std::bind_front(&CpuPasses::lend, this)});
  std::vector<float> a_ = drawn(1);
  std::vector<float> b_ = drawn(2);
  std::vector<float> c_ = drawn(3);
};

INSTANTIATE_TEST_SUITE_P(Threads, CpuPasses, testing::Values(1, 2, 3));

TEST_P(CpuPasses, ZeroAndCopyTouchOnlyTheirBytes) {
  std::vector<float> expected = a_;
  std::copy_n(b_.begin(), count - 5, expected.begin() + 1);
  device_->copy(&a_[1], b_.data(), (count - 5) * sizeof(float));
  EXPECT_TRUE(a_ == expected);

  std::fill_n(expected.begin() + 2, count - 7, 0);
  device_->zero(&a_[2], (count - 7) * sizeof(float));
  EXPECT_TRUE(a_ == expected);
}

TEST_P(CpuPasses, ASumAndItsNormsKeepTheirOrder) {
  std::vector<float> expected(count);
  for (std::size_t i = 0; i < count; ++i) expected[i] = a_[i] + (b_[i] + c_[i]);
  std::vector<double> expected_norms;
  for (std::size_t first = 0; first < count; first += block_size) {
    std::vector<double> sums;
    for (std::size_t i = 0; i < block_size; i += 4) {
      sums.push_back(replica::sum_of_squares(&expected[first + i]));
    }
    for (std::size_t half = sums.size() / 2; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
    }
    expected_norms.push_back(sums[0]);
  }

  std::vector<double> norms(blocks);
  device_->sum({{{a_.data(), 0}, {b_.data(), 0}, {c_.data(), 2}}, a_.data(), count, norms.data()},
               replica::Stream::compute);
  EXPECT_TRUE(a_ == expected);
  EXPECT_EQ(norms, expected_norms);
}

TEST_P(CpuPasses, ABlendIsTakenInDouble) {
  std::vector<float> expected(count);
  for (std::size_t i = 0; i < count; ++i) expected[i] = static_cast<float>(0.3 * a_[i] + b_[i]);
  device_->blend({{{a_.data(), 0.3}, {b_.data()}}, {a_.data()}, count}, replica::Stream::compute);
  EXPECT_TRUE(a_ == expected);
}

TEST_P(CpuPasses, AStepIsThatOfEachElement) {
  const replica::AdamStep adam{0.5F, 0.01F, 1, 0.1F, 0.98F, 0.02F, 1e-8F, 0.003F, 1.7F};
  const std::vector<float> gradient = drawn(4);
  std::vector<float> weights = a_;
  std::vector<float> first = b_;
  std::vector<float> second = c_;
  std::vector<std::uint16_t> expected_copy(count);
  for (std::size_t i = 0; i < count; ++i) {
    adam({weights.data(), gradient.data(), first.data(), second.data(), nullptr, count}, i);
    expected_copy[i] = replica::Bf16::encode(weights[i]);
  }

  std::vector<replica::BlockPlace> places(blocks);
  for (std::uint32_t i = 0; i < blocks; ++i) places[i] = {i, i};
  std::vector<std::uint16_t> copy(count);
  device_->step(adam, {{a_.data(), gradient.data(), b_.data(), c_.data(), nullptr, count},
                       places.data(),
                       {copy.data(), replica::Encoding::bf16}});
  EXPECT_TRUE(a_ == weights && b_ == first && c_ == second);
  EXPECT_TRUE(copy == expected_copy);
}

}  // namespace
}  // namespace lockstep::test
