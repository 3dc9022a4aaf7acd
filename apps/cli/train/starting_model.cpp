#include "apps/cli/train/starting_model.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "apps/cli/train/own_files.hpp"
#include "apps/cli/train/train_options.hpp"
#include "apps/nmt/shrinking.hpp"
#include "apps/nmt/vocabulary/extension.hpp"
#include "apps/nmt/vocabulary/learning.hpp"
#include "apps/text/printable.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;
using Corpora = std::vector<text::ParallelText>;

/// More text than this hardly changes the pieces, but costs time and memory.
constexpr std::size_t pairs_for_vocabulary = 1'000'000;

/// From each corpus in proportion to its size.
std::array<text::Document, 2> sample_of(const Corpora& corpora) {
  std::size_t pairs = 0;
  for (const text::ParallelText& text : corpora) pairs += text.size();
  std::array<text::Document, 2> all;
  for (const text::ParallelText& text : corpora) {
    auto sides = text.sample(std::max<std::size_t>(pairs_for_vocabulary * text.size() / pairs, 1));
    for (const int side : {0, 1}) {
      all[side].name += (all[side].name.empty() ? "" : ", ") + sides[side].name;
      std::ranges::move(sides[side].lines, std::back_inserter(all[side].lines));
    }
  }
  return all;
}

/// A run learns its vocabulary once, and keeps it for when it resumes.
nmt::Vocabulary learned_vocabulary(const TrainFlags& options, const Corpora& corpora,
                                   const nmt::Pieces& symbols) {
  const fs::path run = *options.out;
  const fs::path kept = run / "vocabulary.spm";
  const bool resumes = !Trainer::checkpoints_in(run).empty();
  // Another release would learn other pieces from the same text.
  for (const fs::path& copy : {kept, run / "blueprint" / "source.spm"}) {
    if (resumes && fs::exists(copy)) return nmt::Vocabulary::load(copy);
  }
  nmt::Vocabulary vocabulary = nmt::learn_vocabulary(
      sample_of(corpora), {*options.vocab_size, *options.character_coverage, symbols});
  // With a checkpoint there, it is not yet known whether this is the run's own vocabulary.
  if (!resumes) write_own_vocabulary(kept, bytes_of(vocabulary.serialized(nmt::Side::source)));
  if (!vocabulary.contains("<0x00>")) {
    fmt::print(stderr,
               "note: characters that the corpus lacks will be unknown; byte pieces need a "
               "--vocab-size of {}\n",
               nmt::least_size_for_bytes + symbols.size());
  }
  return vocabulary;
}

nmt::TrainedModel new_model(const TrainFlags& options, nmt::Vocabulary vocabulary) {
  nmt::TrainedModel model{{shape_of(options), std::move(vocabulary)}};
  nmt::ModelConfig& config = model.config;
  config.vocabulary = model.vocabulary.size();
  if (config.norm == nmt::Norm::pre) config.start_token = model.vocabulary.eos();
  refuse_if(config.norm == nmt::Norm::post && model.vocabulary.multilingual() != nullptr,
            "a model with the vocabulary of M2M100 or NLLB needs --norm pre");
  fmt::print(stderr, "{}+{} layers of width {}, with {} pieces and {} parameters\n",
             config.encoder.layers, config.decoder.layers, config.width,
             text::with_commas(config.vocabulary), text::with_commas(config.parameters()));
  if (!config.uses_fused_kernels()) {
    fmt::print(stderr,
               "warning: --width / --heads is no multiple of 8, so the model runs on the reference "
               "kernels, which are slower and not portable\n");
  }
  return model;
}

void require_kept(const TrainFlags& options, const char* flag, const std::string& model) {
  for (const char* name : {"model", "best"}) {
    std::error_code absent;
    refuse_if(fs::equivalent(model, fs::path(*options.out) / name, absent),
              fmt::format("this run would replace {} {}; give another --out", flag, model));
  }
}

void keep_given_layers(const TrainFlags& options, nmt::TrainedModel& model) {
  const auto layers = [](const Flag<int>& flag, const nmt::Stack& stack) {
    refuse_if(*flag > stack.layers,
              fmt::format("--{0} {1} is more than the {2} that the model of --init-from has; "
                          "--{0} 0 keeps them all",
                          flag.name(), *flag, stack.layers));
    return *flag > 0 ? *flag : stack.layers;
  };
  const nmt::ModelConfig whole = model.config;
  const int encoder = layers(options.encoder_layers, whole.encoder);
  const int decoder = layers(options.decoder_layers, whole.decoder);
  if (encoder == whole.encoder.layers && decoder == whole.decoder.layers) return;
  nmt::shrink(model, encoder, decoder);
  fmt::print(stderr, "keeping {}+{} of its {}+{} layers, with {} parameters\n", encoder, decoder,
             whole.encoder.layers, whole.decoder.layers,
             text::with_commas(model.config.parameters()));
}

nmt::TrainedModel given_model(const TrainFlags& options) {
  require_kept(options, "--init-from", *options.init_from);
  nmt::TrainedModel model = nmt::read_model(*options.init_from);
  fmt::print(stderr, "fine-tuning {}, with {} pieces\n", text::printable(*options.init_from),
             text::with_commas(model.vocabulary.size()));
  keep_given_layers(options, model);
  if (model.config.has_start) {
    fmt::print(stderr,
               "warning: its embedding of <pad> is not zero, so CTranslate2 will translate "
               "otherwise than Lockstep and Transformers do\n");
  }
  return model;
}

void extend(nmt::TrainedModel& model, const Corpora& corpora, const nmt::Pieces& symbols) {
  refuse_if(model.vocabulary.multilingual() != nullptr,
            "--extend-vocab cannot add to the tokenizer of M2M100 or NLLB");
  const int before = model.vocabulary.size();
  nmt::extend_vocabulary(model, corpora, symbols);
  constexpr int most_shown = 12;
  const int added = model.vocabulary.size() - before;
  std::string shown;
  for (int i = 0; i < std::min(added, most_shown); ++i) {
    shown += (i == 0 ? ": " : " ") + model.vocabulary.piece(before + i);
  }
  fmt::print(stderr, "the vocabulary grew by {}{}{}\n", text::with_commas(added),
             text::abridged(shown), added > most_shown ? " ..." : "");
}

void require_symbols(const TrainFlags& options, const nmt::Vocabulary& vocabulary) {
  for (const std::string& symbol : *options.user_symbols) {
    if (!vocabulary.contains(symbol)) {
      throw UsageError(fmt::format(
          "the given vocabulary lacks '{}' of --user-symbols; --extend-vocab adds it", symbol));
    }
    const nmt::Tokens alone = vocabulary.encode(nmt::Side::source, symbol);
    if (alone.empty() || vocabulary.piece(alone.back()) != symbol) {
      throw UsageError(
          fmt::format("'{}' of --user-symbols is an ordinary piece of the given vocabulary, which "
                      "does not keep it apart",
                      symbol));
    }
  }
}

}  // namespace

nmt::TrainedModel starting_model(const TrainFlags& options, const Corpora& corpora,
                                 const TagCounts& tags, const std::optional<Models>& teacher) {
  // Marian's tokenizer cuts a tag off whole, so each must be a piece.
  nmt::Pieces symbols(options.user_symbols->begin(), options.user_symbols->end());
  for (const auto& [tag, lines] : tags) symbols.insert(tag);

  for (const std::string& path : *options.teacher) {
    require_kept(options, "--teacher", path);
    fmt::print(stderr, "learning from the teacher {}, with --distill {}\n", text::printable(path),
               *options.distill);
  }
  nmt::TrainedModel model = [&] {
    if (options.init_from.given()) return given_model(options);
    if (options.spm_model.given())
      return new_model(options, nmt::Vocabulary::load(*options.spm_model));
    return new_model(options,
                     teacher ? teacher->vocabulary : learned_vocabulary(options, corpora, symbols));
  }();
  if (*options.extend_vocab) extend(model, corpora, symbols);
  // Without tags of its own, a student leaves these flags to its teacher.
  if (!teacher || teacher->vocabulary.multilingual() == nullptr ||
      model.vocabulary.multilingual() != nullptr)
    model.vocabulary = options.languages.applied_to(model.vocabulary);
  refuse_if(
      teacher && options.distills("word") &&
          teacher->vocabulary.fingerprint() != model.vocabulary.fingerprint(),
      "to learn by word, the model needs the vocabulary of its --teacher; only --distill sequence "
      "can do with another");
  if (!options.learns_vocabulary()) require_symbols(options, model.vocabulary);
  model.config = training_config(options, model.config);
  return model;
}

}  // namespace lockstep::cli
