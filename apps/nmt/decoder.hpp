#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "apps/nmt/vocabulary/vocabulary.hpp"

namespace lockstep::nmt {

/// How a token is drawn. The steps apply in this order.
struct Sampling {
  double temperature = 1;  ///< What the logits are divided by.
  std::size_t top_k = 0;   ///< The most tokens to keep, or 0 for all.
  double top_p = 1;        ///< Of those, it keeps the fewest that have this share of probability.
};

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

  /// In place of a `step`: one continuation of each prefix, which its number from [0, 1) picks. It
  /// is never `banned`, which may be `no_token`.
  virtual std::vector<Continuation> draw(std::span<const Prefix> prefixes,
                                         std::span<const double> uniforms, const Sampling& sampling,
                                         Token banned) = 0;
};

}  // namespace lockstep::nmt
