#pragma once

#include <fmt/core.h>

#include <algorithm>

#include "apps/cli/flags/cluster_flags.hpp"
#include "apps/cli/flags/replica_program.hpp"
#include "apps/text/scores.hpp"
#include "lockstep/coordinator.hpp"
#include "lockstep/machine.hpp"

/// Flags that several commands have.
namespace lockstep::cli {

inline void refuse_if(bool wrong, const std::string& message) {
  if (wrong) throw UsageError(message);
}

void only_with(bool used, const char* needed, const auto&... flags) {
  (refuse_if(flags.given() && !used, fmt::format("--{} has no effect {}", flags.name(), needed)),
   ...);
}

/// For the flags that format 1 stored at their defaults too. A new flag takes `{.recorded = true}`.
inline FlagRules always_recorded() {
  return {.recorded_if = [] { return true; }};
}

inline Flag<std::string> encoding_flag(Flags& flags) {
  return flags.text("encoding", "NAME", "",
                    "Of the text that is not UTF-8 and has no byte-order mark, such as cp1250");
}

/// Where the replicas run.
struct DeviceFlags {
  void choose_devices(CoordinatorOptions& options) const {
    options.worker_program = replica_program();
    options.devices = *devices;
    options.replicas = *replicas;
    options.threads = *threads;
    options.cpu_isa = *cpu_isa;
  }

  /// An audit that asks for a set which this processor lacks must not seem to have checked it.
  void check_cpu_isa() const {
    if (*cpu_isa == "auto") return;
    const std::vector<std::string> present =
        inspect_machine({.worker_program = replica_program(), .cpu_isa = *cpu_isa}).cpu_isas;
    if (std::ranges::count(present, *cpu_isa) > 0) return;
    fmt::print(stderr, "warning: this processor has no {}, so {} is used\n", *cpu_isa,
               present.front());
  }

  Flags& flags;
  Flag<std::string> devices =
      flags.text("devices", "WHICH", "auto",
                 "auto for all GPUs or else the CPU, cpu, or GPUs such as 0,1", {.any_case = true});
  Flag<int> replicas = flags.number("replicas", 0, Bounds::between(0, 1024),
                                    "Processes, or 0 for one a GPU or core, at most one a batch");
  Flag<int> threads =
      flags.number("threads", 1, Bounds::between(1, 1024), "CPU threads in each replica");
  Flag<std::string> cpu_isa =
      flags.choice("cpu-isa", "auto", {"auto", "avx512", "avx2", "sse4", "neon", "scalar"},
                   "The best instruction set that the CPU's kernels may use");
};

/// The same for a command that has a coordinator.
struct MachineFlags : DeviceFlags {
  explicit MachineFlags(Flags& all, double fallback = 600)
      : DeviceFlags{all}, default_timeout(fallback) {}

  void apply(CoordinatorOptions& options) const {
    choose_devices(options);
    options.timeout = in_milliseconds(*timeout);
  }

  double default_timeout;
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
  using enum text::Tokenizer;

  [[nodiscard]] text::Scoring value() const { return {*tokenize, *lowercase}; }

  /// Warns if BLEU would mean little with the chosen tokenizer.
  void check_against(const text::Lines& references) const {
    const auto better = text::better_tokenizer(references, *tokenize);
    if (!better) return;
    fmt::print(stderr,
               "warning: the references are in {}, so BLEU will be far too low; use --{} {}\n",
               better == zh ? "Chinese" : "a script without spaces", tokenize.name(),
               better == zh ? "zh" : "char");
  }

  [[nodiscard]] FlagRules also_named(const std::string& name) const {
    FlagRules named = rules;
    named.other_name = name;
    return named;
  }

  Flags& flags;
  std::string prefix{};  ///< The flags go by their names without it too.
  FlagRules rules{};
  Flag<text::Tokenizer> tokenize = flags.choice_of<text::Tokenizer>(
      prefix + "tokenize", "13a",
      {{"13a", v13a}, {"intl", intl}, {"zh", zh}, {"char", character}, {"none", none}},
      "For BLEU; zh suits Chinese, char Japanese or Thai, and none tokenized text",
      also_named("tokenize"));
  Flag<bool> lowercase =
      flags.toggle(prefix + "lowercase", "Ignore case, in BLEU and chrF", also_named("lowercase"));
};

}  // namespace lockstep::cli
