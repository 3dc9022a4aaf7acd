#include "apps/nmt/vocabulary/learning.hpp"

#include <fmt/format.h>
#include <sentencepiece_trainer.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <functional>
#include <numeric>
#include <system_error>
#include <unordered_map>

#include "apps/text/unicode.hpp"
#include "lockstep/error.hpp"

namespace lockstep::nmt {
namespace {

using Sides = std::array<text::Document, 2>;

/// By code point: whether it gets a piece.
using Alphabet = std::vector<bool>;
constexpr std::size_t code_points = 0x110000;

/// The trainer takes its own special pieces out of a line, and merges nothing across the gap.
constexpr std::string_view gap = "<unk>";
/// The trainer passes over a line that has this character, or is longer than this.
constexpr std::string_view reserved_character = "\u2585";
constexpr std::size_t longest_line = 4192;

/// Cuts lines into the stretches between their symbols, as the model will: the longest first.
class Stretches {
 public:
  explicit Stretches(const Pieces& symbols) : symbols_(symbols) {
    for (const std::string& symbol : symbols) {
      first_bytes_.set(static_cast<unsigned char>(symbol.front()));
      lengths_.insert(symbol.size());
    }
  }

  [[nodiscard]] std::vector<std::u32string> of(std::string_view line) const {
    std::vector<std::u32string> stretches;
    for (std::size_t at = 0; at < line.size();) {
      if (const std::size_t length = symbol_at(line.substr(at)); length > 0) {
        stretches.push_back(text::decode(line.substr(0, at)));
        line.remove_prefix(std::exchange(at, 0) + length);
      } else {
        ++at;
      }
    }
    stretches.push_back(text::decode(line));
    return stretches;
  }

 private:
  [[nodiscard]] std::size_t symbol_at(std::string_view text) const {
    if (!first_bytes_[static_cast<unsigned char>(text.front())]) return 0;
    for (const std::size_t length : lengths_) {
      if (length <= text.size() && symbols_.contains(text.substr(0, length))) return length;
    }
    return 0;
  }

  const Pieces& symbols_;
  std::bitset<256> first_bytes_;
  std::set<std::size_t, std::greater<>> lengths_;
};

/// The space, and at most `most` of the commonest other characters.
Alphabet alphabet_of(const Sides& sides, const Stretches& stretches, double coverage, int most) {
  std::vector<std::int64_t> counts(code_points);
  for (const text::Document& side : sides) {
    for (const std::string& line : side.lines) {
      for (const std::u32string& stretch : stretches.of(line)) {
        for (const char32_t character : stretch) ++counts[character];
      }
    }
  }
  counts[' '] = 0;
  std::vector<char32_t> ranked;
  for (char32_t character = 0; character < code_points; ++character) {
    if (counts[character] > 0) ranked.push_back(character);
  }
  if (ranked.empty()) {
    throw UsageError(fmt::format("{} and {} have no words to learn a vocabulary from",
                                 sides[0].name, sides[1].name));
  }
  std::ranges::stable_sort(ranked, std::greater(), [&](char32_t each) { return counts[each]; });

  Alphabet alphabet(code_points);
  alphabet[' '] = true;
  double to_cover = coverage * static_cast<double>(std::reduce(counts.begin(), counts.end()));
  for (const char32_t character : ranked) {
    if (most-- == 0 || to_cover <= 0) break;
    alphabet[character] = true;
    to_cover -= static_cast<double>(counts[character]);
  }
  return alphabet;
}

/// The lines of both sides, in a form of which the trainer hides nothing from itself.
class TrainingLines final : public sentencepiece::SentenceIterator {
 public:
  TrainingLines(const Sides& sides, const Stretches& stretches, const Alphabet& alphabet)
      : sides_(sides), stretches_(stretches), alphabet_(alphabet) {
    refill();
  }

  [[nodiscard]] bool done() const override { return parts_.empty(); }
  [[nodiscard]] const std::string& value() const override { return parts_.back(); }
  [[nodiscard]] sentencepiece::util::Status status() const override { return {}; }
  void Next() override {
    parts_.pop_back();
    refill();
  }

 private:
  void refill() {
    const std::size_t sources = sides_[0].lines.size();
    if (!parts_.empty() || next_ == sources + sides_[1].lines.size()) return;
    const std::string& line =
        next_ < sources ? sides_[0].lines[next_] : sides_[1].lines[next_ - sources];
    ++next_;
    parts_.emplace_back();
    const std::vector<std::u32string> stretches = stretches_.of(line);
    for (const std::u32string& stretch : stretches) {
      if (&stretch != &stretches.front()) room_for(U'\0') += gap;
      for (const char32_t character : stretch) add(character);
    }
  }

  void add(char32_t character) {
    std::string& part = room_for(character);
    if (alphabet_[character]) text::append(part, character);
    // After "<", so that no text is taken for a special piece such as </s>, or is merged into one.
    if (!alphabet_[character] || character == '<') part += gap;
  }

  /// A long line is cut at a space, or anywhere if none comes.
  std::string& room_for(char32_t character) {
    const std::size_t limit = character == ' ' ? longest_line / 2 : longest_line - 2 * gap.size();
    return parts_.back().size() < limit ? parts_.back() : parts_.emplace_back();
  }

  const Sides& sides_;
  const Stretches& stretches_;
  const Alphabet& alphabet_;
  std::size_t next_ = 0;
  std::vector<std::string> parts_;  ///< Of the line before `next_`.
};

/// Rules that replace one character with another, in the only form that the trainer takes: a file.
class RuleFile {
 public:
  explicit RuleFile(const std::vector<std::pair<char32_t, char32_t>>& rules) {
    for (const auto& [from, to] : rules) {
      if (file_ < 0 || ::dprintf(file_, "%X\t%X\n", from, to) < 0) {
        throw Error("cannot make a temporary file: " + std::generic_category().message(errno));
      }
    }
  }
  RuleFile(const RuleFile&) = delete;
  RuleFile& operator=(const RuleFile&) = delete;
  ~RuleFile() { ::close(file_); }

  [[nodiscard]] std::string path() const { return fmt::format("/proc/self/fd/{}", file_); }

 private:
  int file_ = ::memfd_create("rules", MFD_CLOEXEC);
};

/// SentencePiece writes a space as U+2581. So in the pieces, that character itself is one of those
/// that Unicode keeps for a program's own use.
constexpr char32_t space_mark = U'\u2581';
constexpr char32_t escaped_space_mark = 0xfdd0;

/// They are in the model, so that other programs read white space as `text::clean` does.
std::vector<std::pair<char32_t, char32_t>> reading_rules() {
  std::vector<std::pair<char32_t, char32_t>> rules{{space_mark, escaped_space_mark}};
  for (char32_t character = 1; character <= U'\u3000'; ++character) {
    if (text::split_words({&character, 1}).empty()) rules.emplace_back(character, ' ');
  }
  return rules;
}

bool has(const Sides& sides, std::string_view text) {
  return std::ranges::any_of(sides, [&](const text::Document& side) {
    return std::ranges::any_of(
        side.lines, [&](const std::string& line) { return line.find(text) != std::string::npos; });
  });
}

}  // namespace

Vocabulary learn_vocabulary(const Sides& sides, Learning options) {
  if (has(sides, reserved_character)) options.symbols.emplace(reserved_character);
  const int size = options.size - static_cast<int>(options.symbols.size());
  const bool bytes = size >= least_size_for_bytes;
  constexpr int fixed_pieces = 3;  // </s>, <unk> and the space.
  // Where bytes can spell the rarest characters, a quarter is kept for longer pieces.
  const int characters = bytes ? (size - fixed_pieces - 256) * 3 / 4 : size - fixed_pieces;
  if (characters < 1) {
    throw UsageError(fmt::format("--vocab-size {} leaves no room beside {} tags and symbols",
                                 options.size, options.symbols.size()));
  }

  const Stretches stretches(options.symbols);
  const Alphabet alphabet = alphabet_of(sides, stretches, options.character_coverage, characters);
  TrainingLines lines(sides, stretches, alphabet);
  const RuleFile reading(reading_rules());
  const RuleFile writing({{escaped_space_mark, space_mark}});
  const std::unordered_map<std::string, std::string> settings{
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(size)},
      {"hard_vocab_limit", "false"},
      {"character_coverage", "1"},
      {"byte_fallback", bytes ? "true" : "false"},
      {"normalization_rule_tsv", reading.path()},
      {"denormalization_rule_tsv", writing.path()},
      // Marian's ids.
      {"eos_id", "0"},
      {"unk_id", "1"},
      {"bos_id", "-1"},
      {"num_threads", "1"},
      {"minloglevel", "2"}};
  std::string model;
  const auto status = sentencepiece::SentencePieceTrainer::Train(settings, &lines, &model);
  if (!status.ok()) {
    throw UsageError(fmt::format("cannot learn a vocabulary of --vocab-size {} from {} and {}: {}",
                                 options.size, sides[0].name, sides[1].name,
                                 status.error_message()));
  }
  model = without_paths(model);
  add_pieces(model, options.symbols, PieceKind::symbol, 0);
  return Vocabulary::parse(std::move(model), "the new vocabulary");
}

}  // namespace lockstep::nmt
