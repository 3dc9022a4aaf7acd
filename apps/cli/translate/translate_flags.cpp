#include "apps/cli/translate/translate_flags.hpp"

#include <unistd.h>

#include <algorithm>

#include "apps/nmt/translator.hpp"

namespace lockstep::cli {

void TranslateFlags::check() const {
  if (models().empty()) throw flags.misuse("--model is required, or --ensemble");
  refuse_if(model.given() && ensemble.given(),
            "--model and --ensemble exclude each other; list all models after --ensemble");
  refuse_if(*n_best > *beam && !*sampling,
            fmt::format("--n-best {0} needs a --beam of at least {0}", *n_best));
  refuse_if(references.given() && (n_best.given() || beam.given()),
            "--score-reference does not search, so it takes no --beam or --n-best");
  only_with(!references.given(), "with --score-reference, which does not search", sampling,
            min_length, max_length, max_length_factor, shortlist);
  only_with(!shortlist->empty(), "without --shortlist", shortlist_size);
  only_with(*sampling, "without --sampling", temperature, top_k, top_p, seed);
  only_with(!*sampling || *beam == 1, "with --sampling; --n-best draws several samples", beam);
  refuse_if(*min_length >= *max_length,
            fmt::format("--min-length {} must be below --max-length {}, which counts the end of "
                        "the sentence too",
                        *min_length, *max_length));
  for (const char* suffix : {".gz", ".bz2", ".xz", ".zst"}) {
    refuse_if(output->ends_with(suffix),
              fmt::format("--output writes plain text, so its name cannot end in {}", suffix));
  }
  const auto is_stdin = [](const std::string& path) { return path == "-" || path == "/dev/stdin"; };
  refuse_if(is_stdin(*input) && is_stdin(*references),
            "--input and --score-reference cannot both be the standard input");
  refuse_if(is_stdin(*input) && std::ranges::any_of(*shortlist, is_stdin),
            "--input and --shortlist cannot both be the standard input");
}

nmt::SearchOptions TranslateFlags::search() const {
  return {.beam = *beam,
          .n_best = *n_best,
          .length_penalty = *length_penalty,
          .min_length = *min_length,
          .max_length = *max_length,
          .max_length_factor = *max_length_factor,
          .samples = *sampling,
          .sampling = {*temperature, *top_k, *top_p}};
}

std::size_t TranslateFlags::lines_at_a_time() const {
  if (*buffer_size > 0) return *buffer_size;
  return *input == "-" && ::isatty(STDIN_FILENO) == 1 ? 1 : nmt::lines_at_a_time;
}

std::string TranslateFlags::deciding_flags() const {
  std::string all = references.given() ? " --score-reference" : "";
  for (const auto& [name, value] : flags.recorded()) all += fmt::format(" {} {}", name, value);
  return all.erase(0, 1);
}

}  // namespace lockstep::cli
