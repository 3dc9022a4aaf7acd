#include "apps/nmt/search.hpp"

#include <algorithm>

#include "lockstep/portable.hpp"

namespace lockstep::nmt {

double SearchOptions::score(double log_probability, std::size_t length) const {
  return log_probability / portable::pow(static_cast<double>(length), length_penalty);
}

std::size_t SearchOptions::limit_for(std::size_t source_length) const {
  const auto in_proportion =
      static_cast<std::size_t>(max_length_factor * static_cast<double>(source_length)) + 10;
  const std::size_t positions = tag == no_token ? max_positions : max_positions - 1;
  return std::min({std::max(in_proportion, min_length + 1), max_length, positions});
}

std::vector<Decoder::Prefix> begin_search(Decoder& decoder, std::span<const Tokens> sources,
                                          const SearchOptions& options) {
  decoder.start(sources);
  std::vector<Decoder::Prefix> prefixes(sources.size());
  for (std::size_t i = 0; i < prefixes.size(); ++i) prefixes[i] = {i, i, options.tag};
  if (options.tag != no_token) decoder.step(prefixes, 1);
  return prefixes;
}

}  // namespace lockstep::nmt
