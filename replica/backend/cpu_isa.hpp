#pragma once

#include <string>
#include <vector>

/// The instruction sets that Highway picks among, by the names of `CoordinatorOptions::cpu_isa`.
namespace lockstep::replica {

/// Throws `UsageError` unless `name` is "auto" or a set of this family of processors.
void check_cpu_isa(const std::string& name);

/// Those that this processor has, the best first. A cap hides those above it.
std::vector<std::string> cpu_isas();

/// From now on, no `HWY_DYNAMIC_DISPATCH` in this process picks a set above `name`. No other thread
/// may be computing. Throws as `check_cpu_isa` does.
void cap_cpu_isa(const std::string& name);

}  // namespace lockstep::replica
