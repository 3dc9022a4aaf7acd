#include "replica/gradient/before_step_hook.hpp"

#include "futures/wire.hpp"

namespace lockstep::replica {

BeforeStepHook::BeforeStepHook(const Workspace& workspace, decltype(Extensions::before_step) hook)
    : workspace_(workspace),
      exchange_(workspace),
      hook_(std::move(hook)),
      whole_(as<float>(workspace.communicator.allocate_replicated(workspace.flat_bytes()))) {}

BeforeStepHook::Result BeforeStepHook::run(const float* total, const std::vector<bool>& shown,
                                           double scale) {
  // No fence is needed: the exchange below keeps all ranks back until the hook has read this.
  workspace_.unpack_total(whole_, total);
  workspace_.communicator.all_gather(workspace_.shards_of(whole_));
  // The hook may wait for the device with no deadline, so no collective may be under way.
  workspace_.communicator.wait();

  Result result;
  if (workspace_.communicator.rank() == 0) {
    ReducedGradient gradient{.scale = scale};
    for (std::size_t i = 0; i < shown.size(); ++i) {
      gradient.parameters.push_back(shown[i] ? whole_ + workspace_.layout.parameters[i].begin
                                             : nullptr);
    }
    try {
      result.metrics = hook_(gradient);
    } catch (...) {
      result.failure = std::current_exception();
    }
  }
  const Bytes mine = futures::encode(result.failure != nullptr);
  result.failed = futures::decode<bool>(exchange_.all_gather(mine).front());
  return result;
}

}  // namespace lockstep::replica
