#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "replica/sync/local_weights.hpp"

namespace lockstep::replica {
namespace {

std::vector<std::string> with_origin(std::vector<std::string> names) {
  names.emplace_back("origin");
  return names;
}

/// Hands each round to the user's rule, and checks what that asks for.
class CustomStrategy final : public LocalWeightsStrategy, private SyncRound {
 public:
  CustomStrategy(const CustomSync& options, const SyncSetup& setup)
      : LocalWeightsStrategy(setup, with_origin(options.state)),
        options_(options),
        rule_(setup.extensions.sync_rules.at(options.rule)) {
    mixer_.reserve(world_.communicator.size() - 1);  // The rule may name any neighbours.
  }

 private:
  void start() override { copy(array(options_.state.size()), weights()); }

  void mix(std::int64_t applied) override {
    if (!round_after(applied, options_.period)) return;
    // The rule may wait for the device with no deadline, so no collective may be under way.
    world_.communicator.wait();
    detail::naming_keys("the sync rule's options", options_.options, [this] { rule_(*this); });
    start();
  }

  [[nodiscard]] int rank() const override { return world_.communicator.rank(); }
  [[nodiscard]] int size() const override { return world_.communicator.size(); }
  [[nodiscard]] std::int64_t number() const override {
    return *round_after(updates_.applied, options_.period);
  }
  [[nodiscard]] const std::map<std::string, double>& options() const override {
    return options_.options;
  }
  [[nodiscard]] std::size_t count() const override { return world_.layout.elements; }
  float* weights() override { return LocalWeightsStrategy::weights(); }
  const float* origin() override { return array(options_.state.size()); }

  float* state(const std::string& name) override {
    const auto found = std::ranges::find(options_.state, name);
    if (found == options_.state.end()) {
      throw UsageError(fmt::format("the sync rule '{}' keeps no array named '{}', only [{}]",
                                   options_.rule, name, fmt::join(options_.state, ", ")));
    }
    return array(found - options_.state.begin());
  }

  void combine(float* output, double a, const float* x, double b, const float* y) override {
    for (const float* each : {static_cast<const float*>(output), x, y}) require_own(each);
    mixer_.combine(output, a, x, b, y);
  }

  void average(float* values) override {
    require_own(values);
    mixer_.average(values);
    world_.communicator.wait();
  }

  void average(float* values, const Neighbours& neighbours) override {
    require_own(values);
    require_graph(neighbours);
    mixer_.average(values, neighbours);
    world_.communicator.wait();
  }

  void require_own(const float* values) {
    bool known = values == weights();
    for (std::size_t i = 0; i <= options_.state.size(); ++i) known = known || values == array(i);
    if (known) return;
    throw UsageError(
        fmt::format("the sync rule '{}' passed an array that is not its round's", options_.rule));
  }

  void require_graph(const Neighbours& neighbours) const {
    if (std::ssize(neighbours) != size()) {
      throw UsageError(fmt::format("the sync rule '{}' gave neighbours for {} of {} replicas",
                                   options_.rule, neighbours.size(), size()));
    }
    for (int rank = 0; rank < size(); ++rank) {
      std::set<int> seen{rank};
      for (const int other : neighbours[rank]) {
        if (other >= 0 && other < size() && seen.insert(other).second) continue;
        throw UsageError(fmt::format(
            "the sync rule '{}' gave replica {} the neighbours [{}]; they must be distinct other "
            "ranks below {}",
            options_.rule, rank, fmt::join(neighbours[rank], ", "), size()));
      }
    }
  }

  CustomSync options_;
  std::function<void(SyncRound&)> rule_;
};

}  // namespace

std::unique_ptr<SyncStrategy> make_strategy(const CustomSync& options, const SyncSetup& setup) {
  return std::make_unique<CustomStrategy>(options, setup);
}

}  // namespace lockstep::replica
