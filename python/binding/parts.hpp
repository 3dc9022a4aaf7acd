#pragma once

#include "python/binding/conversion/casters.hpp"

/// The parts of the module `lockstep._core`, each of which has a file of its own.
namespace lockstep::python {

/// The one model of the Python replicas, and its one call, which runs a pickled function.
inline constexpr const char* model_name = "python";
inline constexpr const char* pickled_call = "python";

void bind_errors();
void bind_options(nb::module_& module);
void bind_cluster(nb::module_& module);
void bind_results(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_coordinator(nb::module_& module);
void bind_data(nb::module_& module);
void bind_trainer(nb::module_& module);
void bind_replica(nb::module_& module);

/// A negative time, or one that is no number, stays negative for the engine to refuse.
std::chrono::milliseconds from_seconds(double seconds);

/// The options with a `Cluster` that is listening by now, if one is wanted.
CoordinatorOptions on_cluster(CoordinatorOptions options,
                              const std::optional<ClusterOptions>& wanted);

/// Calls Python code that may use a coordinator. A `ReplicaLost` that it lets out comes as the C++
/// one, which a trainer recovers from.
nb::object rethrowing_losses(const std::function<nb::object()>& function);

}  // namespace lockstep::python
