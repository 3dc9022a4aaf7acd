#pragma once

#include <fmt/core.h>

#include <any>
#include <exception>
#include <map>
#include <span>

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
    } catch (...) {
      entry.error = std::current_exception();
      throw;
    }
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

}  // namespace lockstep::replica
