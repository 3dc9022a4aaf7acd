#include <csignal>

#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

class Verifying : public testing::Test, protected Runs {
 protected:
  /// Nine updates are three epochs, so the checkpoints are those of 3, 6 and 9.
  void train(TrainerOptions options = {.max_updates = 9},
             const CoordinatorOptions& pool = {.replicas = 1}) {
    options.keep_last = 0;
    run("run", options, pool);
  }

  std::optional<Mismatch> replay(Verifier& verifier, TrainerOptions options = {},
                                 const CoordinatorOptions& pool = {.replicas = 2}) {
    options.batches_per_update = batches_per_update_;
    options.schedule = schedule_;
    options.validation = &validation_;
    replicas_ = start(pool, config_);
    return verifier.run(*replicas_, data_, options);
  }

  /// The updates that match, and then the mismatch, if any.
  std::string verdict(VerifyOptions span = {}, const TrainerOptions& options = {},
                      const CoordinatorOptions& pool = {.replicas = 2}) {
    std::string words;
    span.on_match = [&](const CheckpointReport& report) {
      EXPECT_EQ(report.path, checkpoint("run", static_cast<int>(report.update)));
      words += std::to_string(report.update) + " ";
    };
    Verifier verifier(folder_ / "run", span);
    const std::optional<Mismatch> found = replay(verifier, options, pool);
    if (!found) return words + "match";
    EXPECT_EQ(found->checkpoint, checkpoint("run", static_cast<int>(found->update)));
    return words + "but not " + std::to_string(found->update) + " " + found->file + " " +
           found->name;
  }

  /// The checksums stay valid.
  void alter(int update, const std::function<void(Checkpoint&)>& change) {
    Checkpoint stored = read_checkpoint(checkpoint("run", update));
    change(stored);
    write_checkpoint(checkpoint("run", update), stored);
  }

  static void flip_a_bit(HostTensor& tensor) { tensor.data.at(40) ^= std::byte{1}; }

  static void move_to_the_first_release(Checkpoint& stored) {
    stored.sections["platform"] = {
        {"lockstep", "0.1.0"}, {"compiler", "GNU 12.2.0"}, {"hardware", "CPU"}, {"threads", "1"}};
  }
};

TEST_F(Verifying, ReplaysAnySpanOnAnyNumberOfReplicas) {
  train({.max_updates = 4});
  train();
  EXPECT_EQ(verdict(), "4 6 9 match");
  EXPECT_EQ(verdict({.from = 0}, {}, {.replicas = 3}), "3 4 6 9 match");
  EXPECT_EQ(verdict({.from = 4, .to = 6}), "6 match");
  EXPECT_EQ(verdict({.to = 3}), "3 match");
}

TEST_F(Verifying, NamesTheFirstCheckpointAndTensorThatDiffer) {
  train();
  alter(9, [](Checkpoint& stored) { ++stored.updates.applied; });
  EXPECT_EQ(verdict(), "6 but not 9 manifest.json updates_applied");
  alter(9, [](Checkpoint& stored) { flip_a_bit(stored.optimizer.at("tail.weight.exp_avg_sq")); });
  EXPECT_EQ(verdict(), "6 but not 9 optimizer.safetensors tail.weight.exp_avg_sq");
  alter(9, [](Checkpoint& stored) { flip_a_bit(stored.model.at("tail.weight")); });
  Verifier verifier(folder_ / "run");
  EXPECT_THAT(testing::PrintToString(replay(verifier).value()),
              testing::EndsWith("update-00000009 differs from the replay in 'tail.weight' of "
                                "model.safetensors, and in 2 more"));

  alter(6, [](Checkpoint& stored) { stored.model.erase("rare"); });
  EXPECT_EQ(verdict({.from = 0}), "3 but not 6 model.safetensors rare");
  alter(3, [](Checkpoint& stored) { stored.model["extra"] = stored.model.at("rare"); });
  EXPECT_EQ(verdict({.from = 0}), "but not 3 model.safetensors extra");
}

TEST_F(Verifying, CatchesDataThatTheRunDidNotTrainOn) {
  data_.replaced[{3, 1}] = Samples{.first = 12345};
  train();
  data_.replaced.clear();
  EXPECT_EQ(verdict(), "6 but not 9 model.safetensors head.weight");
}

TEST_F(Verifying, RefusesASpanThatIsNotThereOrIsDamaged) {
  const auto reading = [this](const VerifyOptions& span) {
    return [this, span] { const Verifier verifier(folder_ / "run", span); };
  };
  EXPECT_THAT(reading({}), fails_with<UsageError>("has no checkpoint to verify"));
  train({.max_updates = 20, .save_interval_updates = 1});
  std::filesystem::remove_all(checkpoint("run", 9));
  EXPECT_THAT(reading({.from = 9}),
              fails_with<UsageError>("update 9 to start from; it has ..., 3, 4, 5, 6, 7, 8, 10, "
                                     "11, 12, 13, 14, 15, ..."));
  EXPECT_THAT(reading({.to = 21}), fails_with<UsageError>("update 21 to end at", "19, 20"));
  EXPECT_THAT(reading({.from = 6, .to = 6}), fails_with<UsageError>("nothing to replay"));

  std::filesystem::rename(checkpoint("run", 10), checkpoint("run", 9));
  EXPECT_THAT(reading({.from = 9}), fails_with<UsageError>("it holds update 10"));
  write_file(checkpoint("run", 5) / "optimizer.safetensors", bytes_of("rot"));
  EXPECT_THAT(reading({}), fails_with<DamagedCheckpoint>("00005/optimizer.safetensors is damaged"));
  EXPECT_EQ(verdict({.to = 4}), "2 3 4 match");
}

TEST_F(Verifying, RefusesAnotherExperimentAndAUsedCoordinator) {
  struct : Callback {
    [[nodiscard]] Properties state() const override { return {{"a", "b"}}; }
    [[nodiscard]] std::string name() const override { return "stateful"; }
  } stateful;
  train({.max_updates = 9, .callbacks = {&stateful}});
  const TrainerOptions options{
      .batches_per_update = 3, .schedule = schedule_, .callbacks = {&stateful}};
  Verifier from_seed(folder_ / "run", {.from = 0});
  EXPECT_THAT([&] { std::ignore = from_seed.run(*replicas_, data_, options); },
              fails_with<UsageError>("needs a new Coordinator"));
  Verifier later(folder_ / "run");
  EXPECT_EQ(later.run(*replicas_, data_, options), std::nullopt);
  EXPECT_THAT([&] { std::ignore = later.run(*replicas_, data_, options); },
              fails_with<UsageError>("runs once"));

  EXPECT_THAT([&] { verdict({}, options, {.seed = 2, .replicas = 1}); },
              fails_with<UsageError>("another experiment: seed was '1' and is now '2'"));
  EXPECT_THAT([&] { verdict({.from = 0}); }, fails_with<UsageError>("state of callback stateful"));
}

TEST_F(Verifying, ReplaysOnlyTheUpdatesThatWereMadeOnThisPlatform) {
  train({.max_updates = 6});
  alter(6, move_to_the_first_release);
  EXPECT_THAT([&] { verdict(); }, fails_with<UsageError>("00006, since the same bits are not"));
  train();
  EXPECT_EQ(verdict({.from = 6}), "9 match");

  std::filesystem::rename(folder_ / "run/metrics.jsonl", folder_ / "log");
  EXPECT_THAT([&] { verdict(); }, fails_with<UsageError>("start the span at update 6 or later"));
  std::filesystem::rename(folder_ / "log", folder_ / "run/metrics.jsonl");
  std::filesystem::remove_all(checkpoint("run", 6));
  EXPECT_THAT([&] { verdict(); }, fails_with<UsageError>("across update 6", "another platform"));

  // The run makes the same updates again, and no longer owes any to that resume.
  std::filesystem::remove_all(checkpoint("run", 9));
  train();
  EXPECT_EQ(verdict(), "6 9 match");
}

TEST_F(Verifying, RefusesWhatGaveUpReproducibility) {
  const auto refusal = [this](const CoordinatorOptions& pool) {
    std::filesystem::remove_all(folder_ / "run");
    train({.max_updates = 2}, pool);
    return [this] { verdict(); };
  };
  EXPECT_THAT(refusal({.reduction = Reduction::fast, .replicas = 1}),
              fails_with<UsageError>("fast reduction"));
  EXPECT_THAT(refusal({.sync = Asynchronous{}, .replicas = 1}),
              fails_with<UsageError>("asynchronously"));

  std::filesystem::remove_all(folder_ / "run");
  data_.replaced[{2, 1}] = Samples{.fault = Fault::no_memory_in_forward};
  train({.max_updates = 9, .on_out_of_memory = OnOutOfMemory::skip});
  EXPECT_THAT([&] { verdict(); }, fails_with<UsageError>("from update 3 to update 6", "skipped"));
  EXPECT_EQ(verdict({.from = 6}), "9 match");
}

TEST_F(Verifying, ReplaysLocalStrategiesOnTheRunsOwnCount) {
  for (const Sync& sync : {Sync(LocalSgd{2}), Sync(Gossip{.period = 2, .overlap = true})}) {
    std::filesystem::remove_all(folder_ / "run");
    train({.max_updates = 9, .save_interval_updates = 2}, {.sync = sync, .replicas = 2});
    std::filesystem::remove_all(checkpoint("run", 4));
    EXPECT_EQ(verdict({}, {}, {.sync = sync, .replicas = 2}), "3 6 8 9 match");
    EXPECT_THAT([&] { verdict({}, {}, {.sync = sync, .replicas = 3}); },
                fails_with<UsageError>("replicas was '2' and is now '3'"));
    alter(9, [](Checkpoint& stored) { flip_a_bit(stored.replicas.at(1).at("model/head.weight")); });
    EXPECT_EQ(verdict({.from = 8}, {}, {.sync = sync, .replicas = 2}),
              "but not 9 replica-1.safetensors model/head.weight");
  }
}

TEST_F(Verifying, FollowsAPlateauAndPassesAnEarlyStop) {
  schedule_ = schedule::reduce_on_plateau({.factor = 0.5, .patience = 0, .threshold = 0.9});
  TrainerOptions options{.patience = 2, .monitor = {.min_delta = 1e9}, .valid_interval_updates = 2};
  train(options);
  ASSERT_EQ(logged("run", "update", "update").back(), 4);
  options.patience = 0;
  options.max_updates = 5;
  train(options);
  options.max_updates = 9;
  train(options);
  const std::vector<double> rates = logged("run", "update", "lr");
  ASSERT_LT(rates.back(), rates.front() / 4);

  options.patience = 2;
  EXPECT_EQ(verdict({.from = 0}, options), "3 4 5 6 9 match");
  EXPECT_EQ(verdict({.from = 4}, options), "5 6 9 match");
  EXPECT_THAT([&] { verdict({.from = 6}); },
              fails_with<UsageError>("only the run validated after update 8"));
  alter(9, [](Checkpoint& stored) { flip_a_bit(stored.model.at("head.weight")); });
  EXPECT_EQ(verdict({.from = 4}, options), "5 6 but not 9 model.safetensors head.weight");
}

TEST_F(Verifying, TakesChosenBatchSizesFromTheCheckpoints) {
  config_ = "quadratic";
  batches_per_update_ = 1;
  const TrainerOptions adaptive{.scaling = {.max_batches = 4}, .max_updates = 6};
  write_file(folder_ / "given", bytes_of("{\"update\":1,\"batches\":1}\n"
                                         "{\"update\":2,\"batches\":3}\n"
                                         "{\"update\":4,\"batches\":2}\n"));
  train({.scaling = {.replay = folder_ / "given"}, .max_updates = 6},
        {.measure_noise = true, .replicas = 1});
  ASSERT_THAT(logged("run", "update", "batch_count"), ElementsAre(1, 3, 3, 2, 2, 2));
  std::filesystem::remove(folder_ / "run/batch-sizes.jsonl");
  for (const int from : {0, 3}) {
    EXPECT_THAT(verdict({.from = from}, adaptive, {.measure_noise = true, .replicas = 2}),
                testing::EndsWith("6 match"));
  }
}

TEST_F(Verifying, StartsWarmOnlyFromTheSeed) {
  run("first", {.max_updates = 1}, {.replicas = 1});
  const TrainerOptions warm{.max_updates = 6, .warm_start = WarmStart{checkpoint("first", 1)}};
  train(warm);
  EXPECT_EQ(verdict({.from = 0}, warm), "3 6 match");
  std::filesystem::remove_all(folder_ / "first");
  EXPECT_EQ(verdict({}, warm), "6 match");
}

TEST_F(Verifying, OutlivesTheCheckpointsAndALostReplica) {
  train();
  Verifier verifier(folder_ / "run");
  std::filesystem::remove_all(folder_ / "run");
  Script script;
  script.after[6] = script.after[8] = [this] { ::kill(replicas_->replicas()[1].pid, SIGKILL); };
  EXPECT_EQ(replay(verifier, {.callbacks = {&script}}), std::nullopt);
  EXPECT_TRUE(script.after.empty());
  EXPECT_FALSE(exists(folder_ / "run"));
}

TEST_F(Verifying, TakesNoStopForAMatch) {
  train();
  for (const int update : {3, 7}) {
    StopAfter stop(update);
    stop.stop = update == 3;
    EXPECT_THAT([&] { verdict({}, {.callbacks = {&stop}}); },
                fails_with<Error>("stopped the replay after update " + std::to_string(update)));
  }
}

}  // namespace
}  // namespace lockstep::test
