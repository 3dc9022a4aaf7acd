#pragma once

#include <string>

#include "replica/backend/device.hpp"
#include "replica/backend/range.hpp"

/// The CPU's fused kernels. Highway compiles them for each instruction set and picks one at run
/// time.
namespace lockstep::replica::cpu {

/// These three do the work of the given blocks. No block's result depends on another's, so threads
/// can share them out in any way.
void sum(const TreeSum& sum, Range blocks);
void blend(const Blend& blend, Range blocks);
void step(const OptimizerStep& step, const StepWork& work, Range blocks);

inline void sum(const TreeSum& all) { sum(all, {0, all.count / block_size}); }
inline void blend(const Blend& all) { blend(all, {0, all.count / block_size}); }

/// The instruction set that was picked: "AVX2", say.
std::string instruction_set();

}  // namespace lockstep::replica::cpu
