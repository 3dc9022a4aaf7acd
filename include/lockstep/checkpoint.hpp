#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "lockstep/numerics.hpp"
#include "lockstep/tensor.hpp"
#include "lockstep/update.hpp"

namespace lockstep {

using Properties = std::map<std::string, std::string>;

/// All that a run needs to go on to the same bits. Under `AllReduce`, nothing in it depends on the
/// number of replicas. Under the other strategies, `model` and `optimizer` are their mean.
struct Checkpoint {
  TensorMap model{};      ///< Parameters and buffers, by name.
  TensorMap optimizer{};  ///< "<parameter>.step", "<parameter>.exp_avg" and so on.
  std::uint64_t seed = 0;
  UpdateCounts updates{};
  LossScale loss_scale{};
  /// Named sections of fields. The coordinator fills "options" and "platform", and a `Trainer` adds
  /// its own state and its callbacks'. A loop of your own can keep its data position in another.
  std::map<std::string, Properties> sections{};
  /// What each replica has of its own, if anything: "model/<parameter>", "optimizer/<name>" and
  /// "sync/<parameter>.<array>". The same strategy on as many replicas goes on from these, so clear
  /// them if you change `model` or `optimizer`.
  std::vector<TensorMap> replicas{};
  /// The state of `measure_noise`. Without it, the measuring starts afresh.
  TensorMap noise{};
};

/// Creates or replaces `directory`, all or nothing. Throws `UsageError` if it holds anything but a
/// checkpoint, and `Error` with the path and the reason if it cannot be written.
void write_checkpoint(const std::filesystem::path& directory, const Checkpoint& checkpoint);

/// An older format is upgraded in memory. Throws `DamagedCheckpoint`, or `UsageError` if a file
/// cannot be read or is of a newer format, and names the file.
Checkpoint read_checkpoint(const std::filesystem::path& directory);

}  // namespace lockstep
