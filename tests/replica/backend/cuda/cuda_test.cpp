// What the CUDA back end asks of the runtime and of NCCL, as the stand-in sees it. No GPU is used.

#include <csignal>
#include <fstream>
#include <set>

#include "tests/support/backends.hpp"
#include "tests/support/training.hpp"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

CoordinatorOptions on_stand_in(int replicas, const CoordinatorOptions& options = {}) {
  return Pool{Backend::stand_in, replicas}.with(options);
}

CoordinatorOptions on_devices(const std::string& devices) {
  return {.devices = devices, .worker_program = std::string(stand_in_program)};
}

TensorMap weights_after(const CoordinatorOptions& options) {
  Coordinator replicas = start(options);
  for (int update = 0; update < 3; ++update) {
    replicas.step(batches(update, 5));
    replicas.update();
  }
  return replicas.model_state();
}

class CudaBackend : public testing::Test, protected Runs {
 protected:
  /// What the replicas have done since the last call, of all that begins with `prefix`.
  std::multiset<std::string> events(const std::string& prefix = "") {
    std::multiset<std::string> all;
    std::ifstream file(folder_ / "journal");
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(prefix)) all.insert(line);
    }
    std::filesystem::remove(folder_ / "journal");
    return all;
  }

  ScopedVariable journal_{"STAND_IN_JOURNAL", folder_ / "journal"};
};

TEST_F(CudaBackend, MakesOneContextForEachReplicaOnTheVisibleGpus) {
  const ScopedVariable visible("CUDA_VISIBLE_DEVICES", "6,GPU-02ababab,3");
  weights_after(on_devices("auto"));
  EXPECT_THAT(events("context"), ElementsAre("context on 2", "context on 3", "context on 6"));
  weights_after(on_devices("2,1"));
  EXPECT_THAT(events("context"), ElementsAre("context on 2", "context on 3"));
}

TEST_F(CudaBackend, InspectsTheVisibleGpusWithoutAContext) {
  const ScopedVariable visible("CUDA_VISIBLE_DEVICES", "5,2,4");
  const Machine inspected = inspect_machine(on_devices("auto"));
  ASSERT_EQ(inspected.gpus.size(), 3);
  EXPECT_EQ(inspected.gpus[0].uuid, "GPU-05ababab-abab-abab-abab-abababababab");
  EXPECT_EQ(inspected.gpus[0].architecture, 90);
  EXPECT_THAT(inspected.gpus[0].peers, ElementsAre(2));
  EXPECT_THAT(inspected.gpus[1].peers, ElementsAre());
  EXPECT_EQ(inspected.cuda_driver, "12.8");
  EXPECT_EQ(inspected.nccl, "2.28.9");
  EXPECT_THAT(events(), ElementsAre());
}

TEST_F(CudaBackend, SaysWhatWasFoundInPlaceOfAMissingGpu) {
  const ScopedVariable visible("CUDA_VISIBLE_DEVICES", "7,1");
  EXPECT_THAT([] { start(on_devices("0,2")); },
              fails_with<UsageError>("GPU 2 was asked for", "GPU 0 (stand-in), GPU 1 (stand-in)",
                                     "CUDA_VISIBLE_DEVICES is '7,1'"));
  const ScopedVariable hidden("CUDA_VISIBLE_DEVICES", "");
  EXPECT_EQ(start(on_devices("auto")).replicas()[0].device, "CPU");
}

TEST_F(CudaBackend, WarnsThatItUsesTheCpuIfTheDriverIsTooOld) {
  const auto warnings = [] {
    testing::internal::CaptureStderr();
    EXPECT_EQ(start(on_devices("auto")).replicas()[0].device, "CPU");
    return testing::internal::GetCapturedStderr();
  };
  const ScopedVariable hidden("CUDA_VISIBLE_DEVICES", "");
  EXPECT_EQ(warnings(), "");
  const ScopedVariable old("STAND_IN_FAULT", "old-driver");
  EXPECT_THAT(warnings(), testing::MatchesRegex("warning: using the CPU.*CUDA 12.8.*update.*"));
  EXPECT_THAT([] { start(on_devices("0")); }, fails_with<UsageError>("update the driver"));
}

TEST_F(CudaBackend, ConnectsEachPairOfRanksOnEachStreamAtStartUp) {
  Coordinator replicas = start(on_stand_in(3, {.bucket_bytes = 8192, .comm_streams = 2}));
  EXPECT_EQ(events("first send").size(), 3 * 2 * 2);
  replicas.step(batches(0, 3));
  replicas.update();
  EXPECT_THAT(events("first send"), ElementsAre());
}

TEST_F(CudaBackend, AllocatesNothingAfterStartUp) {
  const auto allocations = [this](const CoordinatorOptions& options, bool reserved) {
    Coordinator replicas = start(on_stand_in(3, options));
    if (reserved) replicas.reserve(14);
    replicas.restart(replicas.save_checkpoint());
    events();
    for (const int count : {14, 13, 7, 1, 1}) {
      replicas.step(batches(count, count));
      replicas.update();
    }
    if (!std::holds_alternative<Asynchronous>(options.sync)) {
      for (const int first : {0, 2}) replicas.step(batches(first, 2));
      replicas.update();
    }
    replicas.evaluate(batches(0, 2));
    replicas.save_checkpoint();
    return events("allocate").size();
  };
  EXPECT_GT(allocations({}, false), 0);
  for (const CoordinatorOptions& options :
       {CoordinatorOptions{.measure_noise = true, .bucket_bytes = 8192, .comm_streams = 2},
        {.reduction = Reduction::fast},
        {.compression = Compression::bf16},
        {.sync = LocalSgd{1}},
        {.sync = Gossip{1, GossipGraph::complete}},
        {.sync = Asynchronous{}}}) {
    EXPECT_EQ(allocations(options, true), 0) << options.sync.index();
  }
}

TEST_F(CudaBackend, NamesTheSizeThatDoesNotFitAndDoesNotStartAgain) {
  const ScopedVariable enough_to_start("STAND_IN_MEMORY", "800000");
  batches_per_update_ = 4000;
  EXPECT_THAT([&] { run("run", {.max_epochs = 1}, on_stand_in(2)); },
              fails_with<ReplicaError>("failed in reserve", "no room for another 28 KiB"));
  EXPECT_THAT(logged("run", "replica_started", "rank"), ElementsAre(0, 1));
  const ScopedVariable enough_for_the_kernel_check("STAND_IN_MEMORY", "400000");
  EXPECT_THAT([] { start(on_stand_in(2)); },
              fails_with<ReplicaError>("failed in join", "no room for another 512 KiB"));
}

TEST_F(CudaBackend, StepsEachParameterGroupInOneLaunchThatAlsoRoundsIt) {
  Coordinator replicas =
      start(on_stand_in(2, {.groups = {{.name = "head", .parameters = {"head.*"}}},
                            .precision = Precision::bf16,
                            .bucket_bytes = 8192}),
            "rounds takes_copy");
  replicas.step({Samples{.use_rare = true}});
  events();
  replicas.update();
  EXPECT_EQ(events("launch").size(), 2 * 2);
}

TEST_F(CudaBackend, LeavesNcclOutOfALoneReplicasUpdates) {
  for (const Reduction reduction : {Reduction::ordered, Reduction::fast}) {
    weights_after(on_stand_in(1, {.reduction = reduction}));
    EXPECT_THAT(events("group"), ElementsAre());
  }
}

TEST_F(CudaBackend, LetsReplicasShareAGpuWhateverNcclsVariablesSay) {
  const ScopedVariable host("NCCL_HOSTID", "one");
  const ScopedVariable address("NCCL_COMM_ID", "localhost:1");
  const ScopedVariable interface("NCCL_SOCKET_IFNAME", "eth0");
  const ScopedVariable blocking("NCCL_COMM_BLOCKING", "1");
  EXPECT_TRUE(weights_after(on_devices("1,1,0")) == weights_after({.replicas = 1}));
  EXPECT_THAT(events("context"), ElementsAre("context on 0", "context on 1", "context on 1"));
}

TEST_F(CudaBackend, WaitsOnTheHostOnceAnUpdate) {
  for (const Reduction reduction : {Reduction::ordered, Reduction::fast}) {
    Coordinator replicas = start(on_stand_in(
        3, {.precision = Precision::fp16, .reduction = reduction, .bucket_bytes = 8192}));
    events();
    for (int update = 0; update < 4; ++update) {
      replicas.step(batches(update, 10));
      replicas.update();
    }
    EXPECT_EQ(events("sync").size(), 3 * 4);
  }
}

TEST_F(CudaBackend, ExchangesFinishedBucketsDuringTheBackwardPass) {
  Coordinator replicas = start(on_stand_in(2, {.bucket_bytes = 8192}));
  events();
  const Samples dies_halfway{.fault = Fault::crashes};
  EXPECT_THROW(replicas.step({dies_halfway, dies_halfway}), ReplicaLost);
  EXPECT_THAT(events("transfer"), testing::Not(testing::IsEmpty()));
}

/// A model that reads what it has not awaited shows that its pass has not waited for it either.
TEST_F(CudaBackend, BeginsAForwardPassBeforeTheLastWeightsHaveArrived) {
  const auto loss_after_an_update = [](const CoordinatorOptions& options, const char* config) {
    Coordinator replicas = start(options, config);
    PreparedBatches next = replicas.prepare_batches(batches(1, 2));
    replicas.step(batches(0, 2));
    replicas.update_async();
    return replicas.forward(std::move(next)).get().loss;
  };
  const double expected = loss_after_an_update({.replicas = 1}, "");
  const CoordinatorOptions pool = on_stand_in(2, {.bucket_bytes = 8192});
  EXPECT_EQ(loss_after_an_update(pool, "awaits"), expected);
  bool overtook = false;
  for (int i = 0; i < 5 && !overtook; ++i)
    overtook = loss_after_an_update(pool, "hasty") != expected;
  EXPECT_TRUE(overtook);
}

TEST_F(CudaBackend, GivesEachStreamACommunicatorAndAbortsThemTogether) {
  for (const Reduction reduction : {Reduction::ordered, Reduction::fast}) {
    CoordinatorOptions options{.reduction = reduction, .bucket_bytes = 8192};
    const TensorMap expected = weights_after(on_stand_in(2, options));
    events();
    options.comm_streams = 3;
    EXPECT_TRUE(weights_after(on_stand_in(2, options)) == expected);
    const std::multiset<std::string> all = events();
    EXPECT_EQ(all.count("connect, with ordered launches"), 2 * 3);
    EXPECT_EQ(all.count("destroy"), 2 * 3);
    EXPECT_TRUE(all.contains("communicator 2 runs"));
  }

  Coordinator replicas = start(on_stand_in(2, {.comm_streams = 3}));
  EXPECT_THROW(replicas.step({Samples{}, Samples{.fault = Fault::crashes}}), ReplicaLost);
  replicas.call_async<rpc::CheckOverflow>(0).get();
  EXPECT_EQ(events("abort").count("abort in a group"), 3);
}

TEST_F(CudaBackend, LetsComputeOvertakeGossipOnlyIfThatIsOverlapped) {
  for (const bool overlap : {false, true}) {
    Coordinator replicas = start(on_stand_in(2, {.sync = Gossip{1, {}, overlap}}), "marks");
    replicas.step(batches(0, 2));
    events();
    // On a busy machine an exchange may be over before the next call has come.
    for (int update = 1; update <= 10; ++update) {
      PreparedBatches next = replicas.prepare_batches(batches(update, 2));
      replicas.update_async();
      replicas.forward(std::move(next)).get();
    }
    EXPECT_EQ(events("the model overtakes").empty(), !overlap);
  }
}

TEST_F(CudaBackend, LetsNcclAddOnlyUnderFastReduction) {
  const auto calls_under = [this](Reduction reduction) {
    weights_after(on_stand_in(2, {.reduction = reduction, .bucket_bytes = 16'384}));
    const std::multiset<std::string> all = events();
    return std::set(all.begin(), all.end());
  };

  EXPECT_THAT(calls_under(Reduction::ordered),
              testing::Each(testing::Not(testing::AnyOf("reduce-scatter", "all-reduce"))));
  EXPECT_THAT(calls_under(Reduction::fast),
              testing::IsSupersetOf({"reduce-scatter", "all-reduce", "all-gather", "broadcast"}));
}

TEST_F(CudaBackend, FinalizesAtTheEnd) {
  {
    Coordinator replicas = start(on_stand_in(3));
    replicas.step(batches(0, 3));
    replicas.update();
  }
  const std::multiset<std::string> all = events();
  EXPECT_EQ(all.count("destroy"), 3);
  EXPECT_EQ(all.count("abort"), 0);
}

TEST_F(CudaBackend, AbortsWhenAPeerDies) {
  Coordinator replicas = start(on_stand_in(3));
  EXPECT_THROW(replicas.step({Samples{}, Samples{.fault = Fault::crashes}, Samples{}}),
               ReplicaLost);
  // A survivor answers only once it has given up its wait.
  for (const int rank : {0, 2}) replicas.call_async<rpc::CheckOverflow>(rank).get();
  EXPECT_EQ(events("abort").size(), 2);
}

TEST_F(CudaBackend, GoesOnWithoutAGpuThatDoesNotComeBack) {
  for (const std::string fault : {"gpu-1-is-gone", "gpu-1-is-broken"}) {
    std::optional<ScopedVariable> broken;
    Script script;
    script.after[4] = [&] {
      broken.emplace("STAND_IN_FAULT", fault);
      ::kill(replicas_->replicas()[1].pid, SIGKILL);
    };
    script.after[5] = [&] {
      events();
      replicas_->resize(2);
    };
    run(fault, {.max_epochs = 2, .callbacks = {&script}}, on_devices("0,1,2"));
    // Not GPU 3, which has become number 2.
    EXPECT_THAT(events("context"), ElementsAre("context on 0", "context on 2"));
    EXPECT_THAT(logged(fault, "replica_started", "rank"), ElementsAre(0, 1, 2, 0, 1, 0, 1));
    EXPECT_TRUE(weights_ == undisturbed({.max_epochs = 2}));
  }
}

TEST_F(CudaBackend, StopsIfNoGpuComesBack) {
  Coordinator replicas = start(on_devices("1"));
  const Checkpoint checkpoint = replicas.save_checkpoint();
  const ScopedVariable broken("STAND_IN_FAULT", "gpu-1-is-broken");
  EXPECT_THAT([&] { replicas.restart(checkpoint); },
              fails_with<Error>("none of the run's GPUs has come back"));
}

TEST_F(CudaBackend, GivesOtherBitsIfAStreamDoesNotWaitForTheOther) {
  const auto loss_after_an_update = [](const CoordinatorOptions& options) {
    Coordinator replicas = start(options);
    replicas.step(batches(0, 5));
    replicas.update();
    return replicas.step(batches(1, 5)).loss;
  };
  const double expected = loss_after_an_update({.replicas = 1});
  EXPECT_EQ(loss_after_an_update(on_stand_in(2)), expected);
  for (const char* fault : {"exchange-never-waits", "compute-never-waits"}) {
    const ScopedVariable broken("STAND_IN_FAULT", fault);
    // On a busy machine some work runs early, and is then in order by luck.
    bool noticed = false;
    for (int i = 0; i < 5 && !noticed; ++i)
      noticed = loss_after_an_update(on_stand_in(2)) != expected;
    EXPECT_TRUE(noticed) << fault;
  }
}

TEST_F(CudaBackend, StopsAtStartUpIfAKernelLacksABarrier) {
  const ScopedVariable broken("STAND_IN_FAULT", "skipped-barrier");
  EXPECT_THAT([] { start(on_stand_in(2)); },
              fails_with<ReplicaError>("tree sum kernel", "stand-in", "--kernels reference"));
}

TEST_F(CudaBackend, FailsTheAllReduceTrialOnAFlippedBit) {
  const ScopedVariable broken("STAND_IN_FAULT", "flipped-bit");
  EXPECT_THAT([] { try_all_reduce(on_stand_in(2), 1 << 14); },
              fails_with<ReplicaLost>("of the sum is"));
}

}  // namespace
}  // namespace lockstep::test
