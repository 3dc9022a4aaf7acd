#include "apps/nmt/vocabulary/subword_sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>
#include <tuple>

namespace lockstep::nmt {

SubwordSampler::SubwordSampler(const Vocabulary& vocabulary, Side side)
    : vocabulary_(vocabulary), is_plain_(vocabulary.size()) {
  const PieceList list = list_pieces(vocabulary.serialized(side));
  is_bpe_ = list.is_bpe;
  for (const auto& [text, score, kind] : list.entries) {
    const Token token = vocabulary.find(text);
    if (kind != PieceKind::plain || token == no_token) continue;
    pieces_.emplace(vocabulary.piece(token), Piece{token, score});
    is_plain_[token] = true;
    longest_piece_ = std::max(longest_piece_, text.size());
  }
}

Tokens SubwordSampler::resample(std::span<const Token> tokens, double dropout,
                                Chance& chance) const {
  const auto ends_a_word = [this](Token next) {
    return !is_plain(next) || vocabulary_.piece(next).starts_with(mark_of_space);
  };
  Tokens sampled;
  for (auto next = tokens.begin(); next != tokens.end();) {
    if (!is_plain(*next)) {
      sampled.push_back(*next++);
      continue;
    }
    const auto end = std::find_if(next + 1, tokens.end(), ends_a_word);
    append_word({next, end}, dropout, chance, sampled);
    next = end;
  }
  return sampled;
}

void SubwordSampler::append_word(std::span<const Token> tokens, double dropout, Chance& chance,
                                 Tokens& out) const {
  Word word;
  for (const Token token : tokens) word.text += vocabulary_.piece(token);
  for (std::size_t byte = 0; byte <= word.text.size(); ++byte) {
    if ((word.text[byte] & 0xc0) != 0x80) word.borders.push_back(byte);
  }
  const std::vector<std::size_t> cuts =
      is_bpe_ ? merge(word, dropout, chance) : likeliest_split(word, dropout, chance);
  const std::size_t before = out.size();
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
    const Piece* piece = find(word, cuts[i], cuts[i + 1]);
    if (piece == nullptr) {
      // One of its characters has no piece of its own, so the word stays as it was.
      out.resize(before);
      out.insert(out.end(), tokens.begin(), tokens.end());
      return;
    }
    out.push_back(piece->token);
  }
}

const SubwordSampler::Piece* SubwordSampler::find(const Word& word, std::size_t begin,
                                                  std::size_t end) const {
  const std::size_t first = word.borders[begin];
  const auto found =
      pieces_.find(std::string_view(word.text).substr(first, word.borders[end] - first));
  return found == pieces_.end() ? nullptr : &found->second;
}

/// As SentencePiece merges: the best score first, and the leftmost among equals. A pair that was
/// skipped is not offered again, but the pairs that its parts later form with others are.
std::vector<std::size_t> SubwordSampler::merge(const Word& word, double dropout,
                                               Chance& chance) const {
  std::vector<std::size_t> cuts(word.borders.size());
  std::iota(cuts.begin(), cuts.end(), 0);
  // The negated score, and where the two parts begin, meet and end.
  using Offer = std::tuple<float, std::size_t, std::size_t, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](std::size_t left) {
    if (const Piece* both = find(word, cuts[left], cuts[left + 2]))
      offers.emplace(-both->score, cuts[left], cuts[left + 1], cuts[left + 2]);
  };
  for (std::size_t left = 0; left + 2 < cuts.size(); ++left) offer(left);

  while (!offers.empty()) {
    const auto [rank, begin, middle, end] = offers.top();
    offers.pop();
    const auto place = std::ranges::lower_bound(cuts, begin);
    const bool stands =
        cuts.end() - place > 2 && place[0] == begin && place[1] == middle && place[2] == end;
    if (!stands || chance.happens(dropout)) continue;
    const auto merged = static_cast<std::size_t>(place - cuts.begin());
    cuts.erase(place + 1);
    if (merged > 0) offer(merged - 1);
    if (merged + 2 < cuts.size()) offer(merged);
  }
  return cuts;
}

std::vector<std::size_t> SubwordSampler::likeliest_split(const Word& word, double dropout,
                                                         Chance& chance) const {
  // For each prefix, its best score and where its last piece begins.
  std::vector<float> best(word.borders.size(), -INFINITY);
  std::vector<std::size_t> last(word.borders.size());
  best[0] = 0;
  for (std::size_t begin = 0; begin < word.size(); ++begin) {
    for (std::size_t end = begin + 1;
         end <= word.size() && word.borders[end] - word.borders[begin] <= longest_piece_; ++end) {
      const Piece* piece = find(word, begin, end);
      if (piece == nullptr || (end > begin + 1 && chance.happens(dropout))) continue;
      if (best[begin] + piece->score <= best[end]) continue;
      best[end] = best[begin] + piece->score;
      last[end] = begin;
    }
  }
  std::vector<std::size_t> cuts{word.size()};
  while (cuts.back() > 0) cuts.push_back(last[cuts.back()]);
  std::ranges::reverse(cuts);
  return cuts;
}

}  // namespace lockstep::nmt
