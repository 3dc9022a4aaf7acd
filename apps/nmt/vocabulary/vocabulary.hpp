#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "apps/text/lines.hpp"

namespace lockstep::nmt {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

enum class Side : std::uint8_t { source, target };

/// A SentencePiece model for each side, which splits its text, and one table that numbers the
/// pieces of both. Copies share the models.
class Vocabulary {
 public:
  /// Learns at most `size` BPE pieces for both sides. The same text always gives the same model.
  /// Throws `UsageError` if `size` does not even hold the characters.
  static Vocabulary train(const text::Document& source, const text::Document& target, int size);

  /// One model for both sides, with its own numbers. Throws `UsageError` if the file is no
  /// SentencePiece model with an end-of-sentence piece.
  static Vocabulary load(const std::filesystem::path& path);

  /// As Marian has it. Throws `UsageError` if a file is no SentencePiece model, or `pieces` lacks
  /// the one for what is unknown.
  static Vocabulary load(const std::filesystem::path& source, const std::filesystem::path& target,
                         std::vector<std::string> pieces, Token eos);

  [[nodiscard]] int size() const { return static_cast<int>(pieces_.size()); }
  [[nodiscard]] Token eos() const { return eos_; }
  [[nodiscard]] Token unknown() const { return unknown_; }
  [[nodiscard]] const std::string& piece(Token token) const { return pieces_.at(token); }

  /// The contents of a model file.
  [[nodiscard]] const std::string& serialized(Side side) const;

  /// A hash of the pieces in their order.
  [[nodiscard]] std::string fingerprint() const;

  /// It adds no `eos`. A tag such as ">>deu<<" at the start stays whole, if it is a piece.
  [[nodiscard]] Tokens encode(Side side, std::string_view line) const;
  /// One clean line of the target side.
  [[nodiscard]] std::string decode(const Tokens& tokens) const;

 private:
  struct Tokenizer;
  using Tokenizers = std::array<std::shared_ptr<const Tokenizer>, 2>;

  explicit Vocabulary(const std::shared_ptr<const Tokenizer>& both);
  Vocabulary(Tokenizers tokenizers, std::vector<std::string> pieces, Token eos);

  [[nodiscard]] const Tokenizer& tokenizer(Side side) const;

  Tokenizers tokenizers_;
  std::vector<std::string> pieces_;
  std::unordered_map<std::string, Token> tokens_;
  Token eos_;
  Token unknown_;
};

}  // namespace lockstep::nmt
