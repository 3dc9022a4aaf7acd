#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/commands/stored.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/nmt/stored/layout.hpp"
#include "apps/text/printable.hpp"
#include "apps/watch/run_history.hpp"
#include "lockstep/reproducibility.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;
using Facts = nlohmann::ordered_json;

Facts of_weights(const TensorMap& weights, bool each_tensor) {
  std::size_t count = 0;
  Facts tensors = Facts::object();
  for (const auto& [name, tensor] : weights) {
    count += tensor.data.size() / byte_size(tensor.dtype, {});
    tensors[name] = {{"shape", tensor.shape}, {"fingerprint", fingerprint({{name, tensor}})}};
  }
  Facts facts{{"fingerprint", fingerprint(weights)}, {"weights", count}};
  if (each_tensor) facts["tensors"] = tensors;
  return facts;
}

Facts of_model(const fs::path& path, bool each_tensor) {
  const nmt::TrainedModel model = nmt::read_model(path);
  Facts facts = of_weights(model.weights, each_tensor);
  facts["pieces"] = model.vocabulary.size();
  facts["sentencepiece_models"] = model.vocabulary.serialized(nmt::Side::source) ==
                                          model.vocabulary.serialized(nmt::Side::target)
                                      ? 1
                                      : 2;
  const Facts config = Facts::parse(nmt::stored::Config{model.config}.to_json());
  for (const char* key : {"model_type", "d_model", "activation_function", "encoder_layers",
                          "encoder_ffn_dim", "encoder_attention_heads", "decoder_layers",
                          "decoder_ffn_dim", "decoder_attention_heads"}) {
    facts[key] = config.at(key);
  }
  return facts;
}

Facts of_checkpoint(const fs::path& path, bool each_tensor) {
  const Checkpoint checkpoint = read_checkpoint(path);
  Facts facts = of_weights(checkpoint.model, each_tensor);
  facts.update({{"state_fingerprint", fingerprint(checkpoint)},
                {"seed", checkpoint.seed},
                {"updates_attempted", checkpoint.updates.attempted},
                {"updates_applied", checkpoint.updates.applied}});
  for (const auto& [name, section] : checkpoint.sections) {
    if (!section.empty()) facts[name] = section;
  }
  return facts;
}

Facts of_history(const watch::RunHistory& history) {
  Facts facts{{"updates", history.last_update()},
              {"training_seconds", std::llround(history.seconds())},
              {"incidents", history.incidents.size()}};
  for (const char* metric : {"loss", "bleu", "chrf"}) {
    if (const std::optional<watch::Point> best = history.best(metric)) {
      facts["validation"][metric] = {{"last", history.validation.at(metric).back().value},
                                     {"best", best->value},
                                     {"best_at_update", std::llround(best->update)}};
    }
  }
  return facts;
}

/// One part that cannot be read is no reason to show nothing of the others.
Facts unless_damaged(const std::function<Facts()>& read) try {
  return read();
} catch (const UsageError& error) {
  return {{"error", text::abridged(error.what())}};
}

Facts of_run(const fs::path& path, bool each_tensor) {
  Facts facts = fs::exists(path / "metrics.jsonl") ? of_history(watch::RunHistory::read(path))
                                                   : Facts::object();
  const std::vector<fs::path> checkpoints = Trainer::checkpoints_in(path);
  facts["checkpoints"] = Facts::array();
  for (const fs::path& each : checkpoints) facts["checkpoints"].push_back(each.filename());
  if (!checkpoints.empty()) {
    facts["newest_checkpoint"] =
        unless_damaged([&] { return of_checkpoint(checkpoints.back(), each_tensor); });
  }
  for (const char* name : {"model", "best"}) {
    if (!fs::exists(path / name)) continue;
    facts[name] = unless_damaged([&] { return of_model(path / name, each_tensor); });
  }
  return facts;
}

Facts of_path(const fs::path& path, bool each_tensor) {
  const auto titled = [&](const char* kind, const Facts& facts) {
    Facts all{{"path", path.string()}, {"kind", kind}};
    all.update(facts);
    return all;
  };
  const Stored kind = kind_of(path);
  if (kind == Stored::run) return titled("run", of_run(path, each_tensor));
  if (kind == Stored::model) return titled("model", of_model(path, each_tensor));
  return titled("checkpoint", of_checkpoint(path, each_tensor));
}

std::string plain(const Facts& value) {
  if (value.is_string()) return value;
  if (value.is_number_float()) return fmt::format("{:.6g}", value.get<double>());
  if (!value.is_array()) return value.dump();
  std::string list;
  for (const Facts& item : value) list += (list.empty() ? "" : ", ") + plain(item);
  return list;
}

void print_facts(const Facts& facts, const std::string& indent) {
  for (const auto& [name, value] : facts.items()) {
    if (value.is_object()) {
      fmt::print("{}{}:\n", indent, text::printable(name));
      print_facts(value, indent + "  ");
    } else {
      fmt::print("{}{}: {}\n", indent, text::printable(name), text::printable(plain(value)));
    }
  }
}

}  // namespace

int inspect(Arguments arguments) {
  Flags flags("inspect",
              "Show what is stored in a directory. Equal fingerprints mean the same weights, in a "
              "model\nor in a checkpoint.",
              "RUN|CHECKPOINT|MODEL... [OPTION...]");
  const Words& paths = flags.operands("a run, a checkpoint or a model");
  const auto each_tensor =
      flags.toggle("tensors", "List each tensor, with its shape and its fingerprint");
  const auto json = flags.toggle("json", "Print a line of JSON for each directory");
  if (!flags.parse(arguments)) return 0;

  for (const std::string& path : paths) {
    const Facts facts = of_path(path, *each_tensor);
    if (*json) {
      fmt::print("{}\n", facts.dump(-1, ' ', false, Facts::error_handler_t::replace));
    } else {
      if (&path != &paths.front()) fmt::print("\n");
      print_facts(facts, "");
    }
  }
  return 0;
}

}  // namespace lockstep::cli
