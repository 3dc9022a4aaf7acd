#include "apps/cli/flags/common_flags.hpp"

#include <cmath>

namespace lockstep::cli {

void MachineFlags::declare(Flags& flags) {
  flags.text("devices", devices, "WHICH",
             "auto for all GPUs or else the CPU, cpu, or GPUs such as 0,1");
  flags.number("replicas", replicas, Bounds::between(0, 1024),
               "Processes, or 0 for one a GPU or core, at most one a batch");
  flags.number("threads", threads, Bounds::between(1, 1024),
               "In each replica; it can change the bits");
  flags.number("timeout", timeout, Bounds::between(1, 100'000'000),
               "Seconds after which a silent replica counts as lost");
}

void MachineFlags::apply(CoordinatorOptions& options) const {
  options.devices = devices;
  options.replicas = replicas;
  options.threads = threads;
  options.timeout = std::chrono::milliseconds(std::llround(timeout * 1000));
}

void NumericsFlags::declare(Flags& flags) {
  flags.choice("precision", precision, {"fp32", "tf32", "bf16", "fp16"},
               "What the model computes in; the optimizer keeps fp32 weights");
  flags.choice("kernels", kernels, {"fused", "reference"}, "The model's own, or plain LibTorch");
}

Precision NumericsFlags::precision_type() const {
  if (precision == "fp32") return Precision::fp32;
  if (precision == "tf32") return Precision::tf32;
  return precision == "bf16" ? Precision::bf16 : Precision::fp16;
}

void ScoringFlags::declare(Flags& flags, const std::string& prefix) {
  flags.choice(prefix + "tokenize", tokenize, {"13a", "none"},
               "For BLEU; none suits text that is tokenized already");
  flags.toggle(prefix + "lowercase", lowercase, "Ignore case, in BLEU and chrF");
}

}  // namespace lockstep::cli
