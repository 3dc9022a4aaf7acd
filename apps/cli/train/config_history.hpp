#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

/// A run's `config.yaml`, and the configs that it had before each `--allow-change`. Those are in
/// `changes/`, each under the last update that it held for.
namespace lockstep::cli {

/// The one with which the run made this update.
std::filesystem::path config_at(const std::filesystem::path& run, std::int64_t update);

/// For a process that goes on after `update`, with a `changed` experiment or not. It forgets the
/// changes of later updates, which were lost in a crash.
void write_config(const std::filesystem::path& run, const std::string& config, std::int64_t update,
                  bool changed);

}  // namespace lockstep::cli
