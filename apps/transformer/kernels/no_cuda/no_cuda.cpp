// Stands in for the folder cuda in a build without CUDA.

#include "apps/transformer/kernels/kernels.hpp"
#include "lockstep/error.hpp"

namespace lockstep::transformer {
namespace {

constexpr const char* absent = "Lockstep was built without CUDA";

}  // namespace

std::unique_ptr<Kernels> make_gpu_kernels(int /*capability*/) { throw UsageError(absent); }

int gpu_capability() { throw UsageError(absent); }

}  // namespace lockstep::transformer
