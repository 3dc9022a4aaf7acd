#pragma once

#include <filesystem>
#include <memory>

#include "apps/cli/train/train_inputs.hpp"

/// Sets a run's training up again from what the run has stored.
namespace lockstep::cli {

/// New places for the files that a run has read. Each flag stands in for that of `train`.
struct MovedInputs {
  Flags& flags;
  Flag<Words> sources = flags.files("source", "All of the run's, in their order");
  Flag<Words> targets = flags.files("target", "The same for their translations");
  Flag<Words> tables = flags.files("tsv", "The same for its tables");
  Flag<std::string> valid_source = flags.text("valid-source", "FILE", "", "What it validated on");
  Flag<std::string> valid_target = flags.text("valid-target", "FILE", "", "Its translation");
  Flag<std::string> valid_table = flags.text("valid-tsv", "FILE", "", "Or the table of both");
  Flag<std::string> init_from = flags.text("init-from", "DIR", "", "The model that it fine-tuned");
  Flag<std::string> spm_model = flags.text("spm-model", "FILE", "", "The vocabulary it was given");
  Flag<Words> teacher = flags.directories("teacher", "The models that it learned from");
  Flag<Words> valid_sets = flags.files("valid-sets", "All of its named sets, as train takes them");
};

/// The flags with which `run` made `update`, wherever that is now. Throws `UsageError` if it has no
/// config, or if a file that it has read is missing.
std::unique_ptr<const TrainFlags> stored_flags(const std::filesystem::path& run,
                                               std::int64_t update, const MovedInputs& moved);

/// Throws `UsageError`, and names the files, if the `settings` of a checkpoint have other
/// fingerprints than `inputs`.
void require_same_inputs(const TrainFlags& options, const TrainInputs& inputs, Properties settings);

}  // namespace lockstep::cli
