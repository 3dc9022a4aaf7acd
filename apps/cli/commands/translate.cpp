#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <optional>

#include "apps/cli/flags/common_flags.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/nmt/translator.hpp"
#include "apps/text/lines.hpp"

namespace lockstep::cli {
namespace {

struct TranslateOptions {
  /// Returns false if it has printed the help instead.
  bool parse(Arguments arguments) {
    Flags flags("translate", "Translate text, to the same output on any number of replicas.",
                "--model DIR [OPTION...] < TEXT > TRANSLATIONS");
    flags.required("model", model, "DIR", "A trained model, such as run/model or run/best");
    flags.text("input", input, "FILE", "The text, or - for the standard input");
    flags.number("beam", search.beam, Bounds::between(1, 1000),
                 "The beam's width; 1 is greedy search");
    flags.number("length-penalty", search.length_penalty, Bounds::between(0, 10),
                 "The score is the log-probability over the length to this power");
    flags.number("n-best", search.n_best, Bounds::between(1, 1000),
                 "If given, print so many for each line, in the columns: line number, score, "
                 "log-probability, text");
    flags.text("score-reference", references, "FILE",
               "Do not search, but print those columns for these translations");
    flags.section("Machine");
    flags.number("max-tokens", max_tokens, Bounds::at_least(1), "Tokens in one batch");
    flags.number("buffer-size", buffer_size, Bounds::at_least(0),
                 "Lines to read before answering, or 0 for 1 at a terminal and else 4096");
    numerics.declare(flags);
    machine.declare(flags);
    if (!flags.parse(arguments)) return false;

    with_scores = flags.given("n-best");
    if (search.n_best > search.beam) {
      throw UsageError(fmt::format("--n-best {0} needs a --beam of at least {0}", search.n_best));
    }
    if (!references.empty() && (with_scores || flags.given("beam"))) {
      throw UsageError("--score-reference does not search, so it takes no --beam or --n-best");
    }
    if (references == "-" && input == "-") {
      throw UsageError("--input and --score-reference cannot both be the standard input");
    }
    if (buffer_size == 0) {
      buffer_size = input == "-" && ::isatty(STDIN_FILENO) == 1 ? 1 : nmt::lines_at_a_time;
    }
    return true;
  }

  std::string model;
  std::string input = "-";
  std::string references;
  nmt::SearchOptions search;
  bool with_scores = false;
  std::size_t max_tokens = 1024;
  std::size_t buffer_size = 0;
  NumericsFlags numerics;
  MachineFlags machine;
};

/// Starts with the first batches, so that a short text does not start a process for each core.
class LazyPool {
 public:
  LazyPool(const TranslateOptions& options, nmt::TrainedModel& model)
      : options_(options), model_(model) {}

  Coordinator& for_batches(std::size_t count) {
    if (replicas_) return *replicas_;
    // Of all optimizers, this one takes no memory.
    CoordinatorOptions pool{.optimizer = Sgd{},
                            .precision = options_.numerics.precision_type(),
                            .max_replicas = static_cast<int>(count)};
    options_.machine.apply(pool);
    replicas_.emplace(ModelChoice{model_name, model_.config.to_json()}, pool);
    replicas_->set_model_state(std::exchange(model_.weights, {}));
    return *replicas_;
  }

 private:
  const TranslateOptions& options_;
  nmt::TrainedModel& model_;
  std::optional<Coordinator> replicas_;
};

void print_columns(std::size_t line, const nmt::Translation& translation) {
  fmt::print("{}\t{:.6f}\t{:.6f}\t{}\n", line, translation.score, translation.log_probability,
             translation.text);
}

/// Gives `answer` some lines at a time, with the number of the first. Returns how many there were.
std::size_t stream(text::LineReader& input, std::size_t buffer_size,
                   const std::function<void(const text::Lines&, std::size_t first)>& answer) {
  constexpr std::size_t bytes_at_a_time = 4 << 20;
  for (std::size_t done = 0;;) {
    const text::Lines lines = input.read(buffer_size, bytes_at_a_time);
    if (lines.empty()) return done;
    answer(lines, done + 1);
    if (std::fflush(stdout) != 0) throw Error("cannot write to the standard output");
    done += lines.size();
  }
}

void print_translations(const TranslateOptions& options, const nmt::Translator& translator) {
  text::LineReader input(options.input);
  stream(input, options.buffer_size, [&](const text::Lines& lines, std::size_t number) {
    for (const std::vector<nmt::Translation>& list : translator.translate(lines)) {
      if (options.with_scores) {
        for (const nmt::Translation& translation : list) print_columns(number, translation);
      } else {
        fmt::print("{}\n", list.front().text);
      }
      ++number;
    }
  });
}

void print_scores(const TranslateOptions& options, const nmt::Translator& translator) {
  text::LineReader references(options.references);
  text::LineReader input(options.input);
  text::LineCount given{references.name()};
  const std::size_t count =
      stream(input, options.buffer_size, [&](const text::Lines& lines, std::size_t number) {
        const text::Lines targets = references.read(lines.size(), SIZE_MAX);
        given.lines += targets.size();
        const std::span sources = std::span(lines).first(targets.size());
        for (const nmt::Translation& pair : translator.score(sources, targets, number)) {
          print_columns(number++, pair);
        }
      });
  while (references.next()) ++given.lines;
  if (count + given.lines > 0) text::require_parallel({input.name(), count}, given);
}

}  // namespace

int translate(Arguments arguments) {
  TranslateOptions options;
  if (!options.parse(arguments)) return 0;
  nmt::TrainedModel model = nmt::read_model(options.model);
  model.config.fused_kernels = options.numerics.fused();
  LazyPool pool(options, model);
  // While the user types the first line.
  if (options.buffer_size == 1) pool.for_batches(1);

  const auto evaluate = [&pool](std::vector<Batch> batches, const std::string& objective) {
    Coordinator& replicas = pool.for_batches(batches.size());
    return replicas.evaluate(std::move(batches), Weights::current, objective);
  };
  const nmt::Translator translator{evaluate, model.vocabulary, options.search, options.max_tokens};
  if (options.references.empty()) {
    print_translations(options, translator);
  } else {
    print_scores(options, translator);
  }
  return 0;
}

}  // namespace lockstep::cli
