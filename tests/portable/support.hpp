#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/random.hpp"

namespace lockstep::test {

/// Calls `check` on each instruction set that this machine has.
template <class Check>
void on_each_instruction_set(Check check) {
#ifdef HWY_COMPILE_ONLY_STATIC
  check();
#else
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
#endif
}

/// Between -`bound` and `bound`.
inline std::vector<float> noise(std::size_t count, RandomKey key, float bound = 1) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(static_cast<std::int32_t>(key.child(i).bits)) * 0x1p-31F * bound;
  }
  return values;
}

/// A hash of all the bits that it is given, to compare with one from another machine.
class Fingerprint {
 public:
  void add(std::uint64_t word) { key_ = key_.child(word); }
  void add(std::span<const float> values) {
    for (const float value : values) add(std::bit_cast<std::uint32_t>(value));
  }

  [[nodiscard]] std::uint64_t bits() const { return key_.bits; }

 private:
  RandomKey key_;
};

}  // namespace lockstep::test
