#pragma once

#include <string>
#include <vector>

#include "lockstep/coordinator.hpp"
#include "replica/calls/protocol.hpp"

namespace lockstep {

/// Turns the user's groups, which go by names, into the replicas', which go by numbers. Group 0 is
/// the default one. Each function throws `UsageError` for options that make no sense.
class ParameterGroups {
 public:
  explicit ParameterGroups(const CoordinatorOptions& options);

  [[nodiscard]] replica::Grouping assign(const rpc::ModelOutline& outline) const;
  [[nodiscard]] rpc::Update request(const UpdateOptions& options) const;

  /// Each group's options, for a checkpoint.
  [[nodiscard]] Properties fields() const;

  /// Whether there are `Weights::averaged`.
  [[nodiscard]] bool has_average() const { return average_decay_ > 0 || is_schedule_free(); }

 private:
  [[nodiscard]] bool is_schedule_free() const;
  [[nodiscard]] std::size_t index_of(const std::string& name) const;

  std::vector<ParameterGroup> named_;
  std::vector<replica::ResolvedGroup> resolved_;
  double average_decay_;
};

}  // namespace lockstep
