#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/trainer.hpp"

/// For tests that a model trains to the same bits.
namespace lockstep {

/// Sixteen hexadecimal digits that follow from the tensors' names, shapes, types and bits.
std::string fingerprint(const TensorMap& tensors);
/// Of a run: all its tensors, its seed, its update counts and its loss scale.
std::string fingerprint(const Checkpoint& checkpoint);

struct ReproducibilityCheck {
  /// All but its number of replicas counts.
  CoordinatorOptions coordinator{};
  /// It needs `max_updates` or `max_epochs`. The runs use temporary directories in place of its
  /// own, and each starts from the state that its callbacks have now.
  TrainerOptions trainer{.max_updates = 4};
  /// The first gives the reference. With fewer GPUs than these, name one twice in `devices`.
  std::vector<int> replicas{1, 2, 3};
  /// Whether there is one more run, in which a replica is killed halfway.
  bool kills = false;
};

struct Difference {
  std::string run{};        ///< Which run left the reference: "on 2 replicas", say.
  std::int64_t update = 0;  ///< The first after which they differ, or 0 for the initial weights.
  /// The first by name that differs then. Empty if only one of the runs made that update.
  std::string parameter{};

  /// One sentence, which is what GoogleTest prints.
  friend std::ostream& operator<<(std::ostream& out, const Difference& difference);
};

/// Trains on each number of replicas, and once more with a restart from disk halfway. It compares
/// all parameters and buffers after each update, and returns nothing if all are the same. Throws
/// what a `Trainer` throws.
std::optional<Difference> first_difference(const ModelChoice& model, DataSource& data,
                                           const ReproducibilityCheck& check = {});

}  // namespace lockstep
