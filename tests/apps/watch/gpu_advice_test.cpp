#include "apps/watch/gpu_advice.hpp"

#include <gmock/gmock.h>

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using watch::gpu_advice;

TEST(AdviceForGpus, IsSilentIfTheRunFillsThem) {
  for (const Precision precision : {Precision::bf16, Precision::fp16, Precision::tf32}) {
    EXPECT_THAT(gpu_advice({precision, 4096, 1, 1}), ElementsAre());
  }
}

TEST(AdviceForGpus, NamesFlagsThatKeepTheSizeOfAnUpdate) {
  EXPECT_THAT(gpu_advice({Precision::fp32, 1024, 8, 1}),
              ElementsAre(HasSubstr("--precision bf16"),
                          EndsWith("--max-tokens 4096 --batches-per-update 2")));
  EXPECT_THAT(gpu_advice({Precision::bf16, 1500, 8, 2}),
              ElementsAre(EndsWith("--max-tokens 6000 --batches-per-update 2")));
}

TEST(AdviceForGpus, SaysSoIfEachGpuNeedsALargerUpdate) {
  EXPECT_THAT(gpu_advice({Precision::bf16, 1024, 8, 8}),
              ElementsAre(EndsWith("4096 --batches-per-update 8, which makes each update larger")));
}

}  // namespace
}  // namespace lockstep::test
