#include "lockstep/machine.hpp"

#include <algorithm>

#include "src/coordinator/launcher.hpp"
#include "src/support/require.hpp"

namespace lockstep {

Machine inspect_machine(const CoordinatorOptions& options) {
  replica::check_cpu_isa(options.cpu_isa);
  const futures::Environment environment(options.worker_environment.begin(),
                                         options.worker_environment.end());
  futures::ProcessPool child(
      {.workers = {{"GPU probe", environment}},
       .host = futures::local_host(options.worker_program, {}, options.worker_arguments),
       .timeout = rpc::least_start_up_time});
  Machine machine = child.call(0, rpc::Inspect{options.cpu_isa}).get();
  machine.compiler = LOCKSTEP_COMPILER;
  machine.cores = usable_cores();
  return machine;
}

AllReduceTrial try_all_reduce(const CoordinatorOptions& options, std::size_t bytes) {
  require_at_least("the bytes to add up", bytes, sizeof(float));
  Launcher launcher(options);
  const Launcher::Launched launched = launcher.launch();
  const rpc::TryAllReduce request{launcher.make_rendezvous(launched),
                                  static_cast<std::int64_t>(bytes / sizeof(float))};

  std::vector<double> slowest;
  for (const std::vector<double>& rounds : launched.pool->call_all(request).get()) {
    slowest.resize(rounds.size());
    std::ranges::transform(slowest, rounds, slowest.begin(), std::ranges::max);
  }
  std::ranges::sort(slowest);
  return {launched.describe(), bytes, slowest[slowest.size() / 2]};
}

}  // namespace lockstep
