#pragma once

#include "apps/cli/flags/flags.hpp"
#include "apps/nmt/vocabulary/vocabulary.hpp"

namespace lockstep::cli {

/// The two languages of a model that has M2M100's or NLLB's tags.
struct LanguageFlags {
  /// A flag that is not given keeps the vocabulary's own language. Throws `UsageError` if a
  /// language is then missing or unknown, or if the vocabulary has no tags for the flags.
  [[nodiscard]] nmt::Vocabulary applied_to(const nmt::Vocabulary& vocabulary) const;

  Flags& flags;
  Flag<std::string> source = flags.text(
      "source-lang", "CODE", "", "For M2M100 or NLLB, as en or eng_Latn", {.recorded = true});
  Flag<std::string> target =
      flags.text("target-lang", "CODE", "", "The language to translate into", {.recorded = true});
};

}  // namespace lockstep::cli
