#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "apps/nmt/vocabulary/model_file.hpp"

namespace lockstep::nmt {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

inline constexpr Token no_token = -1;

/// How a piece spells a space.
inline constexpr std::string_view mark_of_space = "\u2581";

enum class Side : std::uint8_t { source, target };

/// The tag at the start of a line, such as ">>deu<<", which names the language to translate into.
/// It has only ASCII letters, digits, "_" and "-" between its marks. Empty if there is none.
std::string_view language_tag(std::string_view line);

/// Throws `UsageError` for a symbol that no piece can spell, or that is a special piece.
void require_usable_symbol(const std::string& symbol);

/// What the vocabulary of M2M100 or NLLB adds. Each sentence of theirs begins with a tag.
struct Multilingual {
  std::map<std::string, Token> tags;  ///< By the language's code, such as "de" or "deu_Latn".
  std::map<std::string, std::string> files;  ///< Those of its tokenizer, to write with a model.
};

/// A SentencePiece model for each side, which splits its text, and one table that numbers the
/// pieces of both. Copies share the models.
class Vocabulary {
 public:
  /// One model for both sides, with its own numbers. Both throw `UsageError` if it is no
  /// SentencePiece model with an end-of-sentence piece.
  static Vocabulary parse(std::string model, std::string name);
  static Vocabulary load(const std::filesystem::path& path);

  /// As Marian has it. Throws `UsageError` if a file is no SentencePiece model, or `pieces` lacks
  /// the one for what is unknown.
  static Vocabulary load(const std::filesystem::path& source, const std::filesystem::path& target,
                         std::vector<std::string> pieces, Token eos);

  /// A copy that needs `in_languages` before it frames a sentence.
  [[nodiscard]] Vocabulary with(Multilingual more) const;
  /// Null unless it came from `with`.
  [[nodiscard]] const Multilingual* multilingual() const { return multilingual_.get(); }
  /// A copy whose sentences begin with the tags of these codes, which it must have.
  [[nodiscard]] Vocabulary in_languages(std::string source, std::string target) const;
  /// These are empty and `no_token`, unless it came from `in_languages`.
  [[nodiscard]] const std::string& language(Side side) const;
  [[nodiscard]] Token tag(Side side) const;

  [[nodiscard]] int size() const { return static_cast<int>(pieces_.size()); }
  [[nodiscard]] Token eos() const { return eos_; }
  [[nodiscard]] Token unknown() const { return unknown_; }
  [[nodiscard]] const std::string& piece(Token token) const { return pieces_.at(token); }
  /// `no_token` if there is no such piece.
  [[nodiscard]] Token find(const std::string& piece) const;
  [[nodiscard]] bool contains(const std::string& piece) const { return tokens_.contains(piece); }
  /// Whether it stands for one byte of a character that has no piece.
  [[nodiscard]] bool is_byte(Token token) const;

  /// The contents of a model file.
  [[nodiscard]] const std::string& serialized(Side side) const;

  /// A hash of the pieces in their order.
  [[nodiscard]] std::string fingerprint() const;

  /// It adds no `eos`. A tag such as ">>deu<<" at the start stays whole, if it is a piece.
  [[nodiscard]] Tokens encode(Side side, std::string_view line) const;
  /// As the model takes them: after the side's tag, if it has one, and before `eos`.
  [[nodiscard]] Tokens framed(Side side, std::span<const Token> tokens) const;
  [[nodiscard]] Tokens sentence(Side side, std::string_view line) const {
    return framed(side, encode(side, line));
  }
  /// A sentence without its `eos`, and without a tag of either kind at its start.
  [[nodiscard]] std::span<const Token> words_of(Side side, std::span<const Token> sentence) const;

  /// One clean line.
  [[nodiscard]] std::string decode(std::span<const Token> tokens, Side side = Side::target) const;

  /// Adds to `missing` what would let `encode` do without unknown tokens and bytes.
  void find_missing(Side side, std::string_view line, Pieces& missing) const;
  /// A copy that has these too. Every token keeps its number.
  [[nodiscard]] Vocabulary extended(const Pieces& more, PieceKind kind) const;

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
  std::shared_ptr<const Multilingual> multilingual_;
  std::array<std::string, 2> languages_;
};

}  // namespace lockstep::nmt
