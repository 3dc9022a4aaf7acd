#include "src/scaling/batch_size_policy.hpp"

#include "lockstep/files.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

TEST(BatchSizePolicy, GrowsWhenTheExchangeDominatesAndItsJournalReplaysThat) {
  const TemporaryDirectory folder;
  const TrainerOptions adaptive{.directory = folder / "a",
                                .batches_per_update = 2,
                                .scaling = {.base_batches = 2, .max_batches = 8}};
  const GradientNoise all_noise{.signal = 0, .variance = 1, .base_samples = 20, .weight = 1};
  BatchSizePolicy policy(adaptive);
  policy.start();
  policy.note_new_replicas();
  std::vector<std::int64_t> chosen_after;
  for (int update = 1; update <= 10; ++update) {
    policy.note({{2, 2, 10}, 1.0, 0.9});
    if (policy.choose(update, all_noise)) chosen_after.push_back(update);
  }
  EXPECT_THAT(chosen_after, testing::ElementsAre(2 + 8));  // The warm-up, and then the timings.

  const TrainerOptions replay{.directory = folder / "b",
                              .scaling = {.replay = folder / "a/batch-sizes.jsonl"}};
  const BatchSizePolicy replaying(replay);
  for (const BatchSizePolicy* each : {&std::as_const(policy), &replaying}) {
    EXPECT_EQ(each->batches_in(11), 2);
    EXPECT_EQ(each->batches_in(12), 8);
  }
}

}  // namespace
}  // namespace lockstep::test
