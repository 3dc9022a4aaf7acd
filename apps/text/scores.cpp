#include "apps/text/scores.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iterator>
#include <map>
#include <string_view>

#include "apps/text/unicode.hpp"
#include "lockstep/portable.hpp"

namespace lockstep::text {
namespace {

using Text = std::u32string;

Text characters_of(const std::string& line, Scoring how) {
  return how.lowercase ? lowercased(decode(line)) : decode(line);
}

/// The n-grams of one order in a hypothesis and its reference, or in a corpus of them.
struct NgramCounts {
  double hypothesis = 0;
  double reference = 0;
  double matches = 0;  ///< Each n-gram counts as often as it is in both.

  NgramCounts& operator+=(const NgramCounts& other) {
    hypothesis += other.hypothesis;
    reference += other.reference;
    matches += other.matches;
    return *this;
  }
};

/// Sorted, with repeats. The symbols are characters for chrF, and word numbers for BLEU.
using Ngrams = std::vector<std::u32string_view>;

Ngrams ngrams_of(std::u32string_view symbols, std::size_t order) {
  Ngrams ngrams;
  for (std::size_t i = 0; i + order <= symbols.size(); ++i) {
    ngrams.push_back(symbols.substr(i, order));
  }
  std::ranges::sort(ngrams);
  return ngrams;
}

NgramCounts compare_ngrams(const Ngrams& hypothesis, const Ngrams& reference) {
  Ngrams common;
  std::ranges::set_intersection(hypothesis, reference, std::back_inserter(common));
  return {static_cast<double>(hypothesis.size()), static_cast<double>(reference.size()),
          static_cast<double>(common.size())};
}

// BLEU.

constexpr std::size_t max_order = 4;

/// A line with a number for each word.
Text word_ids(const std::string& line, Scoring how, std::map<Text, char32_t>& numbers) {
  Text symbols;
  for (const Text& word : tokenize(characters_of(line, how), how.tokenizer)) {
    symbols += numbers.emplace(word, static_cast<char32_t>(numbers.size())).first->second;
  }
  return symbols;
}

/// Each n-gram as often as any one of the references has it.
Ngrams ngrams_of_any(const std::vector<Text>& references, std::size_t order) {
  Ngrams all;
  for (const Text& reference : references) {
    Ngrams more;
    std::ranges::set_union(all, ngrams_of(reference, order), std::back_inserter(more));
    all = std::move(more);
  }
  return all;
}

/// A tie goes to the shorter.
double closest_length(const std::vector<Text>& references, const Text& hypothesis) {
  const auto closest = std::ranges::min_element(references, {}, [&](const Text& reference) {
    return std::pair(std::abs(std::ssize(reference) - std::ssize(hypothesis)), reference.size());
  });
  return static_cast<double>(closest->size());
}

// chrF.

constexpr std::size_t max_characters = 6;
constexpr double beta_squared = 4;

using Orders = std::array<NgramCounts, max_characters>;

Text without_spaces(const std::string& line, Scoring how) {
  Text characters;
  for (const Text& word : split_words(characters_of(line, how))) {
    characters += word;
  }
  return characters;
}

/// An order that the reference is too short for does not count against the hypothesis.
Orders count_orders(const Text& hypothesis, const Text& reference) {
  Orders orders{};
  for (std::size_t n = 1; n <= std::min(max_characters, reference.size()); ++n) {
    orders[n - 1] = compare_ngrams(ngrams_of(hypothesis, n), ngrams_of(reference, n));
  }
  return orders;
}

double f_score(const Orders& orders) {
  double precision = 0;
  double recall = 0;
  int present = 0;
  for (const NgramCounts& order : orders) {
    if (order.hypothesis == 0 || order.reference == 0) continue;
    precision += order.matches / order.hypothesis;
    recall += order.matches / order.reference;
    ++present;
  }
  if (precision + recall == 0) return 0;
  precision /= present;
  recall /= present;
  return 100 * (1 + beta_squared) * precision * recall / (beta_squared * precision + recall);
}

}  // namespace

double bleu(const Lines& hypotheses, std::span<const Lines> references, Scoring how) {
  std::array<NgramCounts, max_order> orders{};
  double reference_length = 0;
  for (std::size_t line = 0; line < hypotheses.size(); ++line) {
    std::map<Text, char32_t> numbers;
    const Text hypothesis = word_ids(hypotheses[line], how, numbers);
    std::vector<Text> accepted;
    for (const Lines& each : references) accepted.push_back(word_ids(each[line], how, numbers));
    reference_length += closest_length(accepted, hypothesis);
    for (std::size_t n = 1; n <= max_order; ++n) {
      orders[n - 1] += compare_ngrams(ngrams_of(hypothesis, n), ngrams_of_any(accepted, n));
    }
  }
  const NgramCounts& words = orders.front();
  if (words.matches == 0 || orders.back().hypothesis == 0) return 0;

  double log_precisions = 0;
  double substitute = 1;  // For an order without matches: halved each time that it is needed.
  for (const NgramCounts& order : orders) {
    if (order.matches == 0) substitute /= 2;
    log_precisions +=
        portable::log(100 * (order.matches > 0 ? order.matches : substitute) / order.hypothesis);
  }
  const double brevity = std::min(1.0, portable::exp(1 - reference_length / words.hypothesis));
  return brevity * portable::exp(log_precisions / max_order);
}

double chrf(const Lines& hypotheses, std::span<const Lines> references, Scoring how) {
  Orders total{};
  for (std::size_t line = 0; line < hypotheses.size(); ++line) {
    const Text hypothesis = without_spaces(hypotheses[line], how);
    std::vector<Orders> against;
    for (const Lines& each : references) {
      against.push_back(count_orders(hypothesis, without_spaces(each[line], how)));
    }
    const Orders& best = *std::ranges::max_element(against, {}, f_score);
    for (std::size_t n = 0; n < max_characters; ++n) total[n] += best[n];
  }
  return f_score(total);
}

}  // namespace lockstep::text
