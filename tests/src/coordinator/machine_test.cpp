#include <fstream>

#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

class TrialSum : public OnPool {};
RUN_ON(cpu, Cpu, TrialSum, 1, 2, 3, 8);
RUN_ON(stand_in, StandIn, TrialSum, 1, 2, 3, 8);
RUN_ON(gpu, Gpu, TrialSum, 1, 3);

TEST_P(TrialSum, PassesItsOwnCheckInEitherOrder) {
  for (const Reduction reduction : {Reduction::ordered, Reduction::fast}) {
    const AllReduceTrial trial =
        try_all_reduce(on_pool({.reduction = reduction, .bucket_bytes = 40'000}), 100'000);
    EXPECT_EQ(trial.replicas.size(), GetParam().replicas);
    EXPECT_GT(trial.seconds, 0);
  }
}

TEST(Machine, ShowsNoGpuIfNoneIsVisible) {
  const ScopedVariable hidden("CUDA_VISIBLE_DEVICES", "");
  const Machine inspected = inspect_machine();
  EXPECT_THAT(inspected.gpus, testing::IsEmpty());
  EXPECT_THAT(
      [] { start({.devices = "0"}); },
      fails_with<UsageError>("GPU 0 was asked for, but no GPU was found: " + inspected.why_no_gpu,
                             "CUDA_VISIBLE_DEVICES is ''"));
}

bool has_loaded_the_driver(const std::string& process) {
  std::ifstream maps("/proc/" + process + "/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/libcuda.so") != std::string::npos) return true;
  }
  return false;
}

TEST(GpuMachine, LeavesTheDriverToTheReplicas) {
  SKIP_WITHOUT_GPU();
  Coordinator replicas = start({.devices = "0"});
  replicas.step(batches(0, 2));
  replicas.update();
  EXPECT_TRUE(has_loaded_the_driver(std::to_string(replicas.replicas()[0].pid)));
  EXPECT_FALSE(has_loaded_the_driver("self"));
}

TEST(GpuMachine, FindsAGpuByItsUuid) {
  SKIP_WITHOUT_GPU();
  const std::string last = machine().gpus.back().uuid;
  const ScopedVariable visible("CUDA_VISIBLE_DEVICES", last);
  EXPECT_THAT(inspect_machine().gpus, testing::ElementsAre(testing::Field(&Gpu::uuid, last)));
  EXPECT_THAT([] { start({.devices = "1"}); }, fails_with<UsageError>("GPU 1", last));
}

}  // namespace
}  // namespace lockstep::test
