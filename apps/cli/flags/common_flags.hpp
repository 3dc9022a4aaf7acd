#pragma once

#include <string>

#include "apps/cli/flags/flags.hpp"
#include "apps/text/scores.hpp"
#include "lockstep/coordinator.hpp"

/// Flags that several commands have.
namespace lockstep::cli {

/// Where the replicas run.
struct MachineFlags {
  void declare(Flags& flags);
  void apply(CoordinatorOptions& options) const;

  std::string devices = "auto";
  int replicas = 0;
  int threads = 1;
  double timeout = 600;
};

/// How the model computes.
struct NumericsFlags {
  void declare(Flags& flags);
  [[nodiscard]] Precision precision_type() const;
  [[nodiscard]] bool fused() const { return kernels == "fused"; }

  std::string precision = "fp32";
  std::string kernels = "fused";
};

/// How translations are compared with their references.
struct ScoringFlags {
  void declare(Flags& flags, const std::string& prefix);
  [[nodiscard]] text::Scoring value() const { return {tokenize == "13a", lowercase}; }

  std::string tokenize = "13a";
  bool lowercase = false;
};

}  // namespace lockstep::cli
