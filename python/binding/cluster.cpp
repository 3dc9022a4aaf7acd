// Training on several machines.

#include <cstdio>

#include "python/binding/conversion/records.hpp"
#include "python/binding/coordinator.hpp"
#include "python/binding/parts.hpp"

namespace lockstep::python {
namespace {

/// The lines come on threads that must not wait for Python's lock.
ClusterOptions logging(ClusterOptions options) {
  options.log = [](const std::string& line) {
    std::fprintf(stderr, "cluster: %s\n", line.c_str());
  };
  return options;
}

auto seconds_field(const char* name, std::chrono::milliseconds ClusterOptions::* member) {
  return Field{
      name,
      [member](const ClusterOptions& all) {
        return std::chrono::duration<double>(all.*member).count();
      },
      [member](ClusterOptions& all, double seconds) { all.*member = from_seconds(seconds); }};
}

auto path_field(const char* name, std::filesystem::path ClusterOptions::* member) {
  return Field{name,
               [member](const ClusterOptions& all) {
                 return (all.*member).empty() ? std::nullopt : std::optional(all.*member);
               },
               [member](ClusterOptions& all, const std::optional<std::filesystem::path>& path) {
                 all.*member = path.value_or("");
               }};
}

}  // namespace

CoordinatorOptions on_cluster(CoordinatorOptions options,
                              const std::optional<ClusterOptions>& wanted) {
  if (wanted) options.cluster = std::make_shared<Cluster>(logging(*wanted));
  return options;
}

void bind_cluster(nb::module_& module) {
  using O = ClusterOptions;
  options<O>(module, "Cluster",
             "How the machines of a run meet. Under `srun` or `mpirun`, the defaults will do.",
             field("address", &O::address), path_field("secret_file", &O::secret_file),
             path_field("directory", &O::directory), field("nodes", &O::nodes),
             field("min_nodes", &O::min_nodes), seconds_field("join_timeout", &O::join_timeout),
             seconds_field("heartbeat_timeout", &O::heartbeat_timeout));
  module.def("launched_task", [] {
    const auto [index, count, has_launcher] = launched_task();
    return has_launcher ? std::optional(std::pair(index, count)) : std::nullopt;
  });
  module.def(
      "join",
      [](const ClusterOptions& cluster, const CoordinatorOptions& machine) {
        const WaitHook signals = handling_signals();
        join_cluster(logging(cluster), machine);
      },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace lockstep::python
