// The coordinator's verbs that only read the weights.

#include <numeric>

#include "src/coordinator/coordinator_impl.hpp"
#include "src/coordinator/results.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

bool wants_average(Weights weights, const CoordinatorOptions& options) {
  require(weights == Weights::current || ParameterGroups(options).has_average(),
          "there are no averaged weights without an average_decay");
  return weights == Weights::averaged;
}

/// While it lives, the moving average stands in place of the weights. Neither swap is waited for:
/// one fails only by a lost replica, and the calls that follow then fail too.
class SwappedAverage {
 public:
  SwappedAverage(futures::ProcessPool& pool, bool wanted) : pool_(pool), wanted_(wanted) { swap(); }
  SwappedAverage(const SwappedAverage&) = delete;
  SwappedAverage& operator=(const SwappedAverage&) = delete;
  ~SwappedAverage() { swap(); }  // NOLINT(bugprone-exception-escape): errors go to the future.

 private:
  void swap() {
    if (wanted_) pool_.call_all(rpc::SwapAverage{});
  }

  futures::ProcessPool& pool_;
  bool wanted_;
};

/// Shards the inputs that are still `open` over the pool. Those that get a reply leave the list. It
/// takes all the replies that come before it throws a loss.
void map_once(futures::ProcessPool& pool, const std::string& name, const std::vector<Bytes>& inputs,
              std::vector<std::size_t>& open, std::vector<Bytes>& replies) {
  std::vector<std::pair<std::size_t, Future<Bytes>>> sent;
  for (const std::size_t index : open) {
    const int rank = static_cast<int>(sent.size() % pool.size());
    sent.emplace_back(index, pool.call(rank, rpc::CallOne{name, inputs[index]}));
  }
  open.clear();
  std::exception_ptr loss;
  for (auto& [index, reply] : sent) {
    try {
      replies[index] = reply.get();
    } catch (const ReplicaLost&) {
      if (!loss) loss = std::current_exception();
      open.push_back(index);
    }
  }
  if (loss) std::rethrow_exception(loss);
}

}  // namespace

BatchResult Coordinator::evaluate(std::vector<Batch> batches, Weights weights,
                                  const std::string& objective) {
  detail::refuse_in_continuation("evaluate()");
  const SwappedAverage swapped(impl().pool(), wants_average(weights, options()));
  futures::ProcessPool& pool = impl().pool_with_mean();
  std::vector<Future<BatchResult>> results;
  if (impl().outline.evaluates_sets && objective.empty()) {
    rpc::EvaluateSet request;
    for (Batch& batch : batches)
      request.batches.push_back(impl().dispatcher().prepare_on(0, std::move(batch)));
    results.push_back(pool.call(0, request));
  } else {
    for (std::int64_t index = 0; index < std::ssize(batches); ++index) {
      const int rank = static_cast<int>(index % pool.size());
      const rpc::BatchId id = impl().dispatcher().prepare_on(rank, std::move(batches[index]));
      results.push_back(pool.call(rank, rpc::Evaluate{id, index, objective}));
    }
  }
  return combine_results(impl().with_spans(when_all(std::move(results))).get(), options().reducers);
}

Future<BatchResult> Coordinator::send(int rank, const rpc::Evaluate& call) {
  return impl().pool_with_mean().call(rank, call);
}

Future<Bytes> Coordinator::call(int rank, const std::string& name, Bytes arguments) {
  require_extension("call", name, impl().outline.calls);
  return impl().pool_with_mean().call(rank, rpc::CallOne{name, std::move(arguments)});
}

Future<std::vector<Bytes>> Coordinator::call_all(const std::string& name, Bytes arguments) {
  require_extension("call", name, impl().outline.calls);
  return impl().pool_with_mean().call_all(rpc::CallAll{{name, std::move(arguments)}});
}

std::vector<Bytes> Coordinator::map(const std::string& name, const std::vector<Bytes>& inputs,
                                    const MapOptions& options) {
  detail::refuse_in_continuation("map()");
  require_extension("call", name, impl().outline.calls);
  require_at_least("max_restarts", options.max_restarts, 0);
  const bool averaged = wants_average(options.weights, impl().options);
  std::vector<Bytes> replies(inputs.size());
  std::vector<std::size_t> open(inputs.size());
  std::iota(open.begin(), open.end(), 0);

  std::optional<ReplicaLost> loss;
  for (int restarts = 0;; ++restarts) {
    const std::size_t were_open = open.size();
    try {
      if (loss) {
        impl().restart();
        options.restore(*loss);
      }
      const SwappedAverage swapped(impl().pool(), averaged);
      map_once(impl().pool_with_mean(), name, inputs, open, replies);
      impl().with_spans(when_all(std::vector<Future<void>>())).get();  // For the spans alone.
      return replies;
    } catch (const ReplicaLost& error) {
      if (open.size() < were_open) restarts = 0;
      if (!options.restore || restarts == options.max_restarts) throw;
      loss = error;
    }
  }
}

TensorMap Coordinator::model_state(Weights weights) {
  detail::refuse_in_continuation("model_state()");
  Checkpoint state = impl().save({.model = true, .optimizer = wants_average(weights, options())});
  for (auto& [name, tensor] : state.model) {
    if (auto average = state.optimizer.extract(name + ".average"))
      tensor = std::move(average.mapped());
  }
  return std::move(state.model);
}

}  // namespace lockstep
