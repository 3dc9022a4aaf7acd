#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "apps/nmt/chance.hpp"
#include "apps/nmt/vocabulary/vocabulary.hpp"

namespace lockstep::nmt {

/// Splits one side's words anew, at random. SentencePiece can do that too, but only with a
/// generator of its own, whose state no key sets.
class SubwordSampler {
 public:
  /// The vocabulary must outlive it.
  SubwordSampler(const Vocabulary& vocabulary, Side side);

  /// Tokens that spell the same text. A BPE model skips each merge with the probability `dropout`
  /// (Provilkov et al., 2020). Any other leaves out each match of a piece of several characters
  /// with that probability, and takes the likeliest split into the rest.
  [[nodiscard]] Tokens resample(std::span<const Token> tokens, double dropout,
                                Chance& chance) const;

  /// Whether it is ordinary text, and so no byte, symbol, tag or unknown piece.
  [[nodiscard]] bool is_plain(Token token) const { return is_plain_[token]; }

 private:
  struct Piece {
    Token token;
    float score;
  };

  /// A word with the places at which its characters begin, and its end.
  struct Word {
    [[nodiscard]] std::size_t size() const { return borders.size() - 1; }

    std::string text;
    std::vector<std::size_t> borders;
  };

  [[nodiscard]] const Piece* find(const Word& word, std::size_t begin, std::size_t end) const;
  /// Both give the characters at which the pieces begin, and the end.
  std::vector<std::size_t> merge(const Word& word, double dropout, Chance& chance) const;
  std::vector<std::size_t> likeliest_split(const Word& word, double dropout, Chance& chance) const;
  void append_word(std::span<const Token> tokens, double dropout, Chance& chance,
                   Tokens& out) const;

  const Vocabulary& vocabulary_;
  bool is_bpe_ = false;
  std::size_t longest_piece_ = 1;  ///< In bytes.
  std::unordered_map<std::string_view, Piece> pieces_;
  std::vector<bool> is_plain_;
};

}  // namespace lockstep::nmt
