#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/translate/models.hpp"
#include "apps/cli/translate/output.hpp"
#include "apps/cli/translate/shortlist.hpp"
#include "apps/cli/translate/translate_flags.hpp"
#include "apps/text/lines.hpp"

namespace lockstep::cli {
namespace {

std::string columns_of(std::size_t line, const nmt::Translation& translation) {
  return fmt::format("{}\t{:.6f}\t{:.6f}\t{}\n", line, translation.score,
                     translation.log_probability, translation.text);
}

/// Warns of the first line that the model cannot read all of.
class UnknownWarning {
 public:
  explicit UnknownWarning(const nmt::Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  void check(const text::Lines& lines, std::size_t first) {
    for (std::size_t i = 0; i < lines.size() && !warned_; ++i) {
      const std::string tag(nmt::language_tag(lines[i]));
      const bool bad_tag = !tag.empty() && !vocabulary_.contains(tag);
      warned_ = bad_tag || std::ranges::count(vocabulary_.encode(nmt::Side::source, lines[i]),
                                              vocabulary_.unknown()) > 0;
      if (!warned_) continue;
      fmt::print(stderr,
                 "warning: line {} has {} that the model does not know; later lines may too\n",
                 text::with_commas(first + i), bad_tag ? "a language tag" : "characters");
    }
  }

 private:
  const nmt::Vocabulary& vocabulary_;
  bool warned_ = false;
};

/// Gives `answer` some lines at a time, with the number of the first.
void stream(text::LineReader& input, std::size_t buffer_size, const nmt::Vocabulary& vocabulary,
            const std::function<void(const text::Lines&, std::size_t first)>& answer) {
  UnknownWarning unknown(vocabulary);
  for (std::size_t done = 0;;) {
    const text::Lines lines = input.read(buffer_size, nmt::bytes_of_lines_at_a_time);
    if (lines.empty()) return;
    unknown.check(lines, done + 1);
    answer(lines, done + 1);
    done += lines.size();
  }
}

/// A file is read through first, so that a fault in it does not show only after hours of work. It
/// returns 0 for a pipe.
std::size_t count_lines(const TranslateFlags& options) {
  const bool is_stdin = *options.input == "-";
  if (!text::is_regular_file(is_stdin ? "/dev/stdin" : *options.input)) return 0;
  const off_t start = ::lseek(STDIN_FILENO, 0, SEEK_CUR);
  text::LineReader reader(*options.input, *options.encoding);
  reader.skip_all();
  if (is_stdin) ::lseek(STDIN_FILENO, start, SEEK_SET);
  return reader.count().lines;
}

std::string translations_of(const text::Lines& lines, std::size_t number,
                            const TranslateFlags& options, const nmt::Translator& translator) {
  std::string text;
  for (const std::vector<nmt::Translation>& list : translator.translate(lines, number)) {
    for (const nmt::Translation& translation : list) {
      text += options.n_best.given() ? columns_of(number, translation) : translation.text + "\n";
    }
    if (std::ranges::any_of(list, &nmt::Translation::cut_off)) {
      fmt::print(stderr, "warning: line {} is cut off at --max-length or --max-length-factor\n",
                 text::with_commas(number));
    }
    ++number;
  }
  return text;
}

void write_translations(const TranslateFlags& options, const nmt::Translator& translator,
                        Output& output) {
  text::LineReader input(*options.input, *options.encoding);
  stream(input, options.lines_at_a_time(), translator.vocabulary,
         [&](const text::Lines& lines, std::size_t number) {
           output.write(lines, {},
                        [&] { return translations_of(lines, number, options, translator); });
         });
}

void write_scores(const TranslateFlags& options, const nmt::Translator& translator,
                  Output& output) {
  text::LineReader first(*options.references, *options.encoding);
  std::array sides{text::LineReader(*options.input, *options.encoding), std::move(first)};
  text::LineReader& input = sides[0];
  text::LineReader& references = sides[1];
  stream(input, options.lines_at_a_time(), translator.vocabulary,
         [&](const text::Lines& lines, std::size_t number) {
           const text::Lines targets = references.read(lines.size(), SIZE_MAX);
           const std::span sources = std::span(lines).first(targets.size());
           output.write(sources, targets, [&] {
             std::string text;
             for (const nmt::Translation& pair : translator.score(sources, targets, number)) {
               text += columns_of(number++, pair);
             }
             return text;
           });
           // This reads the rest of the input, and so ends the stream.
           if (targets.size() < lines.size()) text::require_parallel(sides);
         });
  references.skip(1, SIZE_MAX);
  if (input.count().lines + references.count().lines > 0) text::require_parallel(sides);
}

}  // namespace

int translate(Arguments arguments) {
  TranslateFlags options;
  if (!options.flags.parse(arguments)) return 0;
  options.check();
  options.machine.check_cpu_isa();
  Models models = Models::read(options.models(), *options.numerics.fused);
  models.vocabulary = options.languages.applied_to(models.vocabulary);
  const std::size_t lines = count_lines(options);
  const nmt::Tokens shortlist = read_shortlist(options, models.vocabulary);
  const auto job = [&] {
    return Job{
        fmt::format("{} {}{}", models.fingerprint(), static_cast<int>(*options.numerics.precision),
                    fmt::join(shortlist, " ")),
        options.deciding_flags()};
  };
  const std::unique_ptr<Output> output =
      *options.output == "-" ? standard_output() : resumable_output(*options.output, job(), lines);

  CoordinatorOptions machine{.precision = *options.numerics.precision};
  options.machine.apply(machine);
  ModelReplicas replicas(models, machine);
  if (options.lines_at_a_time() == 1) replicas.start(1);  // While the user types the first line.
  nmt::Translator translator = replicas.translator(options.search());
  translator.max_tokens = *options.max_tokens;
  translator.seed = *options.seed;
  translator.shortlist = shortlist;
  (options.references->empty() ? write_translations : write_scores)(options, translator, *output);
  output->finish();
  return 0;
}

}  // namespace lockstep::cli
