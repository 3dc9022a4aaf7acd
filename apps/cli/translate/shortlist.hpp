#pragma once

#include "apps/cli/translate/translate_flags.hpp"

namespace lockstep::cli {

/// `eos` and the most frequent pieces of the text of `--shortlist`, in rising order. It is empty
/// without that flag. Throws `UsageError` for a file that cannot be read, or if there is no text.
nmt::Tokens read_shortlist(const TranslateFlags& options, const nmt::Vocabulary& vocabulary);

}  // namespace lockstep::cli
