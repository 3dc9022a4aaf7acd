#pragma once

#include <string>

#include "replica/backend/device.hpp"

/// The CPU's fused kernels. Highway compiles them for each instruction set and picks one at run
/// time.
namespace lockstep::replica::cpu {

void sum(const TreeSum& sum);
void blend(const Blend& blend);
void step(const OptimizerStep& step, const StepMemory& memory);

/// The instruction set that was picked: "AVX2", say.
std::string instruction_set();

}  // namespace lockstep::replica::cpu
