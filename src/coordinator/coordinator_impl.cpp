#include "src/coordinator/coordinator_impl.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "src/checkpoint/experiment.hpp"
#include "src/checkpoint/sections.hpp"
#include "src/coordinator/results.hpp"

namespace lockstep {
namespace {

constexpr const char* constants_field = "frozen_weights.hash";

std::optional<LossScaling> loss_scaling_of(const CoordinatorOptions& options) {
  if (options.precision != Precision::fp16) return std::nullopt;
  const auto [initial, growth_interval, minimum] = options.loss_scaling;
  require(minimum > 0, "the lowest loss scale must be above 0, not {}", minimum);
  require(std::isfinite(initial) && initial >= minimum,
          "the first loss scale must be at least the lowest one, {}, not {}", minimum, initial);
  require_at_least("the loss scale's growth interval", growth_interval, 1);
  return options.loss_scaling;
}

Properties sync_fields_of(const Checkpoint& checkpoint) {
  Properties fields = section_of(checkpoint, "options");
  std::erase_if(fields, [](const auto& field) {
    return !field.first.starts_with("sync") && !field.first.starts_with("compression");
  });
  return fields;
}

}  // namespace

Coordinator::Impl::Impl(ModelChoice choice, CoordinatorOptions chosen)
    : model(std::move(choice)),
      options(std::move(chosen)),
      groups(options),
      loss_scaling(loss_scaling_of(options)),
      sync(SyncDriver::of(options)),
      launcher(options, model.attachment) {
  detail::refuse_in_continuation("starting a Coordinator");
  for (const auto& [name, reducer] : options.reducers) {
    require(reducer != nullptr, "the reducer of '{}' is empty", name);
  }
  start(&Launcher::launch);
}

void Coordinator::Impl::restart() { start(&Launcher::relaunch); }

void Coordinator::Impl::start(Launch launch) {
  while (true) {
    try {
      return try_start(launch);
    } catch (const MachineRefused&) {  // NOLINT(bugprone-empty-catch): the next does without it.
    } catch (const ReplicaLost& loss) {
      launcher.note_failed_start(loss);
      throw;
    }
  }
}

void Coordinator::Impl::try_start(Launch launch) {
  dispatcher_.reset();
  launched_.pool.reset();
  launcher.snapshot().release();
  launched_ = (launcher.*launch)();
  static std::atomic<std::int64_t> pools_started = 0;
  pool_number = ++pools_started;
  dispatcher_ = sync.dispatcher(pool(), last_id_);
  init();
  join();
  const std::string constants = share_constants();
  if (constants_hash_.empty()) constants_hash_ = constants;
  require_same_constants(constants, "the new replicas");
  reserve(std::max(reserved_batches_, pool().size()));
  const LossScale scale{loss_scaling ? loss_scaling->initial : 1};
  load({{.model = true}, rpc::Position{.seed = options.seed, .loss_scale = scale}});
  launcher.begin_work(pool());
}

void Coordinator::Impl::init() {
  const Roster& roster = launched_.roster;
  const std::vector<rpc::ModelOutline> models = roster.ask_each([&](int rank) {
    const ModelContext context{.config = model.config,
                               .gpu = roster.seat_of(rank).gpu,
                               .threads = roster.node_of(rank).offer.threads,
                               .initialization = random_key(options.seed, Purpose::initialization),
                               .precision = options.precision,
                               .deterministic = options.reduction == Reduction::ordered};
    return pool().call(rank, rpc::Init{model.name, context});
  });
  for (int rank = 1; rank < roster.size(); ++rank) {
    const Node& node = roster.node_of(rank);
    const std::string difference =
        arithmetic_difference({models[0].arithmetic, roster.nodes.front().offer.platform},
                              {models[rank].arithmetic, node.offer.platform});
    const bool same = futures::encode(models[rank]) == futures::encode(models[0]);
    if (node.remote && (!same || !difference.empty())) {
      Roster::refuse(node, difference.empty() ? "its model has other tensors or extensions"
                                              : "it would compute other bits, since " + difference);
    }
    require(same, "replicas 0 and {} built models with different tensors, extensions or arithmetic",
            rank);
  }
  outline = models[0];
  require(!outline.arithmetic.portable || !outline.arithmetic.name.empty(),
          "the arithmetic of the model '{}' is portable but has no name; give it one", model.name);
}

void Coordinator::Impl::join() {
  const replica::Grouping grouping = groups.assign(outline);
  if (const auto* custom = std::get_if<CustomSync>(&options.sync)) {
    require_extension("sync rule", custom->rule, outline.sync_rules);
  }
  const rpc::Join request{
      launcher.make_rendezvous(launched_),
      grouping,
      {options.sync, options.compression, options.premultiplier, options.topk_ratio},
      loss_scaling,
      profiles_replicas(),
      options.measure_noise,
      options.precision};
  launcher.snapshot().start(pool().call_all(request).get().front());
}

std::string Coordinator::Impl::share_constants(rpc::ShareConstants request) const {
  if (outline.spec.constants.empty()) return {};
  return fmt::format("{:016x}", pool().call_all(request).get().front());
}

void Coordinator::Impl::require_same_constants(const std::string& hash,
                                               std::string_view whose) const {
  require(hash == constants_hash_,
          "the frozen weights of {} are not those that the model was first built with here; they "
          "are not stored, so the model must give the same ones each time",
          whose);
}

/// The CPU's memory is not reserved, since the system promises none before it is used.
void Coordinator::Impl::reserve(int batches) {
  if (launcher.uses_gpus()) {
    dispatcher().settle();
    pool().call_all(rpc::Reserve{static_cast<std::size_t>(batches)}).get();
  }
  reserved_batches_ = std::max(reserved_batches_, batches);
}

futures::ProcessPool& Coordinator::Impl::pool() const {
  if (!launched_.pool) throw Error("there are no replicas, because they could not be restarted");
  return *launched_.pool;
}

std::vector<ReplicaInfo> Coordinator::Impl::replicas() const {
  std::ignore = pool();
  return launched_.describe();
}

std::vector<std::int64_t> Coordinator::Impl::clock_leads() const {
  std::vector<std::int64_t> leads;
  for (const Node& node : launched_.roster.nodes) leads.resize(node.ranks.end, node.clock_lead_ns);
  return leads;
}

Dispatcher& Coordinator::Impl::dispatcher() const {
  std::ignore = pool();
  return *dispatcher_;
}

futures::ProcessPool& Coordinator::Impl::pool_with_mean() const {
  if (sync.local_weights) dispatcher().show_mean();
  return pool();
}

bool Coordinator::Impl::profiles_replicas() const {
  return options.profiler != nullptr && (options.profiler->times_gpus() || !launcher.uses_gpus());
}

Checkpoint Coordinator::Impl::save(replica::StateParts parts) {
  dispatcher().settle();
  if (parts.optimizer && share_constants({.only_check = true}) != constants_hash_) {
    throw Error(
        "the model has written to its frozen weights, which no checkpoint holds; keep what "
        "changes in a buffer");
  }
  const std::vector<rpc::SaveReply> replies = pool().call_all(rpc::SaveCheckpoint{parts}).get();
  const rpc::Position& position = replies[0].position;
  for (std::size_t rank = 1; rank < replies.size(); ++rank) {
    if (replies[rank].checksum == replies[0].checksum) continue;
    throw Error(
        fmt::format("after update {}, the weights of {} differ from those of replica 0; either "
                    "the model writes to its parameters, or a GPU is faulty",
                    position.updates.attempted, name_of(replicas()[rank])));
  }
  remote_shares().fetch(parts);
  remote_shares().release();
  Checkpoint checkpoint = launcher.snapshot().receive(parts);
  checkpoint.seed = position.seed;
  checkpoint.updates = position.updates;
  checkpoint.loss_scale = position.loss_scale;
  checkpoint.sections = {{"options", option_fields()}, {"platform", platform_fields()}};
  return checkpoint;
}

Properties Coordinator::Impl::option_fields() const {
  constexpr std::array precisions{"fp32", "bf16", "fp16", "tf32"};
  Properties all = groups.fields();
  all.insert(sync.fields.begin(), sync.fields.end());
  all["precision"] = precisions.at(static_cast<std::size_t>(options.precision));
  all["reduction"] = options.reduction == Reduction::fast ? "fast" : "ordered";
  if (!constants_hash_.empty()) all[constants_field] = constants_hash_;
  if (loss_scaling) {
    // The minimum only decides when a run gives up, so a resumed run may have another.
    all["loss_scaling.initial"] = fmt::to_string(loss_scaling->initial);
    all["loss_scaling.growth_interval"] = fmt::to_string(loss_scaling->growth_interval);
  }
  return all;
}

Properties Coordinator::Impl::platform_fields() const {
  Properties all = launched_.roster.nodes.front().offer.platform;
  all["lockstep"] = LOCKSTEP_VERSION;
  all.merge(arithmetic_fields(outline.arithmetic));
  if (!sync.fields.empty()) all["replicas"] = std::to_string(pool().size());
  if (rounds(options.compression)) {
    all["premultiplier"] = fmt::to_string(options.premultiplier);
  }
  return all;
}

rpc::LoadCheckpoint Coordinator::Impl::stage(const Checkpoint& checkpoint) {
  if (const auto hash = section_of(checkpoint, "options").extract(constants_field)) {
    require_same_constants(hash.mapped(), "the checkpoint");
  }
  // The local state of another strategy means nothing under this one.
  const bool local = !checkpoint.replicas.empty() && sync_fields_of(checkpoint) == sync.fields;
  const bool noise = options.measure_noise && !checkpoint.noise.empty();
  launcher.snapshot().send({&checkpoint.model, &checkpoint.optimizer,
                            local ? &checkpoint.replicas : nullptr,
                            noise ? &checkpoint.noise : nullptr});
  return {{.model = true, .optimizer = true, .sync = local, .noise = noise},
          rpc::Position{checkpoint.seed, checkpoint.updates, checkpoint.loss_scale}};
}

void Coordinator::Impl::load(const rpc::LoadCheckpoint& request) {
  dispatcher().abandon_update();
  dispatcher().settle();
  remote_shares().deliver(request.parts);
  pool().call_all(request).get();
  remote_shares().release();
  launcher.snapshot().release();
}

}  // namespace lockstep
