#pragma once

#include <optional>

#include "apps/cli/flags/flags.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/nmt/translator.hpp"
#include "lockstep/coordinator.hpp"

namespace lockstep::cli {

/// One trained model, or several that translate together.
struct Models {
  /// Throws `UsageError` for one that cannot be read, or that has another vocabulary than the
  /// first.
  static Models read(const Words& directories, bool fused_kernels);

  /// Of all that decides what they write.
  [[nodiscard]] std::string fingerprint() const;

  nmt::Networks networks;
  nmt::Vocabulary vocabulary;
  TensorMap weights;
};

/// Replicas that hold some models. They start with the first batches, so that a short text does not
/// start a process for each core, and they start again if one is lost.
class ModelReplicas {
 public:
  /// The models must outlive it. `machine` has the precision, and says where they run.
  ModelReplicas(const Models& models, CoordinatorOptions machine);

  /// Does nothing if they are there already.
  void start(std::size_t batches);

  /// It must not outlive this object.
  [[nodiscard]] nmt::Translator translator(const nmt::SearchOptions& search);

 private:
  const Models& models_;
  CoordinatorOptions options_;
  std::optional<Coordinator> replicas_;
};

}  // namespace lockstep::cli
