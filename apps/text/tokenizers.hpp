#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

/// How BLEU cuts a line into words. Each tokenizer equals the one of its name in sacreBLEU 2.6.
namespace lockstep::text {

enum class Tokenizer : std::uint8_t {
  v13a,       ///< Sets ASCII punctuation apart.
  intl,       ///< Sets all of Unicode's punctuation and symbols apart.
  zh,         ///< Sets Chinese characters and ASCII punctuation apart.
  character,  ///< Makes each character a word.
  none,       ///< Cuts at white space alone.
};

std::vector<std::u32string> tokenize(const std::u32string& line, Tokenizer tokenizer);

/// If `chosen` would leave whole phrases of these lines as single words, because their script has
/// no spaces, then `zh` for Chinese and `character` for any other.
std::optional<Tokenizer> better_tokenizer(std::span<const std::string> lines, Tokenizer chosen);

}  // namespace lockstep::text
