#include "src/coordinator/launcher.hpp"

#include <set>

#include "src/support/numeric_variables.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

constexpr int max_comm_streams = 8;

CoordinatorOptions checked(CoordinatorOptions options) {
  require(options.comm_streams >= 1 && options.comm_streams <= max_comm_streams,
          "comm_streams must be from 1 to {}, not {}", max_comm_streams, options.comm_streams);
  require_at_least("the timeout in milliseconds", options.timeout.count(), 1);
  replica::check_cpu_isa(options.cpu_isa);
  // Far enough for anyone, and a deadline this far off does not overflow the clock.
  options.timeout = std::min<std::chrono::milliseconds>(options.timeout, std::chrono::years(10));
  return options;
}

/// A replica that waits for another should time out first, since it can name that one.
std::chrono::milliseconds call_limit(const CoordinatorOptions& options) {
  return options.timeout + options.timeout / 4;
}

std::size_t bucket_bytes(const CoordinatorOptions& options, const Devices& devices) {
  if (options.bucket_bytes > 0) return options.bucket_bytes;
  return devices.gpu(0) ? rpc::gpu_bucket_bytes : rpc::cpu_bucket_bytes;
}

}  // namespace

Launcher::Launcher(CoordinatorOptions options)
    : options_(checked(std::move(options))), devices_(options_) {}

Launcher::Launched Launcher::launch() const {
  const futures::SharedSegment exchange("lockstep-exchange");
  futures::PoolOptions plan{
      .host = futures::local_host(options_.worker_program, {&exchange, &snapshot_segment_},
                                  options_.worker_arguments),
      .timeout = std::max(call_limit(options_), rpc::least_start_up_time)};
  for (int rank = 0; rank < devices_.count(); ++rank) {
    futures::Environment environment = devices_.environment(rank);
    environment.insert(options_.worker_environment.begin(), options_.worker_environment.end());
    // Without one order of launches on all ranks, several communicators can deadlock each other.
    if (options_.comm_streams > 1) environment["NCCL_LAUNCH_ORDER_IMPLICIT"] = "1";
    plan.workers.push_back({devices_.label(rank), std::move(environment)});
  }
  auto pool = std::make_unique<futures::ProcessPool>(plan);

  std::vector<Future<std::string>> opened;
  opened.reserve(devices_.count());
  for (int rank = 0; rank < devices_.count(); ++rank) {
    opened.push_back(pool->call(rank, rpc::OpenDevice{devices_.gpu(rank), options_.cpu_isa}));
  }
  const std::vector<std::string> hardware = when_all(std::move(opened)).get();
  const std::set<std::string> kinds(hardware.begin(), hardware.end());
  return {std::move(pool), fmt::to_string(fmt::join(kinds, " and ")), numeric_variables()};
}

Launcher::Launched Launcher::relaunch() {
  if (!devices_.gpu(0)) return launch();
  devices_.keep_present(inspect_machine(options_));
  while (true) {
    try {
      return launch();
    } catch (const ReplicaError& error) {
      devices_.drop(error.rank(), error.what());
    }
  }
}

void Launcher::begin_work(futures::ProcessPool& pool) const {
  pool.set_timeout(call_limit(options_));
}

rpc::Rendezvous Launcher::make_rendezvous(futures::ProcessPool& pool) const {
  std::vector<Bytes> ids(devices_.gpu(0) ? options_.comm_streams : 0);
  for (Bytes& id : ids) id = pool.call(0, rpc::MakeUniqueId{}).get();
  return {.replicas = pool.size(),
          .unique_ids = std::move(ids),
          .timeout_ms = options_.timeout.count(),
          .bucket_bytes = bucket_bytes(options_, devices_),
          .reduction = options_.reduction};
}

std::vector<ReplicaInfo> Launcher::describe(const futures::ProcessPool& pool) const {
  std::vector<ReplicaInfo> all(pool.size());
  for (int rank = 0; rank < pool.size(); ++rank) {
    all[rank] = {rank, pool.pid(rank), devices_.label(rank)};
  }
  return all;
}

}  // namespace lockstep
