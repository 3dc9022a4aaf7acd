#pragma once

#include <memory>

#include "lockstep/model.hpp"

namespace lockstep::benchmarks {

/// A real replica on GPU 0, in this process and without a coordinator. It trains in bf16 with Adam
/// and the default buckets. It is rank 0, and nobody plays the others, so more ranks need
/// null_cuda.
class BareReplica {
 public:
  BareReplica(std::unique_ptr<Model> model, int ranks);
  ~BareReplica();

  /// Forward, backward and the exchange, with one batch on each rank.
  void forward(const Batch& batch);
  void update();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lockstep::benchmarks
