// Stands in for the folder cuda in a build without CUDA.

#include "replica/backend/backend.hpp"

namespace lockstep::replica {
namespace {

constexpr const char* absent = "Lockstep was built without CUDA";

}  // namespace

Backend cuda_backend(int /*gpu*/) { throw UsageError(absent); }

void inspect_cuda(Machine& machine) { machine.why_no_gpu = absent; }

Bytes make_unique_id() { throw UsageError(absent); }

}  // namespace lockstep::replica
