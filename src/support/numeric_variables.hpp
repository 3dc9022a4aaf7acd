#pragma once

#include <string>

namespace lockstep {

/// The environment variables that are set, of those with which a numerical library picks other
/// instructions or another order of sums: "MKL_CBWR=AVX2 NVIDIA_TF32_OVERRIDE=0", or "none".
std::string numeric_variables();

/// What else such a library picks its code by, whatever cap Lockstep's kernels have: "AMD avx2".
std::string processor_kind();

}  // namespace lockstep
