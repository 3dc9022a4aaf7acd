#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "apps/nmt/vocabulary/vocabulary.hpp"

namespace lockstep::nmt {

/// A model that extends a batch of translations by one token at a time.
class Decoder {
 public:
  /// An unfinished translation: one of the last step's, and one more token.
  struct Prefix {
    std::size_t sentence = 0;
    std::size_t parent = 0;  ///< Its place in the last step's list. Unused in the first step.
    Token token = 0;         ///< Unused in the first step, where all prefixes are empty.
  };

  struct Continuation {
    Token token = 0;
    float log_probability = 0;
  };

  virtual ~Decoder() = default;

  /// Begins a batch. Each source ends in `eos`.
  virtual void start(std::span<const Tokens> sources) = 0;

  /// Up to `count` of the likeliest continuations of each prefix. Prefixes come in sentence order.
  virtual std::vector<std::vector<Continuation>> step(std::span<const Prefix> prefixes,
                                                      std::size_t count) = 0;
};

struct SearchOptions {
  /// A translation's log-probability over its length to the power of `length_penalty`.
  [[nodiscard]] double score(double log_probability, std::size_t length) const;

  std::size_t beam = 5;  ///< 1 is greedy search.
  std::size_t n_best = 1;
  double length_penalty = 1;
};

struct Hypothesis {
  Tokens tokens;  ///< With `eos`, unless it was cut off.
  double log_probability = 0;
};

using NBest = std::vector<Hypothesis>;

/// For each source, from 1 to `n_best` translations, with the best score first. One is cut off at
/// twice its source's length and ten more.
std::vector<NBest> beam_search(Decoder& decoder, std::span<const Tokens> sources, Token eos,
                               const SearchOptions& options);

}  // namespace lockstep::nmt
