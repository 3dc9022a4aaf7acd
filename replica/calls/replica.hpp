#pragma once

#include <any>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "futures/shared_segment.hpp"
#include "lockstep/model.hpp"
#include "replica/calls/protocol.hpp"
#include "replica/calls/timeline.hpp"
#include "replica/gradient/before_step_hook.hpp"
#include "replica/gradient/gradient_reducer.hpp"
#include "replica/optimizer/sharded_optimizer.hpp"
#include "replica/state/model_state.hpp"
#include "replica/state/snapshot_view.hpp"
#include "replica/state/workspace.hpp"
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

  [[nodiscard]] const rpc::SnapshotIndex& snapshot_index() const { return snapshot_.index(); }

  void reserve(const rpc::Reserve& request);
  void prepare_batch(const rpc::PrepareBatch& request);
  void begin_update(const rpc::BeginUpdate& request);
  rpc::ForwardReply forward(const rpc::Forward& request);
  BatchResult evaluate(const rpc::Evaluate& request);
  BatchResult evaluate_set(const rpc::EvaluateSet& request);
  Bytes call_one(const rpc::CallOne& request);
  Bytes call_all(const rpc::CallAll& request);
  rpc::UpdateReply update(const rpc::Update& request);
  void swap_average(const rpc::SwapAverage& request);
  void show_mean(const rpc::ShowMean& request);
  std::vector<Span> take_spans(const rpc::TakeSpans& request);
  bool check_overflow(const rpc::CheckOverflow& request);
  void zero_grad(const rpc::ZeroGrad& request);
  void set_seed(const rpc::SetSeed& request);
  rpc::SaveReply save_checkpoint(const rpc::SaveCheckpoint& request);
  void load_checkpoint(const rpc::LoadCheckpoint& request);

 private:
  /// What `Model::prepare` returned, or what it threw.
  struct Prepared {
    std::any data;
    std::exception_ptr error;
  };

  /// The update under way, as far as the reducer does not know it.
  struct OpenUpdate {
    std::size_t batches = 0;  ///< Of all teams.
    std::size_t traffic = 0;
  };

  std::any take_batch(rpc::BatchId id);
  [[nodiscard]] double denominator_for(const rpc::Update& request) const;
  rpc::NormShares measure_noise(double loss_scale);
  void renew_preconditioner();
  void drop_update();
  void begin_user_code();
  Bytes run_call(const rpc::CallOne& request, HostExchange* exchange);

  std::unique_ptr<Communicator> communicator_;
  Workspace world_;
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
  std::map<rpc::BatchId, Prepared> batches_;
  std::optional<LossScaling> loss_scaling_;
  LossScale loss_scale_;
  std::uint64_t seed_ = 0;
  OpenUpdate open_;
};

}  // namespace lockstep::replica
