#include "apps/nmt/data/corpus_batches.hpp"
#include "apps/nmt/data/corpus_cache.hpp"
#include "apps/nmt/model_directory.hpp"
#include "lockstep/trainer.hpp"
#include "tests/support/helpers.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

TEST(Released, CheckpointOfFormat1Resumes) {
  const fs::path released = FIXTURES "/format-1";
  const nmt::TrainedModel model = nmt::read_model(released / "model");
  const Checkpoint checkpoint = read_checkpoint(released / "checkpoints/update-00000150");
  EXPECT_TRUE(checkpoint.model == model.weights);

  const TemporaryDirectory run;
  fs::copy(released / "checkpoints", run / "checkpoints", fs::copy_options::recursive);
  const text::ParallelText text(
      {(released / "source.txt").string(), (released / "target.txt").string()});
  const nmt::Corpus corpus = nmt::cached_corpus(run / "cache", text, model.vocabulary, 100);
  nmt::CorpusBatches batches({&corpus, 1}, {1000, 1});
  struct : Callback {
    void on_update(const UpdateReport& report) override { seen.push_back(report); }
    std::vector<UpdateReport> seen;
  } updates;
  Coordinator replicas({"transformer", model.config.to_json()},
                       {.optimizer = Adam{.lr = 0.01}, .devices = "cpu", .replicas = 1});
  Trainer(replicas, batches, {.directory = run / "", .max_updates = 152, .callbacks = {&updates}})
      .run();

  ASSERT_EQ(updates.seen.size(), 2);
  EXPECT_EQ(updates.seen[0].epoch, 151);
  // What the writer of the checkpoint got. The second loss shows the optimizer's state.
  EXPECT_NEAR(updates.seen[0].batches.loss, 0.64152, 1e-4);
  EXPECT_NEAR(updates.seen[1].batches.loss, 0.63391, 1e-4);
}

}  // namespace
}  // namespace lockstep::test
