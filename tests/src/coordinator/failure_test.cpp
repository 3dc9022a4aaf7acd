#include <csignal>

#include "tests/support/backends.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/regression.hpp"

namespace lockstep::test {
namespace {

/// Six batches for three replicas, with a fault in one.
std::vector<Batch> with_fault(Fault fault, int index) {
  std::vector<Batch> list = batches(1, 6);
  list[index] = Samples{.fault = fault};
  return list;
}

class Failure : public OnPool {
 protected:
  void SetUp() override {
    OnPool::SetUp();
    if (IsSkipped()) return;
    replicas_ = start(on_pool({.bucket_bytes = 4096}));
    replicas_->step(batches(0, 6));
    replicas_->update();
    before_ = replicas_->save_checkpoint();
  }

  bool unchanged() {
    const Checkpoint now = replicas_->save_checkpoint();
    return now.model == before_.model && now.optimizer == before_.optimizer;
  }

  /// Whether the next update ends where it does in a run without a fault.
  bool goes_on_to_the_same_bits() {
    Coordinator undisturbed = start({.replicas = 1});
    undisturbed.load_checkpoint(before_);
    for (Coordinator* each : {&*replicas_, &undisturbed}) {
      each->step(batches(1, 6));
      each->update();
    }
    return replicas_->model_state() == undisturbed.model_state();
  }

  std::optional<Coordinator> replicas_;
  Checkpoint before_;
};
RUN_ON(cpu, Cpu, Failure, 3);
RUN_ON(stand_in, StandIn, Failure, 3);
RUN_ON(gpu, Gpu, Failure, 3);

TEST_P(Failure, OfABatchIsNamedAndDiscardsTheUpdateEverywhere) {
  for (const auto& [fault, message] :
       {std::pair(Fault::prepare_throws, "failed in prepare: a bad batch"),
        std::pair(Fault::backward_throws, "failed in forward: a bad gradient"),
        std::pair(Fault::no_memory_in_backward, "in forward: std::bad_alloc"),
        std::pair(Fault::announces_twice, "announced twice"),
        std::pair(Fault::asks_for_gradient_5, "Gradients::of(5) names no parameter"),
        std::pair(Fault::awaits_weights_5, "await_weights(5) names no parameter"),
        std::pair(Fault::mistypes_a_key, "the keys of the batch are ['label', 'x']")}) {
    for (const int index : {2, 3}) {
      EXPECT_THAT([&] { replicas_->step(with_fault(fault, index)); },
                  fails_with<ReplicaError>("replica 1", message));
      const UpdateResult result = replicas_->update();
      EXPECT_EQ(result.outcome, UpdateOutcome::batch_failed);
      EXPECT_THAT(result.error, testing::HasSubstr(message));
      EXPECT_TRUE(unchanged());
    }
  }
}

TEST_P(Failure, OfABatchCanBeRetried) {
  EXPECT_THROW(replicas_->step(with_fault(Fault::backward_throws, 5)), ReplicaError);
  replicas_->zero_grad();
  EXPECT_TRUE(goes_on_to_the_same_bits());
}

TEST_P(Failure, ToStayFiniteOnOneReplicaSkipsTheUpdateOnAll) {
  replicas_->step(batches(1, 2));
  EXPECT_FALSE(replicas_->check_overflow());
  replicas_->step({Samples{}, Samples{}, Samples{.largest_loss_scale = 0}});
  for (const int rank : {0, 1, 2})
    EXPECT_TRUE(replicas_->call_async<rpc::CheckOverflow>(rank).get());
  const UpdateResult result = replicas_->update();
  EXPECT_EQ(result.outcome, UpdateOutcome::non_finite);
  EXPECT_EQ(result.updates.attempted, 2);
  EXPECT_EQ(result.updates.applied, 1);
  EXPECT_TRUE(unchanged());
}

TEST_P(Failure, ToGiveAnySamplesChangesNothing) {
  EXPECT_EQ(replicas_->update().outcome, UpdateOutcome::empty);
  replicas_->step({Samples{.count = 0}});
  EXPECT_EQ(replicas_->update().outcome, UpdateOutcome::empty);
  EXPECT_TRUE(unchanged());
}

TEST_P(Failure, OfAReplicaInAnExchangeIsNamedAndARestartGivesTheSameBits) {
  const auto lost =
      fails_with<ReplicaLost>("replica 2 (" + replicas_->replicas()[2].device + ", pid", "SIGKILL");
  EXPECT_THAT([&] { replicas_->step(with_fault(Fault::crashes, 5)); }, lost);
  EXPECT_THAT([&] { replicas_->update(); }, lost);
  replicas_->restart(before_);
  EXPECT_TRUE(goes_on_to_the_same_bits());
}

TEST_P(Failure, OfAnIdleReplicaIsNamed) {
  ::kill(replicas_->replicas()[0].pid, SIGKILL);
  EXPECT_THAT([&] { replicas_->step(batches(1, 6)); },
              fails_with<ReplicaLost>("replica 0", "SIGKILL"));
}

TEST_P(Failure, ToMatchTheModelRefusesAStateAndChangesNothing) {
  const auto loading = [&](auto change) {
    Checkpoint wrong = start({.seed = 2, .replicas = 1}).save_checkpoint();
    change(wrong);
    return [this, wrong] { replicas_->load_checkpoint(wrong); };
  };
  EXPECT_THAT(loading([](Checkpoint& c) { c.model.erase("visits"); }),
              fails_with<UsageError>("lacks 'visits'"));
  EXPECT_THAT(loading([](Checkpoint& c) { c.model["extra"] = {}; }),
              fails_with<UsageError>("'extra'"));
  EXPECT_THAT(loading([](Checkpoint& c) { c.model["head.weight"].shape = {head_size}; }),
              fails_with<UsageError>("[3000]", "[3, 1000]"));
  EXPECT_THAT(loading([](Checkpoint& c) { c.optimizer["rare.exp_avg"].data.clear(); }),
              fails_with<UsageError>("rare.exp_avg"));
  EXPECT_THROW(replicas_->restart({}), UsageError);
  EXPECT_TRUE(unchanged());
}

TEST_P(Failure, ToGoOnIsBlamedOnTheReplicaThatHangs) {
  // The same limit holds for starting up, which takes a GPU some seconds.
  const std::chrono::seconds timeout(GetParam().backend == Backend::gpu ? 30 : 3);
  replicas_ = start(on_pool({.timeout = timeout}));
  EXPECT_THAT([&] { replicas_->step(with_fault(Fault::hangs, 2)); },
              fails_with<ReplicaLost>("replica 1 (", "kept the others waiting", "in forward"));
}

TEST(Coordinator, RefusesBadOptions) {
  const auto refusal = [](const CoordinatorOptions& options) {
    try {
      const Coordinator replicas({"regression"}, options);
    } catch (const UsageError& error) {
      return std::string(error.what());
    }
    return std::string("accepted");
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal({.replicas = -1}), HasSubstr("replicas must be at least 0, not -1"));
  EXPECT_THAT(refusal({.threads = 0}), HasSubstr("threads"));
  EXPECT_THAT(refusal({.devices = "gpu"}), HasSubstr("not 'gpu'"));
  EXPECT_THAT(refusal({.devices = "0,"}), HasSubstr("not '0,'"));
  EXPECT_THAT(refusal({.devices = "99"}), HasSubstr("GPU 99 was asked for"));
  EXPECT_THAT(refusal({.optimizer = Adam{.lr = std::nan("")}}), HasSubstr("learning rate"));
  EXPECT_THAT(refusal({.optimizer = Adam{.beta2 = 1}}), HasSubstr("beta2"));
  EXPECT_THAT(refusal({.optimizer = Sgd{.nesterov = true}}), HasSubstr("momentum"));
  EXPECT_THAT(refusal({.groups = {{"a", {"haed.*"}}}, .devices = "cpu"}),
              HasSubstr("matches no parameter"));
  EXPECT_THAT(refusal({.groups = {{"a", {"head.*"}}, {"b", {"*.weight"}}}, .devices = "cpu"}),
              HasSubstr("both group 'a' and 'b'"));
}

TEST(Coordinator, NamesTheModelsThatThereAre) {
  EXPECT_THAT([] { Coordinator({"typo"}, {.devices = "cpu", .replicas = 1}); },
              fails_with<ReplicaError>("'typo'", "regression"));
}

}  // namespace
}  // namespace lockstep::test
