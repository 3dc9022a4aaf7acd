#pragma once

#include "tests/support/regression.hpp"

namespace lockstep::test {

/// Between them, these use every sentence of format 1. The fixtures hold what each format stored of
/// them, so they must not change.
inline std::map<std::string, std::pair<CoordinatorOptions, TrainerOptions>> experiments() {
  const CustomOptimizer custom{
      "heavy_ball", 0.1, {"a", "b", "c", "d"}, {{"momentum", 0.5}, {"odd name=x", -1e-9}}};
  const std::vector<ParameterGroup> groups{
      {"my head", {"head.*"}, custom, 0.5},
      {"tail", {"tail.weight", "tail.*"}, Adagrad{}},
      {.name = "rare", .parameters = {"rare"}, .frozen = true}};
  const Schedule plateau = schedule::reduce_on_plateau({0.5, 2, 0.01, 1, 0.001});
  const CustomSync rule{"outer_momentum", 2, {"velocity", "spare"}, {{"momentum", 0.9}}};
  return {{"defaults", {}},
          {"groups",
           {{.optimizer = AdamW{.amsgrad = true},
             .clip_norm = 2,
             .groups = groups,
             .average_decay = 0.9},
            {.steps = {{}, {"critic, or not", {"my head", "tail"}, 2}, {}, {"", {"tail"}}},
             .schedule = plateau,
             .group_schedules = {{"my head", plateau.stepped(Per::hand)},
                                 {"tail", schedule::constant()}},
             .validated_weights = Weights::averaged}}},
          {"gossip",
           {{.optimizer = Sgd{0.1, 0.9, true, 0.01},
             .precision = Precision::fp16,
             .sync = Gossip{3, GossipGraph::ring, true},
             .compression = Compression::bf16},
            {.schedule = schedule::constant().stepped(Per::batch), .monitor = {"", true}}}},
          {"plain gossip",
           {{.sync = Gossip{}}, {.schedule = schedule::constant().stepped(Per::epoch)}}},
          {"local",
           {{.average_decay = 0.5, .reduction = Reduction::fast, .sync = LocalSgd{2}},
            {.schedule = schedule::constant().stepped(Per::hand),
             .monitor = {"my metric", true},
             .validated_weights = Weights::averaged}}},
          {"asynchronous", {{.sync = Asynchronous{}}, {.monitor = {"my metric"}}}},
          {"rule", {{.optimizer = CustomOptimizer{"heavy_ball", 0.1}, .sync = rule}, {}}},
          {"bare rule", {{.sync = CustomSync{"stray"}}, {}}},
          {"scaled", {{.measure_noise = true}, {.scaling = {2, lr_scaling::legw(10)}}}},
          {"adaptive", {{.measure_noise = true}, {.scaling = {.max_batches = 16}}}},
          {"settings",
           {{},
            {.settings = {{"the schedule", "cosine"},
                          {"data", "mine"},
                          {"the vocabulary", "6 pieces, hash 0123456789abcdef"}}}}}};
}

/// What a run that stops before its first update stores in `directory`.
inline Checkpoint checkpoint_of(CoordinatorOptions pool, TrainerOptions options,
                                const std::filesystem::path& directory) {
  struct : Callback {
    void on_validation_metrics(std::int64_t /*update*/, Metrics& metrics) override {
      metrics["my metric"] = 1;
    }
    bool wants_to_stop() override { return true; }
    [[nodiscard]] std::string name() const override { return "stop"; }
  } stop;
  const auto collate = [](std::span<const std::size_t> /*samples*/) -> Batch { return Samples{}; };
  FixedSizeBatches fixed(9, collate, {.batch_size = 4, .seed = std::nullopt, .drop_last = true});
  TokenBatches tokens(9, [](std::size_t) { return Lengths{1}; }, collate);
  pool.replicas = 1;
  options.directory = directory;
  options.validation = &fixed;
  options.validate_first = true;
  options.callbacks = {&stop};
  Coordinator replicas = start(pool);
  Trainer(replicas, pool.measure_noise ? static_cast<DataSource&>(tokens) : fixed, options).run();
  return read_checkpoint(Trainer::checkpoints_in(directory).at(0));
}

}  // namespace lockstep::test
