#pragma once

#include <array>

#include "apps/nmt/vocabulary/vocabulary.hpp"
#include "apps/text/lines.hpp"

namespace lockstep::nmt {

/// From this size on, not counting its symbols, a new vocabulary has a piece for each of the 256
/// bytes, and so no text is unknown to it. In a smaller one they would crowd out the rest.
inline constexpr int least_size_for_bytes = 400;

struct Learning {
  int size = 0;  ///< The most pieces, of all kinds together.
  /// The commonest characters that make up this share of the text get pieces, if they fit.
  double character_coverage = 1;
  Pieces symbols{};
};

/// Learns one BPE model for both sides, which changes nothing in a text but its white space. The
/// same text always gives the same model. Throws `UsageError` if the text has no words, or the size
/// leaves no room for any.
Vocabulary learn_vocabulary(const std::array<text::Document, 2>& sides, Learning options);

}  // namespace lockstep::nmt
