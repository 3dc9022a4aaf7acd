#include "apps/cli/translate/shortlist.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

#include "apps/text/lines.hpp"

namespace lockstep::cli {

nmt::Tokens read_shortlist(const TranslateFlags& options, const nmt::Vocabulary& vocabulary) {
  if (options.shortlist->empty()) return {};
  std::vector<std::size_t> counts(vocabulary.size());
  for (const std::string& path : *options.shortlist) {
    text::LineReader reader(path, *options.encoding);
    while (const std::optional<std::string> line = reader.next()) {
      for (const nmt::Token token : vocabulary.encode(nmt::Side::target, *line)) ++counts[token];
    }
  }

  nmt::Tokens kept;
  for (nmt::Token token = 0; token < vocabulary.size(); ++token) {
    if (counts[token] > 0 && token != vocabulary.eos()) kept.push_back(token);
  }
  refuse_if(kept.empty(), "--shortlist has no text to take pieces from");
  if (const std::size_t most = *options.shortlist_size; most > 0 && most < kept.size()) {
    std::ranges::stable_sort(kept, std::greater(), [&](nmt::Token token) { return counts[token]; });
    kept.resize(most);
  }
  fmt::print(stderr, "the shortlist has {} of the model's {} pieces\n",
             text::with_commas(kept.size()), text::with_commas(vocabulary.size()));
  kept.push_back(vocabulary.eos());
  std::ranges::sort(kept);
  return kept;
}

}  // namespace lockstep::cli
