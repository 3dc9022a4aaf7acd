#include <fmt/core.h>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/flags/common_flags.hpp"
#include "apps/text/parallel_text.hpp"

namespace lockstep::cli {

int score(Arguments arguments) {
  Flags flags("score", "Print corpus BLEU and chrF, as sacreBLEU computes them.",
              "--reference FILE... [OPTION...] < TRANSLATIONS");
  const Words& reference_paths =
      *flags.files("reference", "Each has one reference translation a line");
  const auto input =
      flags.text("input", "FILE", "-", "The translations, or - for the standard input");
  const auto encoding = encoding_flag(flags);
  const ScoringFlags scoring{flags};
  const auto json = flags.toggle("json", "Print one JSON object, with the keys bleu and chrf");
  if (!flags.parse(arguments)) return 0;
  if (reference_paths.empty()) throw flags.misuse("--reference is required");

  Words paths = reference_paths;
  paths.push_back(*input);
  std::vector<text::Document> documents = text::read_parallel(paths, *encoding);
  const text::Document hypotheses = std::move(documents.back());
  std::vector<text::Lines> references(reference_paths.size());
  for (std::size_t i = 0; i < references.size(); ++i) references[i] = std::move(documents[i].lines);
  scoring.check_against(references.front());
  const double bleu = text::bleu(hypotheses.lines, references, scoring.value());
  const double chrf = text::chrf(hypotheses.lines, references, scoring.value());
  if (*json) {
    fmt::print("{{\"bleu\": {}, \"chrf\": {}}}\n", bleu, chrf);
  } else {
    fmt::print("BLEU {:.2f}\nchrF {:.2f}\n", bleu, chrf);
  }
  return 0;
}

}  // namespace lockstep::cli
