#include "apps/nmt/vocabulary.hpp"

#include <fmt/format.h>
#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>
#include <xxhash.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "apps/text/unicode.hpp"
#include "lockstep/error.hpp"
#include "lockstep/files.hpp"

namespace lockstep::nmt {
namespace {

/// SentencePiece passes over longer lines.
constexpr std::size_t max_line_bytes = 4192;

/// Such as ">>deu<<", which names the language to translate into. Empty if `line` begins with none.
std::string_view tag_of(std::string_view line) {
  const std::size_t end = line.starts_with(">>") ? line.find("<<") : std::string_view::npos;
  return end == std::string_view::npos ? "" : line.substr(0, end + 2);
}

/// With commas between. Marian's tokenizer cuts a tag off whole, so each must be a piece.
std::string tags_in(const text::Document& source) {
  constexpr std::string_view letters =
      "<>_-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::set<std::string_view> tags;
  for (const std::string& line : source.lines) {
    const std::string_view tag = tag_of(line);
    if (!tag.empty() && tag.find_first_not_of(letters) == std::string_view::npos) tags.insert(tag);
  }
  return fmt::to_string(fmt::join(tags, ","));
}

/// The lines of both sides.
class Sample final : public sentencepiece::SentenceIterator {
 public:
  Sample(const text::Document& source, const text::Document& target) {
    for (const text::Document* side : {&source, &target}) {
      for (const std::string& line : side->lines) {
        if (line.size() <= max_line_bytes) lines_.push_back(&line);
      }
    }
  }

  [[nodiscard]] bool done() const override { return next_ == lines_.size(); }
  void Next() override { ++next_; }
  [[nodiscard]] const std::string& value() const override { return *lines_[next_]; }
  [[nodiscard]] sentencepiece::util::Status status() const override { return {}; }

 private:
  std::vector<const std::string*> lines_;
  std::size_t next_ = 0;
};

/// SentencePiece's messages start with a source line and a condition, and end with its own flags.
std::string plain_message(const sentencepiece::util::Status& status) {
  std::string message = status.error_message();
  if (const auto end = message.rfind("] "); end != std::string::npos && end + 2 < message.size()) {
    return message.substr(end + 2, message.find(" Increase vocab_size") - (end + 2));
  }
  return "the text has no words";
}

}  // namespace

struct Vocabulary::Tokenizer {
  Tokenizer(std::string model, std::string model_name)
      : serialized(std::move(model)), name(std::move(model_name)) {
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

  std::string serialized;
  std::string name;
  sentencepiece::SentencePieceProcessor processor;
};

Vocabulary Vocabulary::train(const text::Document& source, const text::Document& target, int size) {
  Sample sample(source, target);
  std::string model;
  std::unordered_map<std::string, std::string> settings{{"model_type", "bpe"},
                                                        {"vocab_size", std::to_string(size)},
                                                        {"hard_vocab_limit", "false"},
                                                        {"character_coverage", "1"},
                                                        // Marian's ids.
                                                        {"eos_id", "0"},
                                                        {"unk_id", "1"},
                                                        {"bos_id", "-1"},
                                                        {"num_threads", "1"},
                                                        {"minloglevel", "2"}};
  if (const std::string tags = tags_in(source); !tags.empty())
    settings["user_defined_symbols"] = tags;
  const auto status = sentencepiece::SentencePieceTrainer::Train(settings, &sample, &model);
  if (!status.ok()) {
    throw UsageError(fmt::format("cannot learn a vocabulary of --vocab-size {} from {} and {}: {}",
                                 size, source.name, target.name, plain_message(status)));
  }
  return Vocabulary(std::make_shared<Tokenizer>(std::move(model), "the new vocabulary"));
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
  if (const std::string tag(tag_of(line)); tokens_.contains(tag)) {
    tokens.push_back(tokens_.at(tag));
    line.remove_prefix(tag.size());
  }
  for (const std::string& text : tokenizer(side).processor.EncodeAsPieces(line)) {
    const auto found = tokens_.find(text);
    tokens.push_back(found == tokens_.end() ? unknown() : found->second);
  }
  return tokens;
}

std::string Vocabulary::decode(const Tokens& tokens) const {
  std::vector<std::string> pieces;
  pieces.reserve(tokens.size());
  for (const Token token : tokens) pieces.push_back(piece(token));
  std::string line = tokenizer(Side::target).processor.DecodePieces(pieces);
  // A piece that only the source's model has keeps its mark for a space.
  constexpr std::string_view mark = "\u2581";
  for (auto at = line.find(mark); at != std::string::npos; at = line.find(mark, at)) {
    line.replace(at, mark.size(), " ");
  }
  // A model with byte pieces can spell a tab or the end of a line.
  return text::clean(line).value_or("");
}

}  // namespace lockstep::nmt
