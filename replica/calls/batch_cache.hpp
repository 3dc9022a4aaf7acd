#pragma once

#include <fmt/core.h>

#include <any>
#include <exception>
#include <map>
#include <span>

#include "futures/server.hpp"
#include "lockstep/rpc.hpp"

namespace lockstep::replica {

/// The batches that have been prepared and not used yet.
class BatchCache {
 public:
  /// Keeps what `Model::prepare` returns, or what it throws: the call that uses the batch may be in
  /// flight already, and should fail with the real cause.
  void prepare(Model& model, const rpc::PrepareBatch& request) {
    Entry& entry = entries_[request.id] = {};
    try {
      entry.data = model.prepare(request.batch);
    } catch (const std::bad_alloc&) {
      entry.error = std::current_exception();  // As it is, since the batch may be tried again.
    } catch (...) {
      entry.error = std::make_exception_ptr(futures::FailedIn("prepare", std::current_exception()));
    }
    if (entry.error) std::rethrow_exception(entry.error);
  }

  std::any take(rpc::BatchId id) {
    auto entry = entries_.extract(id);
    if (entry.empty()) {
      throw UsageError(
          fmt::format("no batch is prepared under id {}; each is good for one use", id));
    }
    if (entry.mapped().error) std::rethrow_exception(entry.mapped().error);
    return std::move(entry.mapped().data);
  }

  void discard(std::span<const rpc::BatchId> ids) {
    for (const rpc::BatchId id : ids) entries_.erase(id);
  }

 private:
  struct Entry {
    std::any data;
    std::exception_ptr error;
  };

  std::map<rpc::BatchId, Entry> entries_;
};

/// Runs the model's `pass` over a batch. If that is a `TensorMap`, a missing key lists its names.
template <class Pass>
PassResult pass_over(const std::any& batch, Pass pass) {
  const auto* tensors = std::any_cast<TensorMap>(&batch);
  return tensors != nullptr ? detail::naming_keys("the batch", *tensors, pass) : pass();
}

}  // namespace lockstep::replica
