#include "apps/cli/train/sync_flags.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::cli {
namespace {

GossipGraph graph_named(const std::string& name) {
  if (name == "ring") return GossipGraph::ring;
  return name == "complete" ? GossipGraph::complete : GossipGraph::exponential;
}

}  // namespace

void SyncFlags::declare(Flags& flags) {
  flags.choice("sync", sync, {"allreduce", "local", "gossip", "async"},
               "Only allreduce gives the same bits on any number of replicas");
  flags.number("sync-freq", sync_freq, Bounds::at_least(1),
               "Updates between two means, for local and gossip");
  flags.choice("gossip-graph", gossip_graph, {"ring", "exponential", "complete"},
               "Whom a replica takes its mean with");
  flags.toggle("gossip-async", gossip_async, "Let the weights travel during the next update");
  flags.number("max-staleness", max_staleness, Bounds::at_least(0),
               "For async, the most updates that may land while one is under way");
  flags.choice("compress", compress, {"none", "fp16", "bf16"}, "Exchange in half precision");
  flags.number("premultiplier", premultiplier, Bounds::above_zero(),
               "Scales what is compressed, to keep it in range");
}

void SyncFlags::check(const Flags& flags) const {
  const auto only_with = [&](const char* flag, bool used, const char* needed) {
    if (flags.given(flag) && !used) {
      throw UsageError(fmt::format("--{} has no effect without {}", flag, needed));
    }
  };
  only_with("sync-freq", sync == "local" || sync == "gossip", "--sync local or --sync gossip");
  only_with("gossip-graph", sync == "gossip", "--sync gossip");
  only_with("gossip-async", sync == "gossip", "--sync gossip");
  only_with("max-staleness", sync == "async", "--sync async");
  only_with("premultiplier", compress != "none", "--compress");
}

void SyncFlags::apply(CoordinatorOptions& options) const {
  if (sync == "local") options.sync = LocalSgd{sync_freq};
  if (sync == "gossip") options.sync = Gossip{sync_freq, graph_named(gossip_graph), gossip_async};
  if (sync == "async") {
    options.sync = Asynchronous{max_staleness};
    // A replica takes a whole update, so it is the bound that limits how many have work.
    options.max_replicas = std::min(max_staleness, 1024) + 1;
  }
  if (compress == "fp16") options.compression = Compression::fp16;
  if (compress == "bf16") options.compression = Compression::bf16;
  options.premultiplier = premultiplier;
}

std::string SyncFlags::caveat() const {
  if (sync == "async") return "with --sync async, the same command can end in other weights";
  if (sync == "allreduce" && compress == "none") return "";
  return fmt::format("with {}, the weights depend on the number of replicas",
                     sync == "allreduce" ? "--compress" : "--sync " + sync);
}

}  // namespace lockstep::cli
