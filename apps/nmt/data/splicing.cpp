#include "apps/nmt/data/splicing.hpp"

#include <xxhash.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "apps/nmt/chance.hpp"

namespace lockstep::nmt {
namespace {

using Views = std::vector<std::string_view>;

/// A line with few words in common with the others soon has no new splice left.
constexpr int tries_for_each = 20;

/// From each word to the end of the line.
Views tails_of(std::string_view line) {
  Views tails;
  for (const auto word : std::views::split(line, ' ')) tails.emplace_back(word.begin(), line.end());
  return tails;
}

std::string_view first_word(std::string_view text) { return text.substr(0, text.find(' ')); }

std::uint64_t hash_of(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

}  // namespace

void splice(std::span<const std::string> lines, int per_line, RandomKey key,
            const std::function<void(std::string)>& visit) {
  std::unordered_map<std::string_view, Views> tails_by_word;
  std::unordered_set<std::uint64_t> seen;
  std::size_t longest = 0;
  for (const std::string& line : lines) {
    for (const std::string_view tail : tails_of(line))
      tails_by_word[first_word(tail)].push_back(tail);
    seen.insert(hash_of(line));
    longest = std::max(longest, line.size());
  }

  Chance chance(key);
  for (const std::string& line : lines) {
    const Views own = tails_of(line);
    int wanted = own.empty() ? 0 : per_line;
    for (int tries = tries_for_each * per_line; wanted > 0 && tries > 0; --tries) {
      const std::string_view cut = own[chance.below(own.size())];
      const Views& others = tails_by_word.at(first_word(cut));
      std::string spliced = line.substr(0, line.size() - cut.size());
      spliced += others[chance.below(others.size())];
      if (spliced.size() > longest || !seen.insert(hash_of(spliced)).second) continue;
      visit(std::move(spliced));
      --wanted;
    }
  }
}

}  // namespace lockstep::nmt
