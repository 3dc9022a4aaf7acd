#include "apps/cli/train/train_flags.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "apps/nmt/vocabulary/vocabulary.hpp"

namespace lockstep::cli {
namespace {

void refuse_if(bool wrong, const std::string& message) {
  if (wrong) throw UsageError(message);
}

void only_with(bool used, const char* needed, const auto&... flags) {
  (refuse_if(flags.given() && !used, fmt::format("--{} has no effect {}", flags.name(), needed)),
   ...);
}

/// The config of a run that was copied or moved still names the old place.
void check_out(const TrainFlags& o) {
  namespace fs = std::filesystem;
  if (o.out.typed()) return;
  const fs::path config = fs::absolute(*o.config);
  const fs::path home = config.parent_path();
  std::error_code absent;
  refuse_if(config.filename() == "config.yaml" && fs::exists(home / "metrics.jsonl") &&
                !fs::equivalent(home, *o.out, absent),
            fmt::format("{} belongs to the run in {}, but its out is {}; give --out", *o.config,
                        home.string(), *o.out));
}

void check_data(const TrainFlags& o) {
  check_corpora(o);
  // A config's may be left over from corpora that the command line has replaced.
  refuse_if((o.table_fields.typed() || o.table_header.typed() || o.table_quoted.typed()) &&
                o.tables->empty() && !o.valid_table.given(),
            "--tsv-fields, --tsv-header and --tsv-quoted have no effect without a TSV");
  refuse_if((*o.patience > 0 || *o.keep_best > 0 || *o.best_metric != "loss") &&
                !o.valid_source.given() && !o.valid_table.given(),
            "--patience, --keep-best and --best-metric need text to validate on");
  refuse_if(*o.best_metric != "loss" && *o.valid_beam == 0,
            "--best-metric bleu or chrf needs a --valid-beam of at least 1");
}

void check_training(const TrainFlags& o) {
  only_with(o.init_from->empty(), "with --init-from, whose model has its own", o.arch, o.vocab_size,
            o.spm_model);
  refuse_if(o.vocab_size.given() && o.spm_model.given(),
            "--vocab-size and --spm-model exclude each other; the model has its own size");
  only_with(o.learns_vocabulary(), "with --init-from or --spm-model", o.character_coverage);
  refuse_if(*o.extend_vocab && o.learns_vocabulary(),
            "--extend-vocab has no effect without --init-from or --spm-model");
  std::ranges::for_each(*o.user_symbols, nmt::require_usable_symbol);
  refuse_if((o.fp16_init_scale.given() || o.fp16_scale_window.given()) &&
                *o.numerics.precision != Precision::fp16,
            "only --precision fp16 has a loss scale");
  const bool adam = o.optimizer->starts_with("adam");
  only_with(!adam, "without --optimizer sgd or nag", o.momentum);
  refuse_if(!adam && (o.adam_beta1.given() || o.adam_beta2.given() || o.adam_eps.given()),
            "the --adam flags have no effect without --optimizer adam or adamw");
  refuse_if(*o.optimizer == "nag" && *o.momentum == 0,
            "--optimizer nag needs a --momentum above 0");
  refuse_if(*o.lr_scheduler == "noam" && *o.warmup_updates > 100'000'000'000,
            fmt::format("--warmup-updates must be at most 100000000000 for noam, not {}",
                        *o.warmup_updates));
  const bool needs_epochs = *o.lr_scheduler == "cosine" && o.epochs() == 0;
  refuse_if(needs_epochs && *o.max_updates == 0,
            "--lr-scheduler cosine needs --max-updates or --max-epochs");
  refuse_if(needs_epochs && o.scales_batches(),
            "with a scaled batch size, --lr-scheduler cosine needs --max-epochs: the schedule "
            "follows the progress, which runs ahead of --max-updates");
}

/// A config's may be left over from a run under a launcher.
void check_cluster(const ClusterFlags& o) {
  refuse_if(!o.wanted() && o.min_nodes.typed() && *o.min_nodes > 1,
            "--min-nodes has no effect without --nodes");
  const int nodes = *o.nodes > 0 ? *o.nodes : launched_task().count;
  refuse_if(o.wanted() && *o.min_nodes > nodes,
            fmt::format("--min-nodes {} is more than the {} of --nodes", *o.min_nodes, nodes));
}

}  // namespace

void check_corpora(const TrainFlags& o) {
  const std::size_t corpora = o.sources->size() + o.tables->size();
  if (corpora == 0) throw o.flags.misuse("--source is required, or --tsv");
  refuse_if(o.sources->size() != o.targets->size(),
            fmt::format("each --source needs one --target, but they name {} and {} files",
                        o.sources->size(), o.targets->size()));
  refuse_if(!o.weights->empty() && o.weights->size() != corpora,
            fmt::format("--weights needs one number for each of the {} corpora, not {}", corpora,
                        o.weights->size()));
  refuse_if(o.valid_source.given() != o.valid_target.given(),
            "--valid-source and --valid-target must be given together");
  refuse_if(o.valid_source.given() && o.valid_table.given(),
            "--valid-tsv and --valid-source exclude each other");
}

void check_together(const TrainFlags& o) {
  check_out(o);
  check_data(o);
  check_training(o);
  only_with(*o.sync == "local" || *o.sync == "gossip", "without --sync local or --sync gossip",
            o.sync_freq);
  only_with(*o.sync == "gossip", "without --sync gossip", o.gossip_graph, o.gossip_async);
  only_with(*o.sync == "async", "without --sync async", o.max_staleness);
  only_with(*o.compress == Compression::fp16 || *o.compress == Compression::bf16,
            "without --compress fp16 or bf16", o.premultiplier);
  only_with(*o.compress == Compression::top_k, "without --compress topk", o.topk_ratio);
  check_cluster(o.cluster);
  refuse_if(*o.adaptive_batch != (*o.max_batches > 0),
            "--adaptive-batch and --max-batches-per-update must be given together");
}

}  // namespace lockstep::cli
