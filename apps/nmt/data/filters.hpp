#pragma once

#include <cstddef>
#include <vector>

#include "apps/nmt/data/corpus.hpp"

namespace lockstep::nmt {

/// Which pairs to leave out of a corpus. Tags and `eos` count for nothing, except in a duplicate.
struct Filters {
  double max_length_ratio = 0;  ///< Of the longer side's tokens to the shorter's, or 0 for any.
  bool copies = false;          ///< Pairs with the same text on both sides.
  std::vector<const Corpus*> held_out{};  ///< Pairs with a source or a target of these.
  bool duplicates = false;                ///< All but the first of equal pairs.
};

/// How many pairs each filter has removed, of those that the ones before it have left.
struct Filtered {
  [[nodiscard]] std::size_t total() const { return length_ratio + copies + held_out + duplicates; }

  std::size_t length_ratio = 0;
  std::size_t copies = 0;
  std::size_t held_out = 0;
  std::size_t duplicates = 0;
};

Filtered filter(Corpus& corpus, const Filters& filters, const Vocabulary& vocabulary);

}  // namespace lockstep::nmt
