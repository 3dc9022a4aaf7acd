#include <hwy/detect_compiler_arch.h>

#include <algorithm>
#include <set>

#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

class Portability : public testing::Test, protected Runs {
 protected:
  /// Makes one more update, and returns what the run says has changed since the one before.
  std::string resume(const CoordinatorOptions& pool = {.replicas = 1}) {
    run("a", {.max_updates = ++updates_}, pool);
    return updates_ == 1 ? "" : logged<std::string>("a", "resume", "platform_change").back();
  }

  void edit_platform(const std::function<void(Properties&)>& edit) {
    Checkpoint saved = read_checkpoint(checkpoint("a", updates_));
    edit(saved.sections["platform"]);
    write_checkpoint(checkpoint("a", updates_), saved);
  }

  int updates_ = 0;
};

TEST_F(Portability, EachInstructionSetAndThreadCountEndsInTheRecordedBits) {
  config_ = "wide";
  batches_per_update_ = 2;
  schedule_ = schedule::cosine(3, 30);
  std::set<std::string> hardware;
  const std::vector<std::string> isas = inspect_machine().cpu_isas;
  for (int i = 0; i < std::max(3, static_cast<int>(isas.size())); ++i) {
    const std::string name = std::to_string(i);
    const CoordinatorOptions pool{.optimizer = AdamW{.lr = 0.01},
                                  .clip_norm = 1,
                                  .average_decay = 0.9,
                                  .measure_noise = true,
                                  .replicas = 1,
                                  .threads = 1 + i % 3,
                                  .cpu_isa = isas[i % isas.size()]};
    run(name, {.scaling = {.base_batches = 1}, .max_updates = 20}, pool);
    const Checkpoint last = read_checkpoint(checkpoint(name, 20));
    EXPECT_EQ(fingerprint(last), "8fa535f6d731cbc8") << pool.cpu_isa;
    EXPECT_EQ(replicas_->evaluate({Batch()}).metrics.at("threads"), pool.threads);
    hardware.insert(last.sections.at("platform").at("hardware"));
  }
  EXPECT_EQ(hardware.size(), isas.size());
}

TEST_F(Portability, ACapIsOneOfThisFamilyAndNeverRaisesTheInstructionSet) {
  const bool arm = HWY_ARCH_ARM;
  const Machine uncapped = inspect_machine();
  EXPECT_EQ(inspect_machine({.cpu_isa = "scalar"}).cpu_isas, uncapped.cpu_isas);
  if (!arm) {
    EXPECT_EQ(inspect_machine({.cpu_isa = "avx512"}).instruction_set, uncapped.instruction_set);
  }
  EXPECT_THAT([&] { start({.cpu_isa = arm ? "avx2" : "neon"}); },
              fails_with<UsageError>("another family", "use one of auto, ", "scalar"));
  EXPECT_THAT([] { inspect_machine({.cpu_isa = "mmx"}); },
              fails_with<UsageError>("'mmx' is unknown"));
}

TEST_F(Portability, APortableModelResumesOnAnyMachineInSilence) {
  config_ = "named portable";
  resume();
  edit_platform([](Properties& platform) { platform["compiler"] = "another"; });
  const ScopedVariable set("MKL_CBWR", "AVX2");
  EXPECT_EQ(resume({.replicas = 2, .threads = 2, .cpu_isa = "scalar"}), "");

  edit_platform([](Properties& platform) { platform["lockstep"] = "0.0.1"; });
  EXPECT_THAT(resume(), testing::StartsWith("lockstep was '0.0.1'"));
  edit_platform([](Properties& platform) { platform["portable"] = "false"; });
  EXPECT_EQ(resume({.replicas = 1, .threads = 2}), "threads was '1' and is now '2'");
}

TEST_F(Portability, ANameAloneIsNoPromise) {
  config_ = "named";
  resume();
  EXPECT_EQ(resume({.replicas = 1, .threads = 2}), "threads was '1' and is now '2'");
  EXPECT_THAT([] { start({}, "portable"); }, fails_with<UsageError>("portable but has no name"));
}

TEST_F(Portability, AnotherArithmeticIsToldOnce) {
  config_ = "named portable";
  resume();
  edit_platform([](Properties& platform) {
    platform.erase("arithmetic");
    platform.erase("portable");
  });
  EXPECT_EQ(resume(), "the model's arithmetic has changed from an unnamed one to 'regression-1'");
  EXPECT_EQ(resume(), "");
  edit_platform([](Properties& platform) { platform["arithmetic"] = "regression-0"; });
  EXPECT_EQ(resume(), "the model's arithmetic has changed from 'regression-0' to 'regression-1'");
}

TEST_F(Portability, TimingsDoNotOutliveTheirThreadCount) {
  config_ = "named portable";
  const auto timings_after = [this](int updates, int threads) {
    run("a", {.scaling = {.max_batches = 4}, .max_updates = updates},
        {.measure_noise = true, .replicas = 1, .threads = threads});
    Checkpoint saved = read_checkpoint(checkpoint("a", updates));
    return std::ranges::count(saved.sections["throughput"]["timings"], '\n');
  };
  const auto taken = timings_after(5, 1);
  ASSERT_GT(taken, 0);
  EXPECT_EQ(timings_after(6, 1), taken);
  EXPECT_EQ(timings_after(7, 2), 0);
}

}  // namespace
}  // namespace lockstep::test
