#pragma once

#include <memory>
#include <optional>

#include "replica/calls/batch_cache.hpp"
#include "replica/calls/protocol.hpp"
#include "replica/calls/timeline.hpp"
#include "replica/gradient/before_step_hook.hpp"
#include "replica/optimizer/loss_scaler.hpp"
#include "replica/optimizer/sharded_optimizer.hpp"
#include "replica/state/constants.hpp"
#include "replica/sync/strategy.hpp"

namespace lockstep::replica {

/// A replica that has joined its peers. Each method answers the call that it takes; protocol.hpp
/// and lockstep/rpc.hpp say what those mean.
class Replica {
 public:
  /// `device` must outlive the replica. This waits for no peer.
  Replica(Device& device, std::unique_ptr<Communicator> communicator, std::unique_ptr<Model> model,
          futures::SharedSegment& snapshot, const rpc::Join& options);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  [[nodiscard]] const SnapshotIndex& snapshot_index() const { return snapshot_.index(); }

  // In replica.cpp: the state.
  std::uint64_t share_constants(const rpc::ShareConstants& request) {
    if (!request.only_check) constants_.share();
    return constants_.checksum();
  }
  void reserve(const rpc::Reserve& request);
  void set_seed(const rpc::SetSeed& request) { seed_ = request.seed; }
  rpc::SaveReply save_checkpoint(const rpc::SaveCheckpoint& request);
  void load_checkpoint(const rpc::LoadCheckpoint& request);
  std::vector<Range> list_share(const rpc::ListShare& request) {
    return snapshot_.share_of(sync_->shard_group(), request.parts, request.saves);
  }
  Bytes read_share(const rpc::ReadShare& request);
  void write_share(const rpc::WriteShare& request);
  std::vector<Span> take_spans(const rpc::TakeSpans& /*request*/) { return timeline_.take(); }

  // In update.cpp: one update, in the order of its calls.
  void prepare_batch(const rpc::PrepareBatch& request);
  void begin_update(const rpc::BeginUpdate& request);
  rpc::ForwardReply forward(const rpc::Forward& request);
  rpc::UpdateReply update(const rpc::Update& request);
  void zero_grad(const rpc::ZeroGrad& request);
  bool check_overflow(const rpc::CheckOverflow& /*request*/) {
    return !reducer_.pending().finite();
  }

  // In evaluation.cpp: the calls that only read the weights, and those that choose which.
  BatchResult evaluate(const rpc::Evaluate& request);
  BatchResult evaluate_set(const rpc::EvaluateSet& request);
  Bytes call_one(const rpc::CallOne& request) { return run_call(request, nullptr); }
  Bytes call_all(const rpc::CallAll& request) { return run_call(request.call, &exchange_); }
  void swap_average(const rpc::SwapAverage& request);
  void show_mean(const rpc::ShowMean& request);

 private:
  /// How the pending gradient is to be applied.
  struct StepPlan {
    LearningRates lrs;
    double loss_scale = 1;
    double denominator = 0;  ///< The samples times the loss scale, or 0 if there is no batch.
  };

  /// The update under way, as far as the reducer does not know it.
  struct OpenUpdate {
    std::size_t batches = 0;  ///< Also those that other shard groups have run.
    std::size_t traffic = 0;  ///< Within its calls, and not between them.
    std::size_t traffic_at_entry = 0;
    BeforeStepHook::Result hook;
    NormShares norms;
    std::string batch_error;     ///< Of the first batch that failed on this replica.
    std::exception_ptr failure;  ///< What `update` throws, once it has played its part.
  };

  /// The device must have finished the pass.
  static BatchResult completed(PassResult pass);

  void enter_call();
  void leave_call(std::string_view phase);
  void note_failure(const std::exception_ptr& failure);
  [[nodiscard]] StepPlan plan_step(const rpc::Update& request) const;
  [[nodiscard]] Decision check_gradient(const StepPlan& plan) const;
  [[nodiscard]] Decision run_hook(const StepPlan& plan, Decision own);
  [[nodiscard]] Decision require_gradient(Decision agreed);
  void apply(const StepPlan& plan, Decision own);
  void measure_noise(double loss_scale);
  void renew_preconditioner();
  [[nodiscard]] rpc::UpdateReply finish_update(const StepPlan& plan, Decision decision);
  void drop_update();
  void begin_read();
  void begin_user_code();
  Bytes run_call(const rpc::CallOne& request, HostExchange* exchange);

  std::unique_ptr<Communicator> communicator_;
  Workspace world_;
  Constants constants_{world_};
  Extensions extensions_;
  std::unique_ptr<SyncStrategy> sync_;
  ModelState& state_;
  SnapshotView snapshot_;
  std::unique_ptr<NoiseMeter> meter_;  ///< Null unless the noise is measured.
  GradientReducer reducer_;
  std::unique_ptr<Model> model_;  ///< After the memory that it is bound to, so that it goes first.
  ShardedOptimizer optimizer_;
  HostExchange exchange_;
  std::optional<BeforeStepHook> hook_;
  Timeline timeline_;
  BatchCache batches_;
  LossScaler loss_scaler_;
  std::uint64_t seed_ = 0;
  OpenUpdate open_;
  int unfinished_swaps_ = 0;  ///< Calls of `swap_average` or `show_mean` that have not ended well.
};

}  // namespace lockstep::replica
