#include "apps/cli/train/train_flags.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "apps/nmt/vocabulary/vocabulary.hpp"

namespace lockstep::cli {
namespace {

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
  const auto is_table = [](const HeldOutFiles& set) { return set.paths.size() == 1; };
  // A config's may be left over from corpora that the command line has replaced.
  refuse_if((o.table_fields.typed() || o.table_header.typed() || o.table_quoted.typed()) &&
                o.tables->empty() && std::ranges::none_of(o.held_out(), is_table),
            "--tsv-fields, --tsv-header and --tsv-quoted have no effect without a TSV");
  refuse_if(
      (*o.patience > 0 || *o.keep_best > 0 || *o.best_metric != "loss") && o.held_out().empty(),
      "--patience, --keep-best and --best-metric need text to validate on");
  refuse_if(*o.best_metric != "loss" && *o.valid_beam == 0,
            "--best-metric bleu or chrf needs a --valid-beam of at least 1");
  only_with(!o.held_out().empty(), "without text to validate on", o.drop_valid_overlap);
  refuse_if(*o.upper_case + *o.title_case > 1,
            "--upper-case and --title-case exclude each other, so they must add up to at most 1");
}

void check_stages(const TrainFlags& o, std::size_t corpora) {
  only_with(o.stages->empty(), "with --stages, each of which has its own", o.weights);
  for (std::size_t i = 0; i < o.stages->size(); ++i) {
    const StageKeys& stage = o.stages->at(i);
    const auto refuse_entry_if = [i](bool wrong, const std::string& problem) {
      refuse_if(wrong, fmt::format("entry {} of --stages {}", i + 1, problem));
    };
    refuse_entry_if(stage.weights->size() != corpora,
                    fmt::format("needs weights with one number for each of the {} corpora, not {}",
                                corpora, stage.weights->size()));
    refuse_entry_if(std::ranges::max(*stage.weights) == 0, "needs a weight above 0");
    refuse_entry_if(*stage.epochs == 0 && i + 1 < o.stages->size(),
                    "needs its epochs; only the last stage can do without");
  }
}

void check_valid_sets(const TrainFlags& o) {
  constexpr std::size_t longest_name = 40;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  std::set<std::string> names;
  for (const ValidSetKeys& set : *o.valid_sets) {
    refuse_if(set.name->empty() || set.name->size() > longest_name ||
                  !std::ranges::all_of(*set.name, is_plain),
              fmt::format("each of --valid-sets needs a name of up to {} ASCII letters, digits, "
                          "dots, _ and -, not '{}'",
                          longest_name, *set.name));
    refuse_if(!names.insert(*set.name).second,
              fmt::format("two of --valid-sets are named '{}'", *set.name));
    refuse_if(set.source.given() != set.target.given() || set.source.given() == set.table.given(),
              fmt::format("'{}' of --valid-sets needs either a source and a target, or a tsv",
                          *set.name));
  }
  refuse_if(o.best_set.given() && (o.valid_source.given() || o.valid_table.given()),
            "with --best-set, each validation set needs a name; move that of --valid-source or "
            "--valid-tsv into --valid-sets");
  refuse_if(o.best_set.given() && !names.contains(*o.best_set),
            fmt::format("--best-set {} is not the name of one of --valid-sets", *o.best_set));
}

void check_learning(const TrainFlags& o) {
  only_with(o.init_from->empty(), "with --init-from, whose model has its own", o.width, o.ffn_width,
            o.heads, o.activation, o.norm);
  only_with(*o.dropout + *o.attention_dropout + *o.activation_dropout > 0,
            "without dropout, since the two passes are then the same", o.rdrop_alpha);
  only_with(!o.teacher->empty(), "without --teacher", o.distill);
  only_with(o.teacher->empty(), "with --teacher, which has its own; --spm-model gives another",
            o.vocab_size, o.character_coverage);
  only_with(o.distills("word"), "without --teacher and --distill word or both", o.teacher_weight,
            o.teacher_top_k);
  only_with(o.distills("sequence"), "without --teacher and --distill sequence or both",
            o.teacher_beam, o.teacher_length_penalty, o.splices);
  refuse_if(o.is_schedule_free() && o.lr_scheduler.given() && *o.lr_scheduler != "constant",
            "--optimizer schedule_free keeps the rate constant after the warm-up; leave "
            "--lr-scheduler out");
  only_with(!o.is_schedule_free(), "with --optimizer schedule_free, which keeps its own average",
            o.ema_decay);
  refuse_if(*o.allow_change && o.measures_noise(),
            "--allow-change cannot be used with the flags that scale the batch size");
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
  const bool adam = o.optimizer->starts_with("adam") || o.is_schedule_free();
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
  check_stages(o, corpora);
  check_valid_sets(o);
}

std::vector<HeldOutFiles> TrainFlags::held_out() const {
  std::vector<HeldOutFiles> all;
  if (valid_table.given()) all.push_back({"", {*valid_table}});
  if (valid_source.given()) all.push_back({"", {*valid_source, *valid_target}});
  for (const ValidSetKeys& set : *valid_sets) {
    all.insert(
        *set.name == *best_set ? all.begin() : all.end(),
        {*set.name, set.table.given() ? Words{*set.table} : Words{*set.source, *set.target}});
  }
  return all;
}

void check_together(const TrainFlags& o) {
  check_out(o);
  check_data(o);
  check_learning(o);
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
