#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "apps/nmt/data/corpus.hpp"
#include "apps/nmt/vocabulary/subword_sampler.hpp"

namespace lockstep::nmt {

/// The probabilities of the ways in which a pair varies from one epoch to the next.
struct Augmentation {
  friend bool operator==(const Augmentation&, const Augmentation&) = default;

  double subword_dropout = 0;
  double upper_case = 0;  ///< This and the next change both sides, and exclude each other.
  double title_case = 0;
  double typos = 0;  ///< In the source alone.
  double joins = 0;  ///< With the next pair of its batch.
};

/// Varies pairs as a pure function of a key.
class Augmenter {
 public:
  struct Varied {
    [[nodiscard]] Corpus::Pair view() const { return {sides[0], sides[1]}; }

    std::array<Tokens, 2> sides;
  };

  /// The vocabulary must outlive it.
  Augmenter(const Vocabulary& vocabulary, const Augmentation& rates);

  /// All but the joins. The case and the typos leave a pair alone if it has a symbol or an unknown
  /// piece, or would get an unknown one.
  [[nodiscard]] Varied vary(Corpus::Pair pair, RandomKey key) const;

  /// A pair stays as it is if its variant would take a side of the batch over `max_tokens`.
  [[nodiscard]] std::vector<Varied> vary_batch(std::span<const Corpus::Pair> pairs, RandomKey key,
                                               std::size_t max_tokens) const;

 private:
  using Words = std::array<Tokens, 2>;

  [[nodiscard]] Words retyped(Words words, Chance& chance) const;
  /// Whether it could append `next`, which takes the same tags and room for both.
  bool join(Varied& first, const Varied& next) const;

  const Vocabulary& vocabulary_;
  Augmentation rates_;
  std::array<SubwordSampler, 2> samplers_;
};

}  // namespace lockstep::nmt
