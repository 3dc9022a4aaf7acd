#pragma once

#include <span>
#include <string>
#include <vector>

#include "apps/text/tokenizers.hpp"

/// Corpus scores from 0 to 100, equal to those of sacreBLEU 2.6.
namespace lockstep::text {

using Lines = std::vector<std::string>;

struct Scoring {
  Tokenizer tokenizer = Tokenizer::v13a;  ///< It matters only to BLEU.
  bool lowercase = false;
};

// There is at least one reference, and each has a line for each hypothesis.

/// With exponential smoothing.
double bleu(const Lines& hypotheses, std::span<const Lines> references, Scoring how);

/// chrF2: character n-grams up to 6, without white space.
double chrf(const Lines& hypotheses, std::span<const Lines> references, Scoring how);

}  // namespace lockstep::text
