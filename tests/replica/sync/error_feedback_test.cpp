// The compressions that keep what they leave out, against closed forms.

#include "tests/support/backends.hpp"
#include "tests/support/own_state.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

class ErrorFeedback : public OnPool {
 protected:
  static Coordinator marking(Compression compression) {
    // One element of the tail is sent at a time.
    return start(on_pool({.optimizer = Sgd{1}, .compression = compression, .topk_ratio = 1e-4}),
                 "marks");
  }

  /// Batch i has the gradient `marks[i]` at place i of the tail. Returns the tail after the update.
  static std::vector<float> step(Coordinator& replicas, const std::vector<float>& marks) {
    std::vector<Batch> list;
    list.reserve(marks.size());
    for (const float mark : marks)
      list.push_back(Samples{.first = list.size(), .count = 1, .mark = mark});
    replicas.step(list);
    replicas.update();
    return floats_of(replicas.model_state().at("tail.weight"));
  }

  static std::vector<float> head_of(const std::vector<float>& all) {
    return {all.begin(), all.begin() + 4};
  }
};

TEST_P(ErrorFeedback, TopKSendsEachReplicasLargestNowAndTheRestLater) {
  Coordinator replicas = marking(Compression::top_k);
  EXPECT_THAT(head_of(step(replicas, {4, -8, 12, 12})), ElementsAre(0, 2, -3, 0));
  // Neither a skipped update nor another sample size changes what is owed.
  EXPECT_THAT(head_of(step(replicas, {1, 1, HUGE_VALF, 1})), ElementsAre(0, 2, -3, 0));
  EXPECT_THAT(head_of(step(replicas, {0})), ElementsAre(-1, 2, -3, -3));
  EXPECT_THAT(head_of(step(replicas, {0})), ElementsAre(-1, 2, -3, -3));
}

TEST_P(ErrorFeedback, OneBitSendsTheSignsAndTheMeanSizeOfAStretch) {
  Coordinator replicas = marking(Compression::one_bit);
  const std::vector<float> tail = step(replicas, {512, -1024});
  // Replica 0 sends 1 for all of the first 256, and replica 1 sends 2, with one of them negative.
  EXPECT_THAT(head_of(tail), ElementsAre(-3, 1, -3, -3));
  EXPECT_EQ(tail[255], -3);
  EXPECT_EQ(tail[256], 0);
}

TEST_P(ErrorFeedback, LosesNothingThroughACheckpointOnAnotherNumberOfReplicas) {
  for (const Compression compression : {Compression::top_k, Compression::one_bit}) {
    Coordinator replicas = marking(compression);
    step(replicas, {4, -8, 12, 12});
    replicas.resize(1);
    const std::vector<float> tail = step(replicas, {2, 6});
    const Checkpoint saved = replicas.save_checkpoint();
    const std::vector<float> owed = floats_of(saved.replicas.at(0).at("sync/tail.weight.error"));
    const std::vector<float> exact{-2, -1, -3, -3, 0};
    for (std::size_t i = 0; i < exact.size(); ++i) EXPECT_NEAR(tail[i] - owed[i], exact[i], 1e-5);
  }
}

RUN_ON(cpu, Cpu, ErrorFeedback, 2);
RUN_ON(stand_in, StandIn, ErrorFeedback, 2);
RUN_ON(gpu, Gpu, ErrorFeedback, 2);

TEST(ErrorFeedbackOptions, ThatMakeNoSenseAreRefused) {
  EXPECT_THAT([] { start({.sync = LocalSgd{}, .compression = Compression::top_k}); },
              fails_with<UsageError>("topk", "only the strategy allreduce"));
  EXPECT_THAT([] { start({.compression = Compression::top_k, .topk_ratio = 0}); },
              fails_with<UsageError>("topk_ratio must be above 0"));
  EXPECT_THAT([] { start({.compression = Compression::one_bit, .premultiplier = 2}); },
              fails_with<UsageError>("premultiplier"));
}

}  // namespace
}  // namespace lockstep::test
