#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/text/limits.hpp"
#include "lockstep/error.hpp"

namespace lockstep::nmt::stored {

inline constexpr text::JsonLimits config_limits{.mebibytes = 4, .values = 100'000};

inline nlohmann::json read_object(const std::filesystem::path& path,
                                  const text::JsonLimits& limits = config_limits) {
  nlohmann::json object = nlohmann::json::parse(limits.read(path), nullptr, false);
  if (object.is_object()) return object;
  throw UsageError("its " + path.filename().string() + " is not a JSON object");
}

}  // namespace lockstep::nmt::stored
