#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/flags/common_flags.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/nmt/translator.hpp"
#include "apps/text/lines.hpp"

namespace lockstep::cli {
namespace {

struct TranslateFlags {
  Flags flags{"translate", "Translate text, to the same output on any number of replicas.",
              "--model DIR [OPTION...] < TEXT > TRANSLATIONS"};
  Flag<std::string> model = flags.text(
      "model", "DIR", "", "A trained model, such as run/model or run/best", {.required = true});
  Flag<std::string> input =
      flags.text("input", "FILE", "-", "The text, or - for the standard input");
  Flag<std::string> encoding = encoding_flag(flags);
  Flag<std::size_t> beam = flags.number("beam", nmt::SearchOptions().beam, Bounds::between(1, 1000),
                                        "The beam's width; 1 is greedy search");
  Flag<double> length_penalty =
      flags.number("length-penalty", nmt::SearchOptions().length_penalty, Bounds::between(0, 10),
                   "The score is the log-probability over the length to this power");
  Flag<std::size_t> n_best = flags.number("n-best", 1UL, Bounds::between(1, 1000),
                                          "If given, print so many for each line, in the columns: "
                                          "line number, score, log-probability, text");
  Flag<std::string> references =
      flags.text("score-reference", "FILE", "",
                 "Do not search, but print those columns for these translations");
  Flag<std::size_t> max_tokens = flags.section("Machine").number(
      "max-tokens", 1024UL, Bounds::at_least(1), "Tokens in one batch");
  Flag<std::size_t> buffer_size =
      flags.number("buffer-size", 0UL, Bounds::at_least(0),
                   "Lines to read before answering, or 0 for 1 at a terminal and else 4096");
  NumericsFlags numerics{flags};
  MachineFlags machine{flags};

  void check() const {
    if (*n_best > *beam)
      throw UsageError(fmt::format("--n-best {0} needs a --beam of at least {0}", *n_best));
    if (references.given() && (n_best.given() || beam.given())) {
      throw UsageError("--score-reference does not search, so it takes no --beam or --n-best");
    }
    if (*references == "-" && *input == "-") {
      throw UsageError("--input and --score-reference cannot both be the standard input");
    }
  }

  [[nodiscard]] std::size_t lines_at_a_time() const {
    if (*buffer_size > 0) return *buffer_size;
    return *input == "-" && ::isatty(STDIN_FILENO) == 1 ? 1 : nmt::lines_at_a_time;
  }
};

Coordinator start_replicas(const TranslateFlags& options, const nmt::TrainedModel& model,
                           std::size_t batches) {
  // Of all optimizers, this one takes no memory.
  CoordinatorOptions pool{.optimizer = Sgd{},
                          .precision = *options.numerics.precision,
                          .max_replicas = static_cast<int>(batches)};
  options.machine.apply(pool);
  return retry_start_up(MapOptions().max_restarts, [&] {
    Coordinator replicas({nmt::model_name, model.config.to_json()}, pool);
    replicas.set_model_state(model.weights);
    return replicas;
  });
}

void print_columns(std::size_t line, const nmt::Translation& translation) {
  fmt::print("{}\t{:.6f}\t{:.6f}\t{}\n", line, translation.score, translation.log_probability,
             translation.text);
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
  constexpr std::size_t bytes_at_a_time = 4 << 20;
  UnknownWarning unknown(vocabulary);
  for (std::size_t done = 0;;) {
    const text::Lines lines = input.read(buffer_size, bytes_at_a_time);
    if (lines.empty()) return;
    unknown.check(lines, done + 1);
    answer(lines, done + 1);
    if (std::fflush(stdout) != 0) throw Error("cannot write to the standard output");
    done += lines.size();
  }
}

/// A file is read through first, so that a fault in it does not show only after hours of work.
text::LineReader open_input(const TranslateFlags& options) {
  const bool is_stdin = *options.input == "-";
  if (text::is_regular_file(is_stdin ? "/dev/stdin" : *options.input)) {
    const off_t start = ::lseek(STDIN_FILENO, 0, SEEK_CUR);
    text::LineReader(*options.input, *options.encoding).skip_all();
    if (is_stdin) ::lseek(STDIN_FILENO, start, SEEK_SET);
  }
  return text::LineReader(*options.input, *options.encoding);
}

void print_translations(const TranslateFlags& options, const nmt::Translator& translator) {
  text::LineReader input = open_input(options);
  stream(input, options.lines_at_a_time(), translator.vocabulary,
         [&](const text::Lines& lines, std::size_t number) {
           for (const std::vector<nmt::Translation>& list : translator.translate(lines)) {
             if (options.n_best.given()) {
               for (const nmt::Translation& translation : list) print_columns(number, translation);
             } else {
               fmt::print("{}\n", list.front().text);
             }
             ++number;
           }
         });
}

void print_scores(const TranslateFlags& options, const nmt::Translator& translator) {
  text::LineReader first(*options.references, *options.encoding);
  std::array sides{open_input(options), std::move(first)};
  text::LineReader& input = sides[0];
  text::LineReader& references = sides[1];
  stream(input, options.lines_at_a_time(), translator.vocabulary,
         [&](const text::Lines& lines, std::size_t number) {
           const text::Lines targets = references.read(lines.size(), SIZE_MAX);
           const std::span sources = std::span(lines).first(targets.size());
           for (const nmt::Translation& pair : translator.score(sources, targets, number)) {
             print_columns(number++, pair);
           }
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
  nmt::TrainedModel model = nmt::read_model(*options.model);
  model.config.fused_kernels = *options.numerics.fused;

  // They start with the first batches, so that a short text does not start a process for each core,
  // or else while the user types the first line.
  std::optional<Coordinator> replicas;
  if (options.lines_at_a_time() == 1) replicas = start_replicas(options, model, 1);
  const auto restore = [&](const ReplicaLost& loss) {
    fmt::print(stderr, "warning: {}; restarting the replicas\n", loss.what());
    replicas->set_model_state(model.weights);
  };
  const auto map = [&](const std::string& call, const std::vector<Batch>& batches) {
    if (!replicas) replicas = start_replicas(options, model, batches.size());
    return replicas->map(call, batches, {.restore = restore});
  };
  const nmt::SearchOptions search{*options.beam, *options.n_best, *options.length_penalty};
  const nmt::Translator translator{map, model.vocabulary, search, *options.max_tokens};
  if (options.references->empty()) {
    print_translations(options, translator);
  } else {
    print_scores(options, translator);
  }
  return 0;
}

}  // namespace lockstep::cli
