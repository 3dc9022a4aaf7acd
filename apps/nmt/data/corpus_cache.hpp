#pragma once

#include <filesystem>

#include "apps/nmt/data/corpus.hpp"
#include "apps/text/parallel_text.hpp"

namespace lockstep::nmt {

/// Maps the file `cache`. It first tokenizes the text into that file, unless the file is whole and
/// was made from the same text, vocabulary and limit.
///
/// It skips a pair that has an empty side, or one of more than `max_length` tokens with its `eos`.
/// Throws `UsageError` if no pair is left, and `Error` if the file cannot be written.
Corpus cached_corpus(const std::filesystem::path& cache, const text::ParallelText& text,
                     const Vocabulary& vocabulary, std::size_t max_length);

/// The same with no cache. The tokens are in a temporary file without a name, which no way of
/// ending the process leaves behind.
Corpus temporary_corpus(const text::ParallelText& text, const Vocabulary& vocabulary,
                        std::size_t max_length);

}  // namespace lockstep::nmt
