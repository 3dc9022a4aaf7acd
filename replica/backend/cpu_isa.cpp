#include "replica/backend/cpu_isa.hpp"

#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "lockstep/error.hpp"

namespace lockstep::replica {
namespace {

struct CpuIsa {
  std::string_view name;
  std::int64_t target;  ///< One bit. Highway gives the better target the lower bit.
  bool native;          ///< Whether it belongs to the family that this build is for.
};

constexpr std::array known_isas{
    CpuIsa{"avx512", HWY_AVX3, HWY_ARCH_X86 != 0}, CpuIsa{"avx2", HWY_AVX2, HWY_ARCH_X86 != 0},
    CpuIsa{"sse4", HWY_SSE4, HWY_ARCH_X86 != 0}, CpuIsa{"neon", HWY_NEON, HWY_ARCH_ARM != 0},
    CpuIsa{"scalar", HWY_EMU128, true}};

/// Every processor has these. A build holds one of them, depending on its compiler.
constexpr std::int64_t fallback_targets = HWY_EMU128 | HWY_SCALAR;

const CpuIsa& isa_named(const std::string& name) {
  const auto found = std::ranges::find(known_isas, name, &CpuIsa::name);
  if (found != known_isas.end() && found->native) return *found;
  std::vector<std::string_view> choices{"auto"};
  for (const CpuIsa& isa : known_isas) {
    if (isa.native) choices.push_back(isa.name);
  }
  throw UsageError(fmt::format(
      "the instruction set '{}' {}; use one of {}", name,
      found == known_isas.end() ? "is unknown" : "belongs to another family of processors",
      fmt::join(choices, ", ")));
}

}  // namespace

void check_cpu_isa(const std::string& name) {
  if (name != "auto") isa_named(name);
}

std::vector<std::string> cpu_isas() {
  const std::int64_t supported = hwy::SupportedTargets() | fallback_targets;
  std::vector<std::string> names;
  for (const CpuIsa& isa : known_isas) {
    if ((supported & isa.target) != 0) names.emplace_back(isa.name);
  }
  return names;
}

void cap_cpu_isa(const std::string& name) {
  if (name == "auto") return;
  const std::int64_t better = isa_named(name).target - 1;
  // Under DisableTargets, Highway 1.0.3 lifts the cap whenever someone calls SupportedTargets.
  hwy::SetSupportedTargetsForTest((hwy::SupportedTargets() | fallback_targets) & ~better);
}

}  // namespace lockstep::replica
