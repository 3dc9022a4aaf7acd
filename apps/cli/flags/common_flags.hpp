#pragma once

#include <cmath>

#include "apps/cli/flags/flags.hpp"
#include "apps/text/scores.hpp"
#include "lockstep/coordinator.hpp"

/// Flags that several commands have.
namespace lockstep::cli {

/// For the flags that format 1 stored at their defaults too. A new flag takes `{.recorded = true}`.
inline FlagRules always_recorded() {
  return {.recorded_if = [] { return true; }};
}

inline Flag<std::string> encoding_flag(Flags& flags) {
  return flags.text("encoding", "NAME", "",
                    "Of the text that is not UTF-8 and has no byte-order mark, such as cp1250");
}

/// Where the replicas run.
struct MachineFlags {
  void apply(CoordinatorOptions& options) const {
    options.devices = *devices;
    options.replicas = *replicas;
    options.threads = *threads;
    options.timeout = std::chrono::milliseconds(std::llround(*timeout * 1000));
  }

  Flags& flags;
  double default_timeout = 600;
  Flag<std::string> devices = flags.text(
      "devices", "WHICH", "auto", "auto for all GPUs or else the CPU, cpu, or GPUs such as 0,1");
  Flag<int> replicas = flags.number("replicas", 0, Bounds::between(0, 1024),
                                    "Processes, or 0 for one a GPU or core, at most one a batch");
  Flag<int> threads = flags.number("threads", 1, Bounds::between(1, 1024),
                                   "In each replica; it can change the bits");
  Flag<double> timeout = flags.number("timeout", default_timeout, Bounds::between(1, 100'000'000),
                                      "Seconds after which a silent replica counts as lost");
};

/// How the model computes.
struct NumericsFlags {
  using enum Precision;

  Flags& flags;
  Flag<Precision> precision = flags.choice_of<Precision>(
      "precision", "fp32", {{"fp32", fp32}, {"tf32", tf32}, {"bf16", bf16}, {"fp16", fp16}},
      "What the model computes in; the optimizer keeps fp32 weights");
  Flag<bool> fused =
      flags.choice_of<bool>("kernels", "fused", {{"fused", true}, {"reference", false}},
                            "The model's own, or plain LibTorch", always_recorded());
};

/// How translations are compared with their references.
struct ScoringFlags {
  [[nodiscard]] text::Scoring value() const { return {*tokenize == "13a", *lowercase}; }

  Flags& flags;
  std::string prefix{};
  FlagRules rules{};
  Flag<std::string> tokenize =
      flags.choice(prefix + "tokenize", "13a", {"13a", "none"},
                   "For BLEU; none suits text that is tokenized already", rules);
  Flag<bool> lowercase = flags.toggle(prefix + "lowercase", "Ignore case, in BLEU and chrF", rules);
};

}  // namespace lockstep::cli
