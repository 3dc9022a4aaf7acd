#include "src/coordinator/launcher.hpp"

#include <atomic>
#include <set>

#include "src/coordinator/cluster/cluster_impl.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

constexpr int max_comm_streams = 8;
constexpr int max_failed_starts = 3;

CoordinatorOptions checked(CoordinatorOptions options) {
  require(options.comm_streams >= 1 && options.comm_streams <= max_comm_streams,
          "comm_streams must be from 1 to {}, not {}", max_comm_streams, options.comm_streams);
  require_at_least("the timeout in milliseconds", options.timeout.count(), 1);
  // Far enough for anyone, and a deadline this far off does not overflow the clock.
  options.timeout = std::min<std::chrono::milliseconds>(options.timeout, std::chrono::years(10));
  return options;
}

/// A replica that waits for another should time out first, since it can name that one.
std::chrono::milliseconds call_limit(const CoordinatorOptions& options) {
  return options.timeout + options.timeout / 4;
}

std::int64_t next_number() {
  static std::atomic<std::int64_t> launchers = 0;
  return ++launchers;
}

/// A replica that steps by itself needs a batch, so no machine may insist on more replicas.
bool needs_a_batch_each(const Sync& sync) {
  return !std::holds_alternative<AllReduce>(sync) && !std::holds_alternative<Asynchronous>(sync);
}

std::string kinds_in(std::span<const std::string> hardware) {
  return fmt::to_string(fmt::join(std::set(hardware.begin(), hardware.end()), " and "));
}

}  // namespace

std::vector<ReplicaInfo> Launcher::Launched::describe() const {
  std::vector<ReplicaInfo> all(pool->size());
  for (int rank = 0; rank < pool->size(); ++rank) {
    all[rank] = {rank, pool->pid(rank), roster.seat_of(rank).label, roster.node_of(rank).name};
  }
  return all;
}

Launcher::Launcher(CoordinatorOptions options, std::filesystem::path attachment)
    : options_(checked(std::move(options))),
      attachment_(std::move(attachment)),
      number_(next_number()),
      devices_(options_) {}

Launcher::Launched Launcher::launch() {
  roster_ = call_roll();
  Launched launched{roster_};
  Roster& roster = launched.roster;
  const futures::SharedSegment exchange("lockstep-exchange");
  roster.nodes.front().host = futures::local_host(
      options_.worker_program, {&exchange, &snapshot_segment_}, options_.worker_arguments);

  futures::PoolOptions plan{.host = roster.host(),
                            .timeout = std::max(call_limit(options_), rpc::least_start_up_time)};
  for (int rank = 0; rank < roster.size(); ++rank) {
    auto [gpu, label, environment] = roster.seat_of(rank);
    if (options_.cluster) label += " of " + roster.node_of(rank).name;
    if (!attachment_.empty()) environment[futures::attachment_variable] = attachment_;
    // Without one order of launches on all ranks, several communicators can deadlock each other.
    if (options_.comm_streams > 1) environment["NCCL_LAUNCH_ORDER_IMPLICIT"] = "1";
    plan.workers.push_back({std::move(label), std::move(environment)});
  }
  launched.pool = std::make_unique<futures::ProcessPool>(plan);

  const std::vector<std::string> hardware = roster.ask_each([&](int rank) {
    return launched.pool->call(
        rank, rpc::OpenDevice{roster.seat_of(rank).gpu, roster.node_of(rank).offer.cpu_isa});
  });
  for (Node& node : roster.nodes) {
    node.offer.platform["hardware"] =
        kinds_in(std::span(hardware).subspan(node.ranks.begin, node.ranks.size()));
  }
  return launched;
}

Launcher::Launched Launcher::relaunch() {
  if (!uses_gpus()) return launch();
  devices_.keep_present(inspect_machine(options_));
  while (true) {
    try {
      return launch();
    } catch (const ReplicaError& error) {
      devices_.drop(error.rank(), error.what());
    }
  }
}

/// The machines that get no replica stay as spares.
Roster Launcher::plan_for(const Machines& others) const {
  // An agent on this very machine may have come by loopback, which the others cannot use.
  std::string own_ip;
  for (const auto& machine : others) {
    if (own_ip.empty() || futures::is_loopback(own_ip)) own_ip = machine->facts().hub_ip;
  }
  std::vector<Node> nodes{{host_name(), own_ip, devices_.offer(own_ip), nullptr}};
  std::vector<Offer> offers{nodes.front().offer};
  for (const auto& machine : others) {
    const auto& [name, ip, hub_ip, offer] = machine->facts();
    nodes.push_back({name, futures::is_loopback(ip) ? own_ip : ip,
                     offers.emplace_back(futures::decode<Offer>(offer)), machine});
    if (needs_a_batch_each(options_.sync)) offers.back().all_or_none = false;
  }

  Roster roster;
  const std::vector<int> counts = allot(offers, options_.max_replicas);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    nodes[i].ranks = {roster.size(), roster.size() + counts[i]};
    if (counts[i] > 0) roster.nodes.push_back(std::move(nodes[i]));
  }
  return roster;
}

/// Plans anew until all the machines of a plan have answered.
Roster Launcher::call_roll() {
  if (!options_.cluster) return plan_for({});
  Cluster::Impl& cluster = *options_.cluster->impl_;
  const auto answers = [this](Node& node) {
    if (node.offer.seats.front().gpu.has_value() != uses_gpus()) {
      Roster::refuse(node, uses_gpus() ? "it would train on its CPU, and the coordinator on GPUs"
                                       : "it would train on GPUs, and the coordinator on its CPU");
    }
    const auto pool = node.remote->new_pool(rpc::segment_count, attachment_, number_);
    if (pool) std::tie(node.host, node.clock_lead_ns) = std::tie(pool->host, pool->clock_lead_ns);
    return pool.has_value();
  };
  while (true) {
    known_arrivals_ = cluster.hub.arrivals();
    const Machines others = cluster.await_machines();
    Roster roster = plan_for(others);
    if (!std::ranges::all_of(std::span(roster.nodes).subspan(1), answers)) continue;
    if (const std::size_t spares = others.size() + 1 - roster.nodes.size(); spares > 0) {
      cluster.log(
          fmt::format("an update has work for only {} of the {} machines; the rest are spares",
                      roster.nodes.size(), roster.nodes.size() + spares));
    }
    return roster;
  }
}

bool Launcher::can_grow() {
  if (!options_.cluster) return false;
  const futures::Hub& hub = options_.cluster->impl_->hub;
  const std::int64_t arrivals = hub.arrivals();
  if (arrivals == known_arrivals_) return false;
  if (plan_for(hub.machines()).size() > roster_.size()) return true;
  known_arrivals_ = arrivals;
  return false;
}

rpc::Rendezvous Launcher::make_rendezvous(const Launched& launched) const {
  // Asynchronous training goes through host memory, whatever the devices are.
  if (launched.roster.nodes.size() > 1 &&
      (!uses_gpus() || std::holds_alternative<Asynchronous>(options_.sync))) {
    introduce_replicas(launched);
  }
  std::vector<Bytes> ids(uses_gpus() ? options_.comm_streams : 0);
  for (Bytes& id : ids) id = launched.pool->call(0, rpc::MakeUniqueId{}).get();
  const std::size_t default_bucket = uses_gpus() ? rpc::gpu_bucket_bytes : rpc::cpu_bucket_bytes;
  return {.replicas = launched.pool->size(),
          .unique_ids = std::move(ids),
          .timeout_ms = options_.timeout.count(),
          .bucket_bytes = options_.bucket_bytes > 0 ? options_.bucket_bytes : default_bucket,
          .reduction = options_.reduction,
          .topology = launched.roster.topology()};
}

void Launcher::introduce_replicas(const Launched& launched) const {
  const Roster& roster = launched.roster;
  const std::vector<std::vector<Bytes>> listening = roster.ask_each([&](int rank) {
    return launched.pool->call(
        rank, rpc::Listen{roster.node_of(rank).ip, roster.size(), roster.topology()});
  });
  for (int rank = 0; rank < roster.size(); ++rank) {
    rpc::NotePeers request;
    for (const std::vector<Bytes>& ports : listening) request.addresses.push_back(ports.at(rank));
    launched.pool->call(rank, request);
  }
}

void Launcher::begin_work(futures::ProcessPool& pool) {
  pool.set_timeout(call_limit(options_));
  failed_starts_ = 0;
  if (options_.cluster) options_.cluster->impl_->has_started = true;
}

/// Either end of a broken route may be the first to give up. If that is this machine, the newest
/// one is the likeliest to be the other.
void Launcher::note_failed_start(const ReplicaLost& loss) {
  if (roster_.nodes.size() < 2 || ++failed_starts_ < max_failed_starts) return;
  failed_starts_ = 0;
  const Node& blamed = roster_.node_of(loss.rank());
  (blamed.remote ? blamed : roster_.nodes.back())
      .remote->dismiss(fmt::format("the replicas failed to start {} times in a row; at last, {}",
                                   max_failed_starts, loss.what()));
}

}  // namespace lockstep
