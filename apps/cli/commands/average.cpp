#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <optional>
#include <utility>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/commands/stored.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/text/printable.hpp"
#include "lockstep/trainer.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// Which of a run's checkpoints to take: all, unless one of these is set.
struct Selection {
  std::size_t last = 0;
  std::size_t last_epochs = 0;
};

std::int64_t epoch_in(const std::string& field, const fs::path& checkpoint) {
  std::uint32_t epoch = 0;
  if (std::from_chars(field.data(), field.data() + field.size(), epoch).ec != std::errc()) {
    throw UsageError(fmt::format("{} gives its epoch as '{}'; select checkpoints with --last",
                                 checkpoint.string(), field));
  }
  return epoch;
}

/// Those that end the last epochs, as far back as each has one.
std::vector<fs::path> ends_of_epochs(const std::vector<fs::path>& checkpoints, std::size_t most) {
  std::vector<fs::path> ends;
  std::int64_t later_epoch = 0;
  for (auto path = checkpoints.rbegin(); path != checkpoints.rend() && ends.size() < most; ++path) {
    Properties next = read_checkpoint(*path).sections["progress"];
    if (next["batch"] != "0") continue;
    const std::int64_t epoch = epoch_in(next["epoch"], *path);
    if (std::exchange(later_epoch, epoch) != epoch + 1 && !ends.empty()) break;
    ends.insert(ends.begin(), *path);
  }
  return ends;
}

std::vector<fs::path> members_of(const std::string& path, Selection selection) {
  const std::size_t wanted = selection.last + selection.last_epochs;
  if (kind_of(path) != Stored::run) {
    if (wanted == 0) return {path};
    throw UsageError(fmt::format("--last and --last-epochs take a run, which {} is not", path));
  }
  std::vector<fs::path> all = Trainer::checkpoints_in(path);
  if (selection.last_epochs > 0) all = ends_of_epochs(all, wanted);
  if (all.size() < std::max<std::size_t>(wanted, 1)) {
    throw UsageError(fmt::format(
        "{} has only {} such checkpoints; a run keeps at most as many as its --keep-last", path,
        all.size()));
  }
  return {wanted == 0 ? all.begin() : all.end() - static_cast<std::ptrdiff_t>(wanted), all.end()};
}

nmt::TrainedModel read_member(const fs::path& path) {
  if (kind_of(path) == Stored::model) return nmt::read_model(path);
  const fs::path blueprint = fs::canonical(path).parent_path().parent_path() / "blueprint";
  if (!fs::exists(blueprint)) {
    throw UsageError(fmt::format("{} holds only weights; the rest of its model should be in {}",
                                 path.string(), blueprint.string()));
  }
  Checkpoint checkpoint = read_checkpoint(path);
  // Schedule-Free AdamW's current weights are only where it takes its gradients.
  if (checkpoint.sections["options"]["optimizer"] == "schedule_free_adamw") {
    for (auto& [name, tensor] : checkpoint.model) {
      if (auto mean = checkpoint.optimizer.extract(name + ".average"))
        tensor = std::move(mean.mapped());
    }
  }
  nmt::TrainedModel model{nmt::read_blueprint(blueprint), std::move(checkpoint.model)};
  if (checkpoint.sections["settings"]["vocabulary.hash"] != model.vocabulary.fingerprint()) {
    throw UsageError(fmt::format("{} was trained with another vocabulary than that of {}",
                                 path.string(), blueprint.string()));
  }
  return model;
}

/// What must be the same for two models' weights to mean the same.
std::string layout_of(const nmt::TrainedModel& model) {
  nmt::ModelConfig config = model.config;
  config.dropout = config.attention_dropout = config.activation_dropout = 0;
  config.has_logit_bias = config.has_start = false;
  std::string layout = config.to_json() + model.vocabulary.fingerprint();
  for (const auto& [name, tensor] : model.weights)
    layout += fmt::format(" {} {}", name, tensor.data.size());
  return layout;
}

/// It holds one member at a time, and adds in double.
nmt::TrainedModel mean_of(const std::vector<fs::path>& members) {
  std::optional<nmt::TrainedModel> model;
  std::string layout;
  std::map<std::string, std::vector<double>> sums;
  for (const fs::path& path : members) {
    model.reset();
    model = read_member(path);
    if (layout.empty()) layout = layout_of(*model);
    if (layout_of(*model) != layout) {
      throw UsageError(fmt::format("{} has another architecture or vocabulary than {}",
                                   path.string(), members.front().string()));
    }
    for (const auto& [name, tensor] : model->weights) {
      std::vector<double>& sum = sums[name];
      // The one value whose sum with any other is that other, whatever the sign of a zero.
      sum.resize(tensor.values<float>().size(), -0.0);
      std::ranges::transform(sum, tensor.values<float>(), sum.begin(), std::plus());
    }
  }
  for (auto& [name, tensor] : model->weights) {
    std::vector<float> mean(sums[name].size());
    std::ranges::transform(sums[name], mean.begin(), [&](double sum) {
      return static_cast<float>(sum / static_cast<double>(members.size()));
    });
    tensor.data = HostTensor::of(mean).data;
  }
  return std::move(*model);
}

}  // namespace

int average(Arguments arguments) {
  Flags flags("average",
              "Write a model whose weights are the mean of several checkpoints' or models'.",
              "RUN|CHECKPOINT|MODEL... --out DIR [OPTION...]");
  const Words& paths = flags.operands("a run, a checkpoint or a model");
  const auto out = flags.text("out", "DIR", "", "Where the model goes", {.required = true});
  const auto last = flags.number("last", 0UL, Bounds::at_least(0),
                                 "How many of a run's checkpoints, or 0 for all");
  const auto last_epochs = flags.number("last-epochs", 0UL, Bounds::at_least(0),
                                        "Or those at the ends of so many epochs");
  if (!flags.parse(arguments)) return 0;
  const Selection selection{*last, *last_epochs};
  if (selection.last > 0 && selection.last_epochs > 0) {
    throw UsageError("--last and --last-epochs exclude each other");
  }

  const fs::path directory = (fs::weakly_canonical(fs::absolute(*out)) / "").parent_path();
  nmt::require_replaceable(directory);
  std::vector<fs::path> members;
  for (const std::string& path : paths) {
    std::ranges::copy(members_of(path, selection), std::back_inserter(members));
  }
  nmt::TrainedModel mean = mean_of(members);
  nmt::write_model(directory, mean, std::move(mean.weights));
  for (const fs::path& path : members)
    fmt::print(stderr, "averaged {}\n", text::printable(path.string()));
  fmt::print(stderr, "the model is in {}\n", text::printable(*out));
  return 0;
}

}  // namespace lockstep::cli
