#include "apps/nmt/chance.hpp"
#include "apps/nmt/search.hpp"

namespace lockstep::nmt {

std::vector<NBest> sample(Decoder& decoder, std::span<const Tokens> sources,
                          std::span<const RandomKey> keys, Token eos,
                          const SearchOptions& options) {
  if (sources.empty()) return {};
  std::vector<NBest> lists(sources.size(), NBest(options.n_best));
  // The unfinished ones, and which of its sentence's samples each is.
  std::vector<Decoder::Prefix> prefixes;
  std::vector<std::size_t> places;
  for (const Decoder::Prefix& first : begin_search(decoder, sources, options)) {
    prefixes.insert(prefixes.end(), options.n_best, first);
    for (std::size_t place = 0; place < options.n_best; ++place) places.push_back(place);
  }

  for (std::size_t length = 0; !prefixes.empty(); ++length) {
    std::vector<double> uniforms(prefixes.size());
    for (std::size_t row = 0; row < prefixes.size(); ++row) {
      uniforms[row] = uniform_of(keys[prefixes[row].sentence].child(places[row]).child(length));
    }
    const std::vector<Decoder::Continuation> drawn = decoder.draw(
        prefixes, uniforms, options.sampling, length < options.min_length ? eos : no_token);
    std::size_t kept = 0;
    for (std::size_t row = 0; row < drawn.size(); ++row) {
      const std::size_t sentence = prefixes[row].sentence;
      const auto [token, log_probability] = drawn[row];
      Hypothesis& hypothesis = lists[sentence][places[row]];
      hypothesis.tokens.push_back(token);
      hypothesis.log_probability += log_probability;
      if (token == eos || length + 1 == options.limit_for(sources[sentence].size())) continue;
      prefixes[kept] = {sentence, row, token};
      places[kept++] = places[row];
    }
    prefixes.resize(kept);
  }
  return lists;
}

}  // namespace lockstep::nmt
