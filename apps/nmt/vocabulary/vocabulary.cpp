#include "apps/nmt/vocabulary/vocabulary.hpp"

#include <fmt/format.h>
#include <sentencepiece_processor.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <iterator>

#include "apps/text/unicode.hpp"
#include "lockstep/error.hpp"
#include "lockstep/files.hpp"

namespace lockstep::nmt {
namespace {

/// What Marian's tokenizer cuts off the start of a line, and looks up whole.
std::string_view marked_start(std::string_view line) {
  const std::size_t end = line.starts_with(">>") ? line.find("<<") : std::string_view::npos;
  return end == std::string_view::npos ? "" : line.substr(0, end + 2);
}

/// Such as "<0x0A>".
bool is_byte_piece(std::string_view piece) {
  return piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>');
}

}  // namespace

std::string_view language_tag(std::string_view line) {
  constexpr std::string_view letters =
      "<>_-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const std::string_view tag = marked_start(line);
  return tag.find_first_not_of(letters) == std::string_view::npos ? tag : "";
}

void require_usable_symbol(const std::string& symbol) {
  if (symbol == "</s>" || symbol == "<unk>" || symbol == "<pad>" || is_byte_piece(symbol)) {
    throw UsageError(fmt::format("--user-symbols: '{}' is the name of a special piece", symbol));
  }
  if (text::clean(symbol) != symbol || symbol.find(' ') != std::string::npos ||
      symbol.find(mark_of_space) != std::string::npos) {
    throw UsageError(fmt::format(
        "--user-symbols: '{}' must be UTF-8 with composed accents, and without spaces or '{}'",
        symbol, mark_of_space));
  }
}

struct Vocabulary::Tokenizer {
  Tokenizer(std::string model, std::string shown)
      : serialized(std::move(model)), name(std::move(shown)) {
    if (!processor.LoadFromSerializedProto(serialized).ok()) {
      throw UsageError(fmt::format("{} is not a SentencePiece model", name));
    }
  }

  static std::shared_ptr<const Tokenizer> load(const std::filesystem::path& path) {
    return std::make_shared<Tokenizer>(std::string(text_of(read_file(path))), path.string());
  }

  [[nodiscard]] std::vector<std::string> pieces() const {
    std::vector<std::string> all(processor.GetPieceSize());
    for (int id = 0; id < std::ssize(all); ++id) all[id] = processor.IdToPiece(id);
    // Marian's <pad> comes after all pieces, even if the model has one of its own.
    std::ranges::replace(all, "<pad>", "<unused pad>");
    return all;
  }

  /// Unknown text comes back from `EncodeAsPieces` as it is, and may spell a special piece.
  [[nodiscard]] bool knows(const std::string& text) const {
    const int id = processor.PieceToId(text);
    return !processor.IsUnknown(id) && !processor.IsControl(id);
  }

  [[nodiscard]] std::shared_ptr<const Tokenizer> with(Pieces more, PieceKind kind) const {
    std::erase_if(more, [&](const std::string& text) {
      // A plain piece of several characters is the other side's, which only the table lacked.
      return !processor.IsUnknown(processor.PieceToId(text)) ||
             (kind == PieceKind::plain && text::decode(text).size() > 1);
    });
    float rarest = 0;
    for (int id = 0; id < processor.GetPieceSize(); ++id) {
      rarest = std::min(rarest, processor.GetScore(id));
    }
    std::string model = serialized;
    add_pieces(model, more, kind, rarest);
    return std::make_shared<Tokenizer>(std::move(model), name);
  }

  std::string serialized;
  std::string name;
  sentencepiece::SentencePieceProcessor processor;
};

Vocabulary Vocabulary::parse(std::string model, std::string name) {
  return Vocabulary(std::make_shared<Tokenizer>(std::move(model), std::move(name)));
}

Vocabulary Vocabulary::load(const std::filesystem::path& path) {
  return Vocabulary(Tokenizer::load(path));
}

Vocabulary Vocabulary::load(const std::filesystem::path& source,
                            const std::filesystem::path& target, std::vector<std::string> pieces,
                            Token eos) {
  return {{Tokenizer::load(source), Tokenizer::load(target)}, std::move(pieces), eos};
}

Vocabulary::Vocabulary(const std::shared_ptr<const Tokenizer>& both)
    : Vocabulary({both, both}, both->pieces(), both->processor.eos_id()) {}

Vocabulary::Vocabulary(Tokenizers tokenizers, std::vector<std::string> pieces, Token eos)
    : tokenizers_(std::move(tokenizers)), pieces_(std::move(pieces)), eos_(eos) {
  const Tokenizer& source = tokenizer(Side::source);
  if (eos < 0) {
    throw UsageError(
        fmt::format("{} has no end-of-sentence piece; train it with an eos_id", source.name));
  }
  for (Token token = 0; token < size(); ++token) tokens_.emplace(pieces_[token], token);
  const std::string& unknown = source.processor.IdToPiece(source.processor.unk_id());
  if (!tokens_.contains(unknown)) {
    throw UsageError(fmt::format("the vocabulary lacks the {} of {}", unknown, source.name));
  }
  unknown_ = tokens_[unknown];
}

Vocabulary Vocabulary::with(Multilingual more) const {
  Vocabulary copy = *this;
  copy.multilingual_ = std::make_shared<Multilingual>(std::move(more));
  return copy;
}

Vocabulary Vocabulary::in_languages(std::string source, std::string target) const {
  Vocabulary copy = *this;
  copy.languages_ = {std::move(source), std::move(target)};
  return copy;
}

const std::string& Vocabulary::language(Side side) const {
  return languages_[static_cast<std::size_t>(side)];
}

Token Vocabulary::tag(Side side) const {
  return language(side).empty() ? no_token : multilingual_->tags.at(language(side));
}

Token Vocabulary::find(const std::string& piece) const {
  const auto found = tokens_.find(piece);
  return found == tokens_.end() ? no_token : found->second;
}

bool Vocabulary::is_byte(Token token) const { return is_byte_piece(piece(token)); }

const std::string& Vocabulary::serialized(Side side) const { return tokenizer(side).serialized; }

const Vocabulary::Tokenizer& Vocabulary::tokenizer(Side side) const {
  return *tokenizers_[static_cast<std::size_t>(side)];
}

std::string Vocabulary::fingerprint() const {
  XXH64_hash_t hash = 0;
  for (const std::string& text : pieces_) {
    hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
  }
  return fmt::format("{:016x}", hash);
}

Tokens Vocabulary::encode(Side side, std::string_view line) const {
  Tokens tokens;
  if (const std::string tag(marked_start(line)); contains(tag)) {
    tokens.push_back(tokens_.at(tag));
    line.remove_prefix(tag.size());
  }
  const Tokenizer& model = tokenizer(side);
  for (const std::string& text : model.processor.EncodeAsPieces(line)) {
    const auto found = tokens_.find(text);
    // The other side may have a piece for what this one does not know, but "</s>" is no such piece.
    const bool is_piece =
        found != tokens_.end() && (text.size() == 1 || !text.starts_with('<') || model.knows(text));
    tokens.push_back(is_piece ? found->second : unknown());
  }
  return tokens;
}

Tokens Vocabulary::framed(Side side, std::span<const Token> tokens) const {
  Tokens all;
  all.reserve(tokens.size() + 2);
  if (tag(side) != no_token) all.push_back(tag(side));
  all.insert(all.end(), tokens.begin(), tokens.end());
  all.push_back(eos_);
  return all;
}

std::span<const Token> Vocabulary::words_of(Side side, std::span<const Token> sentence) const {
  const bool tagged =
      sentence.front() == tag(side) || !language_tag(piece(sentence.front())).empty();
  return sentence.first(sentence.size() - 1).subspan(tagged ? 1 : 0);
}

std::string Vocabulary::decode(std::span<const Token> tokens, Side side) const {
  const sentencepiece::SentencePieceProcessor& model = tokenizer(side).processor;
  std::vector<std::string> pieces;
  pieces.reserve(tokens.size());
  for (const Token token : tokens) {
    std::string& text = pieces.emplace_back(piece(token));
    // A piece that only the other side's model has would keep its mark for a space.
    if (!model.IsUnknown(model.PieceToId(text))) continue;
    for (std::size_t at = 0; (at = text.find(mark_of_space, at)) != std::string::npos;) {
      text.replace(at, mark_of_space.size(), " ");
    }
  }
  // A model with byte pieces can spell a tab or the end of a line.
  return text::clean(model.DecodePieces(pieces)).value_or("");
}

void Vocabulary::find_missing(Side side, std::string_view line, Pieces& missing) const {
  if (const std::string tag(marked_start(line)); contains(tag)) line.remove_prefix(tag.size());
  const Tokenizer& model = tokenizer(side);
  std::string unspelled;
  for (const std::string& text : model.processor.EncodeAsPieces(line)) {
    if (!model.knows(text)) {
      unspelled += text;
    } else if (is_byte_piece(text)) {
      unspelled += static_cast<char>(std::strtol(&text[3], nullptr, 16));
    } else if (!contains(text)) {
      missing.insert(text);
    }
  }
  for (const char32_t character : text::decode(unspelled)) {
    std::string text;
    text::append(text, character);
    missing.insert(std::move(text));
  }
}

Vocabulary Vocabulary::extended(const Pieces& more, PieceKind kind) const {
  std::vector<std::string> pieces = pieces_;
  std::ranges::remove_copy_if(more, std::back_inserter(pieces),
                              std::bind_front(&Vocabulary::contains, this));
  return {{tokenizers_[0]->with(more, kind), tokenizers_[1]->with(more, kind)},
          std::move(pieces),
          eos_};
}

}  // namespace lockstep::nmt
