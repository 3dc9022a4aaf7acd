#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tests/stand_in/fabric.hpp"

namespace lockstep::test::stand_in {

/// Any NCCL operation, as one rank's messages to and from the others.
struct Operation {
  struct Send {
    int to;
    const void* data;
    std::size_t bytes;
  };
  struct Receive {
    int from;
    void* data;
    bool add = false;  ///< As floats, to what is there.
  };

  std::string signature;  ///< Goes with each message, and must be what its receiver expects.
  cudaStream_t stream;
  std::vector<Send> sends;
  std::vector<Receive> receives;
};

/// One end of a non-blocking communicator.
class Rank : public std::enable_shared_from_this<Rank> {
 public:
  Rank(const ncclUniqueId& id, int rank_number, int rank_count, const std::string& place);

  /// Moves the call in progress on. Two calls in three stay so for a few polls, and only then have
  /// their effect.
  ncclResult_t poll();

  /// Refuses while a call is in progress, and after an error or the end.
  ncclResult_t require_ready();
  ncclResult_t refuse(const std::string& reason);

  ncclResult_t start(const std::vector<Operation>& group);
  ncclResult_t finalize();
  void abort() { aborted_ = true; }

  [[nodiscard]] bool finalized() const { return finalized_ && !in_progress_; }
  [[nodiscard]] const std::string& last_error() const { return last_error_; }

  const int rank;
  const int size;

 private:
  ncclResult_t begin(const std::function<bool()>& call);
  void enqueue(const std::vector<Operation>& group);
  bool receive(const std::string& signature, const Operation::Receive& expected);
  void fail(const std::string& reason);

  Fabric fabric_;
  std::function<bool()> in_progress_;  ///< Returns whether it is over.
  std::set<int> connected_;            ///< The peers that it has sent to.
  int calls_ = 0;
  int running_ = 0;  ///< Groups that are on a stream.
  bool failed_ = false;
  bool aborted_ = false;
  bool finalized_ = false;
  std::string last_error_;
};

}  // namespace lockstep::test::stand_in
