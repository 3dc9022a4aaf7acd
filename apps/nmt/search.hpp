#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "apps/nmt/decoder.hpp"
#include "apps/nmt/model_config.hpp"
#include "lockstep/random.hpp"

/// The ways to find translations. Each source ends in `eos`.
namespace lockstep::nmt {

struct SearchOptions {
  /// A translation's log-probability over its length to the power of `length_penalty`.
  [[nodiscard]] double score(double log_probability, std::size_t length) const;

  /// Where the translation of a source of this length is cut off.
  [[nodiscard]] std::size_t limit_for(std::size_t source_length) const;

  std::size_t beam = 5;  ///< 1 is greedy search.
  std::size_t n_best = 1;
  double length_penalty = 1;

  std::size_t min_length = 0;  ///< Without `eos`. It must be below `max_length`.
  std::size_t max_length = max_positions;
  double max_length_factor = 2;  ///< The limit is also this times the source's length, and ten.
  Token tag = no_token;          ///< The decoder takes it first. It is no part of a `Hypothesis`.

  bool samples = false;  ///< Whether to draw `n_best` translations, in place of a beam search.
  Sampling sampling{};
};

struct Hypothesis {
  Tokens tokens;  ///< With `eos`, unless it was cut off.
  double log_probability = 0;
};

using NBest = std::vector<Hypothesis>;

/// Starts the decoder, and returns the first prefix of each source.
std::vector<Decoder::Prefix> begin_search(Decoder& decoder, std::span<const Tokens> sources,
                                          const SearchOptions& options);

/// For each source, from 1 to `n_best` translations, with the best score first.
std::vector<NBest> beam_search(Decoder& decoder, std::span<const Tokens> sources, Token eos,
                               const SearchOptions& options);

/// For each source, `n_best` independent samples. They follow from that source's key alone.
std::vector<NBest> sample(Decoder& decoder, std::span<const Tokens> sources,
                          std::span<const RandomKey> keys, Token eos, const SearchOptions& options);

}  // namespace lockstep::nmt
