// The calls in which a replica only reads the weights, and those that choose which it reads.

#include "futures/abort_flag.hpp"
#include "futures/server.hpp"
#include "replica/calls/call_peers.hpp"
#include "replica/calls/replica.hpp"

namespace lockstep::replica {

BatchResult Replica::completed(PassResult pass) {
  if (pass.complete) pass.complete(pass.known);
  return std::move(pass.known);
}

BatchResult Replica::evaluate(const rpc::Evaluate& request) {
  const std::any batch = batches_.take(request.id);
  const RandomKey key = random_key(seed_, Purpose::evaluation).child(request.index);
  timeline_.start();
  begin_read();
  PassResult pass =
      pass_over(batch, [&] { return model_->evaluate(batch, {key, request.objective}); });
  communicator_->wait();
  timeline_.mark("evaluation");
  return completed(std::move(pass));
}

BatchResult Replica::evaluate_set(const rpc::EvaluateSet& request) {
  std::vector<std::any> batches;
  try {
    for (const rpc::BatchId id : request.batches) batches.push_back(batches_.take(id));
  } catch (...) {
    batches_.discard(request.batches);
    throw;
  }
  begin_user_code();
  BatchResult result = extensions_.evaluate_set(batches, random_key(seed_, Purpose::evaluation));
  timeline_.mark("evaluation");
  return result;
}

Bytes Replica::run_call(const rpc::CallOne& request, HostExchange* exchange) {
  begin_user_code();
  CallPeers peers(*communicator_, exchange);
  Bytes reply;
  try {
    reply = extensions_.calls.at(request.function)(request.arguments, peers);
  } catch (...) {
    const std::exception_ptr cause = std::current_exception();
    peers.leave(futures::FailedAfterCollective(cause).what());
    throw futures::FailedIn("call " + request.function, cause);
  }
  peers.leave(std::nullopt);
  timeline_.mark("call " + request.function);
  return reply;
}

/// If a lost peer has cut a swap short, the weights are not those that the caller has asked for.
void Replica::begin_read() {
  if (unfinished_swaps_ > 0) throw futures::Aborted();
  state_.await_all();
  state_.reset_buffers();
}

/// Such code may wait for the device with no deadline, so no collective may be under way.
void Replica::begin_user_code() {
  begin_read();
  communicator_->wait();
  timeline_.start();
}

void Replica::swap_average(const rpc::SwapAverage& /*request*/) {
  ++unfinished_swaps_;
  sync_->hide_mean();
  optimizer_.average()->swap_with(state_.begin_change());
  state_.round();
  state_.publish();
  --unfinished_swaps_;
}

void Replica::show_mean(const rpc::ShowMean& /*request*/) {
  ++unfinished_swaps_;
  sync_->show_mean();
  --unfinished_swaps_;
}

}  // namespace lockstep::replica
