#pragma once

#include "apps/cli/flags/common_flags.hpp"
#include "apps/cli/translate/languages.hpp"
#include "apps/nmt/search.hpp"

namespace lockstep::cli {

/// The flags of `lockstep translate`. Those that decide its output are recorded, so that an
/// `--output` resumes only under the same ones.
struct TranslateFlags {
  /// Throws `UsageError` for flags that make no sense together.
  void check() const;

  [[nodiscard]] Words models() const { return model.given() ? Words{*model} : *ensemble; }
  [[nodiscard]] nmt::SearchOptions search() const;
  [[nodiscard]] std::size_t lines_at_a_time() const;
  /// Those that the output depends on, beside the models, the precision and the texts.
  [[nodiscard]] std::string deciding_flags() const;

  FlagRules recorded{.recorded = true};
  nmt::SearchOptions usual{};

  Flags flags{"translate", "Translate text, to the same output on any number of replicas.",
              "--model DIR [OPTION...] < TEXT > TRANSLATIONS"};
  Flag<std::string> model =
      flags.text("model", "DIR", "", "A trained model, such as run/model or run/best");
  Flag<Words> ensemble = flags.directories("ensemble", "Or several, which translate together",
                                           {.other_name = "models"});
  LanguageFlags languages{flags};
  Flag<std::string> input =
      flags.text("input", "FILE", "-", "The text, or - for the standard input");
  Flag<std::string> encoding = encoding_flag(flags);
  Flag<std::string> output = flags.text(
      "output", "FILE", "-", "A new file, with progress shown; the same command again resumes it");

  Flag<std::size_t> beam =
      flags.section("Search").number("beam", usual.beam, Bounds::between(1, 1000),
                                     "The beam's width; 1 is greedy search", recorded);
  Flag<double> length_penalty =
      flags.number("length-penalty", usual.length_penalty, Bounds::between(0, 10),
                   "The score is the log-probability over the length to this power", recorded);
  Flag<std::size_t> n_best = flags.number("n-best", 1UL, Bounds::between(1, 1000),
                                          "If given, print so many for each line, in the columns: "
                                          "line number, score, log-probability, text",
                                          {.recorded_if = [this] { return n_best.given(); }});
  Flag<std::size_t> min_length =
      flags.number("min-length", usual.min_length, Bounds::between(0, nmt::max_positions - 2),
                   "The fewest tokens before a translation may end", recorded);
  Flag<std::size_t> max_length =
      flags.number("max-length", usual.max_length, Bounds::between(1, nmt::max_positions),
                   "Cut a translation off at so many tokens", recorded);
  Flag<double> max_length_factor = flags.number(
      "max-length-factor", usual.max_length_factor, Bounds::between(0, nmt::max_positions),
      "And at this times its source's tokens, plus ten", recorded);
  Flag<Words> shortlist =
      flags.files("shortlist", "Use only the pieces of this target-language text, which is faster");
  Flag<std::size_t> shortlist_size =
      flags.number("shortlist-size", 0UL, Bounds::between(0, 100'000'000),
                   "Keep only so many of its most frequent pieces, or 0 for all", recorded);
  Flag<std::string> references =
      flags.text("score-reference", "FILE", "",
                 "Do not search, but print the columns of --n-best for these translations");

  Flag<bool> sampling =
      flags.section("Sampling")
          .toggle("sampling", "Draw each token at random, in place of a beam search", recorded);
  Flag<double> temperature = flags.number(
      "temperature", 1.0, {[](double x) { return x >= 0.001 && x <= 1000; }, "from 0.001 to 1000"},
      "What the logits are divided by", recorded);
  Flag<std::size_t> top_k = flags.number("top-k", 0UL, Bounds::between(0, 100'000'000),
                                         "Draw among so many of the likeliest, or 0 for all",
                                         {.recorded = true, .other_name = "sampling-topk"});
  Flag<double> top_p = flags.number("top-p", 1.0, Bounds::share(),
                                    "Among the fewest of those that have this much probability",
                                    {.recorded = true, .other_name = "sampling-topp"});
  Flag<std::uint64_t> seed = flags.number("seed", 1UL, Bounds::at_least(0),
                                          "With a line's number, it decides the sample", recorded);

  Flag<std::size_t> max_tokens = flags.section("Machine").number(
      "max-tokens", 1024UL, Bounds::at_least(1), "Tokens in one batch");
  Flag<std::size_t> buffer_size = flags.number(
      "buffer-size", 0UL, Bounds::at_least(0),
      "Lines to read before answering, or 0 for 1 at a terminal and else 4096", recorded);
  NumericsFlags numerics{flags};
  MachineFlags machine{flags};
};

}  // namespace lockstep::cli
