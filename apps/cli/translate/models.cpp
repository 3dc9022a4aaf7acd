#include "apps/cli/translate/models.hpp"

#include <fmt/core.h>

#include "apps/cli/flags/replica_program.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep::cli {

Models Models::read(const Words& directories, bool fused_kernels) {
  nmt::Networks networks;
  std::vector<nmt::Vocabulary> vocabularies;
  std::vector<TensorMap> weights;
  for (const std::string& directory : directories) {
    nmt::TrainedModel model = nmt::read_model(directory);
    vocabularies.push_back(model.vocabulary);
    if (model.vocabulary.fingerprint() != vocabularies.front().fingerprint()) {
      throw UsageError(fmt::format(
          "{} has another vocabulary than {}; train all models of an ensemble with one --spm-model",
          directory, directories.front()));
    }
    networks.members.push_back(model.config);
    networks.members.back().fused_kernels = fused_kernels;
    networks.members.back().blank = true;
    weights.push_back(std::move(model.weights));
  }
  return {networks, vocabularies.at(0), nmt::weights_of_members(std::move(weights))};
}

std::string Models::fingerprint() const {
  std::string all =
      fmt::format("{} {} {} {}", lockstep::fingerprint(weights), vocabulary.fingerprint(),
                  vocabulary.language(nmt::Side::source), vocabulary.language(nmt::Side::target));
  for (const nmt::ModelConfig& member : networks.members) {
    for (const auto& [name, value] : member.identity()) all += " " + value;
  }
  return all;
}

ModelReplicas::ModelReplicas(const Models& models, CoordinatorOptions machine)
    : models_(models), options_(std::move(machine)) {
  options_.optimizer = Sgd{};  // Of all optimizers, this one takes no memory.
}

void ModelReplicas::start(std::size_t batches) {
  if (replicas_) return;
  options_.max_replicas = static_cast<int>(batches);
  replicas_ = retry_start_up(MapOptions().max_restarts, [&] {
    Coordinator replicas({nmt::model_name, models_.networks.to_json()}, options_);
    replicas.set_model_state(models_.weights);
    return replicas;
  });
}

nmt::Translator ModelReplicas::translator(const nmt::SearchOptions& search) {
  const auto restore = [this](const ReplicaLost& loss) {
    fmt::print(stderr, "warning: {}; restarting the replicas\n", loss.what());
    replicas_.value().set_model_state(models_.weights);
  };
  const auto map = [this, restore](const std::string& call, const std::vector<Batch>& batches) {
    start(batches.size());
    return replicas_.value().map(call, batches, {.restore = restore});
  };
  return {map, models_.vocabulary, search};
}

}  // namespace lockstep::cli
