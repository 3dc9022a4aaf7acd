#pragma once

#include <cstdint>
#include <string>

#include "apps/cli/flags/common_flags.hpp"
#include "apps/cli/translate/languages.hpp"
#include "apps/nmt/model_config.hpp"
#include "lockstep/trainer.hpp"

namespace lockstep::cli {

/// An entry of `--stages`.
struct StageKeys {
  static constexpr const char* example = "{epochs: 2, weights: [1, 0]}";

  Flags flags;
  Flag<std::int64_t> epochs = flags.number("epochs", 0L, Bounds::between(1, 1'000'000'000), "");
  Flag<std::vector<double>> weights = flags.numbers("weights", Bounds::between(0, 10'000), "");
};

/// An entry of `--valid-sets`.
struct ValidSetKeys {
  static constexpr const char* example = "{name: news, source: news.en, target: news.de}";

  Flags flags;
  Flag<std::string> name = flags.text("name", "NAME", "", "");
  Flag<std::string> source = flags.text("source", "FILE", "", "");
  Flag<std::string> target = flags.text("target", "FILE", "", "");
  Flag<std::string> table = flags.text("tsv", "FILE", "", "");
};

/// Text to validate on.
struct HeldOutFiles {
  std::string name;  ///< Empty for that of `--valid-source` or `--valid-tsv`.
  Words paths;       ///< One for each side, or a table of both.
};

/// The flags of `lockstep train`, in the order of its help. A flag is its declaration here and its
/// use, which for most is in train_options.cpp. One that changes the weights needs
/// `{.recorded = true}`, unless it only sets an option that the library records.
class TrainFlags {
  const Bounds any_ = Bounds::at_least(0);
  const Bounds positive_ = Bounds::at_least(1);
  const Bounds fraction_ = Bounds::fraction();
  const Bounds share_ = Bounds::share();
  const Bounds probability_ = Bounds::between(0, 1);
  const FlagRules recorded_{.recorded = true};

 public:
  /// The length of a run that is given none.
  static constexpr int default_epochs = 20;

  Flags flags{
      "train",
      "Train a translation model on parallel text. The same command again resumes the run,\n"
      "and ends in the same weights on any number of replicas.",
      "--source FILE --target FILE --out DIR [OPTION...]"};
  Flag<std::string> config = flags.text(
      "config", "FILE", "", "Flags in YAML, as 'lr: 0.001'; those given here override it",
      {.transient = true});

  Flag<Words> sources =
      flags.section("Data").files("source", "Raw text, one sentence a line; a file for each corpus",
                                  {.displaces = {"tsv", "weights", "stages"}});
  Flag<Words> targets = flags.files("target", "Their translations, line by line");
  Flag<Words> tables =
      flags.files("tsv", "Corpora with a source, a tab and its target on each line",
                  {.displaces = {"source", "target", "weights", "stages"}});
  Flag<std::vector<double>> weights = flags.numbers(
      "weights", {[](double x) { return x > 0 && x <= 10'000; }, "above 0 and up to 10000"},
      "How often an epoch takes each corpus, those of --tsv last; 1 if not given",
      {.displaces = {"stages"}});
  Flag<std::deque<StageKeys>> stages = flags.records<StageKeys>(
      "stages", "Or weights that change, as '{epochs: 2, weights: [0, 1]}' '{weights: [1, 0]}'",
      {.recorded = true, .displaces = {"weights"}});
  Flag<std::string> valid_source =
      flags.text("valid-source", "FILE", "", "Text to validate on", {.displaces = {"valid-tsv"}});
  Flag<std::string> valid_target = flags.text("valid-target", "FILE", "", "Its translation");
  Flag<std::string> valid_table = flags.text("valid-tsv", "FILE", "", "Or both, with a tab between",
                                             {.displaces = {"valid-source", "valid-target"}});
  Flag<std::deque<ValidSetKeys>> valid_sets = flags.records<ValidSetKeys>(
      "valid-sets", "Named ones, as '{name: news, source: a.en, target: a.de}', or with a tsv");
  Flag<std::string> table_fields = flags.text(
      "tsv-fields", "A,B", "", "The source's and the target's column in each TSV, as 1,2 or en,de");
  Flag<bool> table_header = flags.toggle("tsv-header", "Each TSV begins with its columns' names");
  Flag<bool> table_quoted =
      flags.toggle("tsv-quoted", "Its fields may be in double quotes, as spreadsheets write them");
  Flag<std::string> encoding = encoding_flag(flags);
  Flag<std::string> out =
      flags.text("out", "DIR", "", "The run directory; a run that is there already resumes",
                 {.required = true});
  Flag<bool> allow_change = flags.toggle(
      "allow-change", "Let a run resume with another learning rate, regularization or data",
      {.transient = true});

  Flag<double> max_length_ratio = flags.section("Filters").number(
      "max-length-ratio", 0.0, {[](double x) { return x == 0 || x >= 1; }, "of at least 1, or 0"},
      "Drop a pair if a side has over this times the other's tokens; 0 for no limit", recorded_);
  Flag<bool> drop_copies =
      flags.toggle("drop-copies", "Drop a pair whose target is its source", recorded_);
  Flag<bool> drop_valid_overlap = flags.toggle(
      "drop-valid-overlap", "Drop a pair whose source or target is in a validation set", recorded_);
  Flag<bool> drop_duplicates =
      flags.toggle("drop-duplicates", "Keep only the first of a corpus's equal pairs", recorded_);

  Flag<double> subword_dropout =
      flags.section("Augmentation (probabilities, drawn anew each epoch)")
          .number("subword-dropout", 0.0, probability_, "That a merge of two pieces is skipped",
                  recorded_);
  Flag<double> upper_case =
      flags.number("upper-case", 0.0, probability_, "That a pair is put in capitals", recorded_);
  Flag<double> title_case = flags.number("title-case", 0.0, probability_,
                                         "That each of its words begins with one", recorded_);
  Flag<double> typos =
      flags.number("typos", 0.0, probability_, "That its source gets a typo", recorded_);
  Flag<double> join_sentences = flags.number("join-sentences", 0.0, probability_,
                                             "That it is appended to another pair", recorded_);

  Flag<std::string> init_from = flags.section("Model").text(
      "init-from", "DIR", "", "Fine-tune this model: ours, or Transformers' Marian, M2M100 or NLLB",
      {.displaces = {"arch", "width", "ffn-width", "heads", "activation", "norm", "vocab-size",
                     "character-coverage", "spm-model"}});
  LanguageFlags languages{flags};
  Flag<std::string> arch =
      flags.choice("arch", "tiny", {"tiny", "small", "base", "big"}, "Presets for the next five",
                   {.recorded_if = [this] { return init_from->empty(); }});
  Flag<int> encoder_layers =
      flags.number("encoder-layers", 0, Bounds::between(0, 200),
                   "0 for those of --arch, or for all those of --init-from", recorded_);
  Flag<int> decoder_layers =
      flags.number("decoder-layers", 0, Bounds::between(0, 200),
                   "0 for those of --arch, or for all those of --init-from", recorded_);
  Flag<int> width = flags.number("width", 0, Bounds::between(0, 65'536),
                                 "Of the embeddings and of each layer's output", recorded_);
  Flag<int> ffn_width = flags.number("ffn-width", 0, Bounds::between(0, 1'048'576),
                                     "Within the feed-forward layers", recorded_);
  Flag<int> heads = flags.number("heads", 0, Bounds::between(0, 65'536),
                                 "Of each attention, which share the width", recorded_);
  Flag<nmt::Activation> activation =
      flags.choice_of<nmt::Activation>("activation", "relu",
                                       {{"relu", nmt::Activation::relu},
                                        {"gelu", nmt::Activation::gelu},
                                        {"gelu_tanh", nmt::Activation::gelu_tanh},
                                        {"swish", nmt::Activation::swish}},
                                       "Of the feed-forward layers", recorded_);
  Flag<nmt::Norm> norm = flags.choice_of<nmt::Norm>(
      "norm", "post", {{"post", nmt::Norm::post}, {"pre", nmt::Norm::pre}},
      "Where the layer norms stand; deep stacks need pre", recorded_);
  Flag<double> dropout = flags.number("dropout", 0.1, fraction_,
                                      "On embeddings and sublayer outputs", always_recorded());
  Flag<double> attention_dropout = flags.number("attention-dropout", 0.0, fraction_,
                                                "On attention's weights", {.recorded = true});
  Flag<double> activation_dropout = flags.number(
      "activation-dropout", 0.0, fraction_, "Within the feed-forward layers", {.recorded = true});
  Flag<double> label_smoothing =
      flags.number("label-smoothing", 0.1, fraction_,
                   "The probability that is spread over all pieces", always_recorded());
  Flag<double> rdrop_alpha = flags.number(
      "rdrop-alpha", 0.0, Bounds::between(0, 20),
      "Run each batch twice, and add this times the two passes' divergence; 0 for once", recorded_);

  Flag<Words> teacher =
      flags.section("Distillation")
          .directories("teacher",
                       "A model or an ensemble to learn from, whose vocabulary the run takes",
                       {.displaces = {"vocab-size", "character-coverage"}});
  Flag<std::string> distill = flags.choice(
      "distill", "word", {"word", "sequence", "both"},
      "From its probabilities, or from its translations in place of the targets", recorded_);
  Flag<double> teacher_weight =
      flags.number("teacher-weight", 0.5, probability_,
                   "By word: its share of the loss, where the target has the rest", recorded_);
  Flag<int> teacher_top_k =
      flags.number("teacher-top-k", 16, Bounds::between(1, 128),
                   "By word: how many of its likeliest tokens count", recorded_);
  Flag<std::size_t> teacher_beam = flags.number("teacher-beam", 5UL, Bounds::between(1, 1000),
                                                "By sequence: the width of its beam", recorded_);
  Flag<double> teacher_length_penalty =
      flags.number("teacher-length-penalty", 1.0, Bounds::between(0, 10),
                   "By sequence: as --length-penalty of translate", recorded_);
  Flag<int> splices = flags.number(
      "splices", 0, Bounds::between(0, 100),
      "By sequence: so many new sources for each, made by joining two at a shared word", recorded_);

  Flag<int> vocab_size = flags.section("Vocabulary")
                             .number("vocab-size", 8000, Bounds::between(4, 1'000'000),
                                     "The most BPE pieces to learn, for both languages together",
                                     {.recorded_if = [this] { return learns_vocabulary(); },
                                      .displaces = {"spm-model"}});
  Flag<double> character_coverage =
      flags.number("character-coverage", 1.0, share_,
                   "The share of the text whose characters get pieces; the rarest go as bytes",
                   {.recorded = true});
  Flag<Words> user_symbols = flags.words(
      "user-symbols", "Text that is always one piece, such as '>>cs<<'", {.recorded = true});
  Flag<std::string> spm_model =
      flags.text("spm-model", "FILE", "", "A SentencePiece model to use instead of learning one",
                 {.displaces = {"vocab-size", "character-coverage"}});
  Flag<bool> extend_vocab = flags.toggle(
      "extend-vocab", "Add the pieces that the vocabulary of --init-from or --spm-model lacks",
      {.recorded = true});
  Flag<double> max_unknown =
      flags.number("max-unknown", 0.1, Bounds::between(0, 1),
                   "Refuse a corpus if a larger share of a side's tokens is unknown");

  NumericsFlags numerics{flags.section("Numerics")};
  Flag<Reduction> reduction = flags.choice_of<Reduction>(
      "reduction", "ordered", {{"ordered", Reduction::ordered}, {"fast", Reduction::fast}},
      "How gradients are added; fast is not bitwise reproducible");
  Flag<double> fp16_init_scale = flags.number("fp16-init-scale", LossScaling().initial, positive_,
                                              "The first loss scale, which each overflow halves");
  Flag<std::int64_t> fp16_scale_window =
      flags.number("fp16-scale-window", LossScaling().growth_interval, positive_,
                   "Updates without overflow after which it doubles");

  Flag<int> max_tokens =
      flags.section("Optimization")
          .number("max-tokens", 1024, Bounds::at_least(2),
                  "The most tokens on either side of a batch", always_recorded());
  Flag<int> batches_per_update =
      flags.number("batches-per-update", 8, positive_, "Over all replicas together");
  Flag<std::string> optimizer =
      flags.choice("optimizer", "adam", {"adam", "adamw", "schedule_free", "sgd", "nag"},
                   "nag is Nesterov's SGD");
  Flag<double> lr = flags.number("lr", 0.001, Bounds::above_zero(),
                                 "The peak learning rate; for noam, its factor");
  Flag<std::string> lr_scheduler =
      flags.choice("lr-scheduler", "inverse_sqrt", {"constant", "inverse_sqrt", "noam", "cosine"},
                   "After the warm-up, unless the optimizer is schedule_free", always_recorded());
  Flag<std::int64_t> warmup_updates = flags.number(
      "warmup-updates", 400L, any_, "The rate rises linearly over these", always_recorded());
  Flag<double> clip_norm =
      flags.number("clip-norm", 1.0, any_, "The largest gradient norm, or 0 for no clipping");
  Flag<double> weight_decay = flags.number(
      "weight-decay", 0.0, any_, "An L2 penalty, or decoupled for adamw and schedule_free");
  Flag<double> momentum = flags.number("momentum", 0.9, fraction_, "For sgd and nag");
  Flag<double> adam_beta1 = flags.number("adam-beta1", 0.9, fraction_, "The decay of Adam's mean");
  Flag<double> adam_beta2 =
      flags.number("adam-beta2", 0.98, fraction_, "The decay of Adam's variance");
  Flag<double> adam_eps =
      flags.number("adam-eps", 1e-8, Bounds::above_zero(), "Added to Adam's denominator");
  Flag<double> ema_decay =
      flags.number("ema-decay", 0.0, fraction_,
                   "Validate and write a moving average of the weights, as with 0.999; 0 for none");
  Flag<std::uint64_t> seed =
      flags.number("seed", 1UL, any_, "For the weights, the data's order and dropout");

  Flag<std::string> best_metric = flags.section("Validation")
                                      .choice("best-metric", "loss", {"loss", "bleu", "chrf"},
                                              "For best/, --keep-best and --patience");
  Flag<std::string> best_set =
      flags.text("best-set", "NAME", "",
                 "The one of --valid-sets that it is taken on; by default the first set");
  FlagRules if_monitored{.recorded_if = [this] { return *best_metric != "loss"; }};
  Flag<std::size_t> valid_beam =
      flags.number("valid-beam", 1UL, Bounds::between(0, 1000),
                   "For BLEU and chrF, or 0 to translate nothing", if_monitored);
  ScoringFlags valid_scoring{flags, "valid-", if_monitored};

  Flag<int> base_batches =
      flags.section("Another batch size than the recipe's")
          .number("base-batches-per-update", 0, any_,
                  "What the other flags were tuned for, or 0 for --batches-per-update");
  Flag<std::string> lr_scaling = flags.choice(
      "lr-scaling", "auto", {"auto", "adascale", "adamscale", "linear", "sqrt", "legw", "none"},
      "How the rate follows a larger batch; auto is adamscale for Adam, else adascale");
  Flag<bool> adaptive_batch =
      flags.toggle("adaptive-batch", "Keep choosing the count with the most progress a second");
  Flag<int> max_batches =
      flags.number("max-batches-per-update", 0, any_, "The most that it may choose");
  Flag<std::string> replay =
      flags.text("replay-batch-sizes", "FILE", "",
                 "Repeat the choices in a run's batch-sizes.jsonl, to the same bits");

  Flag<std::int64_t> max_updates = flags
                                       .section("Length (0 is no limit; with none at all, " +
                                                std::to_string(default_epochs) + " epochs)")
                                       .number("max-updates", 0L, any_, "Stop after this update");
  Flag<std::int64_t> max_epochs = flags.number("max-epochs", 0L, any_, "Stop after this epoch");
  Flag<int> patience = flags.number(
      "patience", 0, any_, "Stop after this many validations without a better --best-metric");

  MachineFlags machine{flags.section("Machine")};
  ClusterFlags cluster{flags.section("Several machines")};

  Flag<std::string> sync =
      flags.section("Synchronization")
          .choice("sync", "allreduce", {"allreduce", "local", "gossip", "async"},
                  "Only allreduce gives the same bits on any number of replicas");
  Flag<std::int64_t> sync_freq = flags.number("sync-freq", LocalSgd().period, positive_,
                                              "Updates between two means, for local and gossip");
  Flag<GossipGraph> gossip_graph =
      flags.choice_of<GossipGraph>("gossip-graph", "exponential",
                                   {{"ring", GossipGraph::ring},
                                    {"exponential", GossipGraph::exponential},
                                    {"complete", GossipGraph::complete}},
                                   "Whom a replica takes its mean with");
  Flag<bool> gossip_async =
      flags.toggle("gossip-async", "Let the weights travel during the next update");
  Flag<int> max_staleness =
      flags.number("max-staleness", Asynchronous().max_staleness, any_,
                   "For async, the most updates that may land while one is under way");
  Flag<Compression> compress = flags.choice_of<Compression>(
      "compress", "none",
      {{"none", Compression::none},
       {"fp16", Compression::fp16},
       {"bf16", Compression::bf16},
       {"topk", Compression::top_k},
       {"onebit", Compression::one_bit}},
      "Exchange in half precision, or only the largest elements or the signs");
  Flag<double> topk_ratio = flags.number("topk-ratio", CoordinatorOptions().topk_ratio, share_,
                                         "The share of the gradient that topk sends");
  Flag<double> premultiplier = flags.number("premultiplier", 1.0, Bounds::above_zero(),
                                            "Scales what is compressed, to keep it in range");
  Flag<double> bucket_mb =
      flags.number("bucket-mb", 0.0, Bounds::between(0, 1'000'000),
                   "MiB to exchange at a time, or 0 for 32 on GPUs and 4 on the CPU");
  Flag<int> comm_streams =
      flags.number("comm-streams", 1, Bounds::between(1, 8),
                   "GPU streams that the buckets take turns on; it changes no bits");

  Flag<int> max_restarts = flags.section("Failure").number(
      "max-restarts", 5, any_, "Give up after so many lost replicas in a row");
  Flag<double> snapshot_interval = flags.number(
      "snapshot-interval", 30.0, any_, "The most seconds of work that a lost replica costs");
  Flag<OnOutOfMemory> on_oom = flags.choice_of<OnOutOfMemory>(
      "on-oom", "stop", {{"stop", OnOutOfMemory::stop}, {"skip", OnOutOfMemory::skip}},
      "For a batch that runs out of memory twice; skip is not bitwise reproducible");

  Flag<std::int64_t> save_interval_updates = flags.section("Output").number(
      "save-interval-updates", 1000L, any_,
      "Save this often, and after each epoch; 0 for the latter alone");
  Flag<std::int64_t> valid_interval_updates =
      flags.number("valid-interval-updates", 0L, any_, "The same, for validation");
  Flag<int> keep_last = flags.number("keep-last", 3, any_, "Checkpoints to keep, or 0 for all");
  Flag<int> keep_best =
      flags.number("keep-best", 0, any_, "Checkpoints of the best validations to keep too");
  Flag<std::int64_t> log_interval =
      flags.number("log-interval", 20L, positive_,
                   "Updates between progress lines; a terminal gets a bar instead");
  Flag<bool> profile =
      flags.toggle("profile", "Print where the time went, and write trace.json for Perfetto");

  // What several flags say together.

  [[nodiscard]] bool learns_vocabulary() const {
    return init_from->empty() && spm_model->empty() && teacher->empty();
  }
  [[nodiscard]] bool distills(const std::string& by) const {
    return !teacher->empty() && (*distill == by || *distill == "both");
  }
  [[nodiscard]] bool is_schedule_free() const { return *optimizer == "schedule_free"; }
  /// The one that picks the best model comes first.
  [[nodiscard]] std::vector<HeldOutFiles> held_out() const;
  [[nodiscard]] std::int64_t epochs() const {
    if (*max_updates > 0 || *max_epochs > 0 || *patience > 0) return *max_epochs;
    const std::int64_t last = stages->empty() ? 0 : *stages->back().epochs;
    return epochs_before_last_stage() + (last > 0 ? last : default_epochs);
  }
  [[nodiscard]] std::int64_t epochs_before_last_stage() const {
    std::int64_t sum = 0;
    for (std::size_t i = 0; i + 1 < stages->size(); ++i) sum += *stages->at(i).epochs;
    return sum;
  }
  /// Whether an update can be larger than the recipe's.
  [[nodiscard]] bool scales_batches() const {
    return (*base_batches > 0 && *base_batches < *batches_per_update) || *adaptive_batch ||
           !replay->empty();
  }
  [[nodiscard]] bool measures_noise() const {
    return *base_batches > 0 || *lr_scaling != "auto" || scales_batches();
  }
  /// The weights that are validated and written as a model.
  [[nodiscard]] Weights model_weights() const {
    return *ema_decay > 0 || is_schedule_free() ? Weights::averaged : Weights::current;
  }
};

/// Throws `UsageError` for flags that make no sense together.
void check_together(const TrainFlags& o);
/// The part of that which makes sure that the files come in whole corpora.
void check_corpora(const TrainFlags& o);

}  // namespace lockstep::cli
