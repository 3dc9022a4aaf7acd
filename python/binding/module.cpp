#include "python/binding/parts.hpp"

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace lockstep::python;
  module.doc() = "The C++ engine. Use it through the package `lockstep`.";
  module.attr("version") = lockstep::version();
  module.attr("has_cuda") = LOCKSTEP_HAS_CUDA == 1;
  // A user's schedule or reducer may well refer to a module that lives until the end.
  nb::set_leak_warnings(false);

  bind_errors();
  bind_options(module);
  bind_cluster(module);
  bind_results(module);
  bind_tensors(module);
  bind_coordinator(module);
  bind_data(module);
  bind_trainer(module);
  bind_replica(module);
}
