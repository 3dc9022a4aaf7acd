#include <fmt/format.h>
#include <malloc.h>

#include <cstdio>
#include <cstdlib>
#include <ranges>

#include "futures/worker.hpp"
#include "lockstep/model.hpp"
#include "replica/backend/backend.hpp"
#include "replica/backend/cpu/kernels.hpp"
#include "replica/backend/network/network.hpp"
#include "replica/calls/all_reduce_trial.hpp"
#include "replica/calls/replica.hpp"

namespace lockstep {
namespace replica {
namespace {

template <class Map>
std::vector<std::string> names_in(const Map& map) {
  return {std::views::keys(map).begin(), std::views::keys(map).end()};
}

/// A replica process from its first call to its last. It builds the model in `init` and the
/// `Replica` in `join`, which then answers the rest.
class Service {
 public:
  Service(futures::Worker& worker, const ModelRegistry& models) : worker_(worker), models_(models) {
    server_.on<rpc::Inspect>(inspect);
    server_.on<rpc::MakeUniqueId>([](const rpc::MakeUniqueId&) { return make_unique_id(); });
    route(&Service::open_device, &Service::init, &Service::join, &Service::try_all_reduce);
    route(&Service::listen, &Service::note_peers, &Service::release_snapshot, &Replica::list_share,
          &Replica::read_share, &Replica::write_share);
    route(&Replica::share_constants, &Replica::reserve, &Replica::set_seed,
          &Replica::save_checkpoint, &Replica::load_checkpoint, &Replica::take_spans);
    route(&Replica::prepare_batch, &Replica::begin_update, &Replica::forward, &Replica::update,
          &Replica::zero_grad, &Replica::check_overflow);
    route(&Replica::evaluate, &Replica::evaluate_set, &Replica::call_one, &Replica::call_all,
          &Replica::swap_average, &Replica::show_mean);
  }

  void run() { worker_.serve(server_); }

 private:
  void route(auto... verbs) { (answer_with(verbs), ...); }

  template <class Call>
  void answer_with(typename Call::Reply (Replica::*verb)(const Call&)) {
    server_.on<Call>([this, verb](const Call& request) {
      if (!replica_) throw Error("this replica has not joined the others yet");
      return (*replica_.*verb)(request);
    });
  }

  template <class Call>
  void answer_with(typename Call::Reply (Service::*verb)(const Call&)) {
    server_.on<Call>([this, verb](const Call& request) { return (this->*verb)(request); });
  }

  static Machine inspect(const rpc::Inspect& request) {
    Machine machine{.cpu_isas = cpu_isas()};
    cap_cpu_isa(request.cpu_isa);
    machine.instruction_set = cpu::instruction_set();
    inspect_cuda(machine);
    return machine;
  }

  std::string open_device(const rpc::OpenDevice& request) {
    cap_cpu_isa(request.cpu_isa);
    backend_ = request.gpu ? cuda_backend(*request.gpu) : cpu_backend();
    return backend_.device->hardware();
  }

  rpc::ModelOutline init(const rpc::Init& request) {
    const auto factory = models_.find(request.model);
    if (factory == models_.end()) {
      throw UsageError(fmt::format("no model is named '{}'; serve_if_replica was given: {}",
                                   request.model, fmt::join(names_in(models_), ", ")));
    }
    model_ = factory->second(request.context);
    if (!model_) throw UsageError(fmt::format("the factory of '{}' gave no model", request.model));
    if (!request.context.gpu) {
      backend_ = cpu_backend(
          {request.context.threads, std::bind_front(&Model::parallel_for, model_.get())});
    }
    const Extensions extensions = model_->extensions();
    return {Layout(model_->spec()).spec,        names_in(extensions.calls),
            names_in(extensions.optimizers),    names_in(extensions.sync_rules),
            extensions.evaluate_set != nullptr, model_->arithmetic()};
  }

  std::vector<Bytes> listen(const rpc::Listen& request) {
    network_ = gloo_network(
        request.ip,
        {.rank = worker_.rank(), .size = request.replicas, .topology = request.topology});
    return network_->addresses();
  }

  void note_peers(const rpc::NotePeers& request) { peers_ = request.addresses; }

  void release_snapshot(const rpc::ReleaseSnapshot& /*request*/) { snapshot_.value().clear(); }

  SnapshotIndex join(const rpc::Join& request) {
    snapshot_.emplace(futures::Worker::segment(rpc::snapshot_segment));
    std::unique_ptr<Communicator> communicator = connect(request.rendezvous);
    try {
      replica_ = std::make_unique<Replica>(*backend_.device, std::move(communicator),
                                           std::move(model_), *snapshot_, request);
    } catch (const OutOfDeviceMemory&) {
      // No peer is waiting by now. A lost replica would be started again, to the same end.
      throw futures::FailedAfterCollective(std::current_exception());
    }
    return replica_->snapshot_index();
  }

  std::vector<double> try_all_reduce(const rpc::TryAllReduce& request) {
    return replica::try_all_reduce(*backend_.device, *connect(request.rendezvous), request);
  }

  [[nodiscard]] std::unique_ptr<Communicator> connect(const rpc::Rendezvous& rendezvous) {
    shared_.emplace(futures::Worker::segment(rpc::exchange_segment));
    const std::chrono::milliseconds timeout(rendezvous.timeout_ms);
    const ProcessGroup group{worker_.rank(),
                             rendezvous.replicas,
                             &*shared_,
                             &worker_.abort_flag(),
                             timeout,
                             std::max(timeout, rpc::least_start_up_time),
                             rendezvous.topology,
                             network_.get()};
    if (network_) network_->connect(peers_, group);
    return backend_.connect(group, rendezvous.unique_ids);
  }

  futures::Worker& worker_;
  const ModelRegistry& models_;
  futures::Server server_;
  std::optional<SegmentMemory> shared_;  ///< A probe of the machine has no segments.
  std::optional<futures::SharedSegment> snapshot_;
  std::unique_ptr<Network> network_;
  std::vector<Bytes> peers_;
  Backend backend_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Replica> replica_;
};

/// Each batch frees and allocates much the same large blocks. By default glibc hands those back to
/// the system, and the next batch pays a page fault for every 4 KiB of them.
void keep_freed_memory() {
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);
}

}  // namespace
}  // namespace replica

void serve_if_replica(int argc, char** argv, const ModelRegistry& models) {
  const std::unique_ptr<futures::Worker> worker = futures::Worker::attach(argc, argv);
  if (!worker) return;
  replica::keep_freed_memory();
  replica::Service(*worker, models).run();
  // The rest of main() and the static destructors belong to the coordinator's process.
  std::fflush(nullptr);
  std::_Exit(0);
}

}  // namespace lockstep
