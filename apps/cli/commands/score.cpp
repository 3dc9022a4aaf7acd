#include <fmt/core.h>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/flags/common_flags.hpp"
#include "apps/text/lines.hpp"

namespace lockstep::cli {

int score(Arguments arguments) {
  Flags flags("score", "Print corpus BLEU and chrF, as sacreBLEU computes them.",
              "--reference FILE... [OPTION...] < TRANSLATIONS");
  const Words& reference_paths =
      *flags.files("reference", "Each has one reference translation a line");
  const auto input =
      flags.text("input", "FILE", "-", "The translations, or - for the standard input");
  const ScoringFlags scoring{flags};
  const auto json = flags.toggle("json", "Print one JSON object, with the keys bleu and chrf");
  if (!flags.parse(arguments)) return 0;
  if (reference_paths.empty()) throw flags.misuse("--reference is required");

  std::vector<text::Lines> references;
  references.reserve(reference_paths.size());
  for (const std::string& path : reference_paths) {
    references.push_back(text::read_document(path).lines);
  }
  const text::Document hypotheses = text::read_document(*input);
  for (std::size_t i = 0; i < references.size(); ++i) {
    text::require_parallel({text::name_of(reference_paths[i]), references[i].size()},
                           {hypotheses.name, hypotheses.lines.size()});
  }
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
