#include "python/binding/coordinator.hpp"

#include <shared_mutex>

#include "python/binding/conversion/tensors.hpp"
#include "python/binding/parts.hpp"

namespace lockstep::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;

/// The section of a checkpoint that is for the user's own loop.
constexpr const char* loop_section = "loop";

/// A `Future` of any type. Any threads may wait, also after one of them has taken the result.
struct Pending {
  template <class T>
  explicit Pending(Future<T> given) {
    const auto future = std::make_shared<Future<T>>(std::move(given));
    const auto mutex = std::make_shared<std::shared_mutex>();
    wait = [future, mutex](double seconds) {
      const std::shared_lock waiting(*mutex);
      return !future->valid() || future->wait_for(std::chrono::duration<double>(seconds));
    };
    take = [future, mutex] {
      std::unique_lock alone(*mutex);
      Future<T> ready = std::move(*future);
      alone.unlock();
      return nb::cast(ready.get());
    };
  }

  std::function<bool(double seconds)> wait;
  std::function<nb::object()> take;
};

/// A method of `Replicas` from a function of its coordinator.
template <class Result, class... Arguments>
auto method(Result (*function)(Coordinator&, Arguments...)) {
  return [function](Replicas& self, Arguments... arguments) {
    return self.use([&](Coordinator& replicas) {
      return function(replicas, std::forward<Arguments>(arguments)...);
    });
  };
}

PreparedBatches prepare_batch(Coordinator& replicas, std::vector<Batch> batches) {
  return replicas.prepare_batches(std::move(batches));
}

Pending forward(Coordinator& replicas, const PreparedBatches& batches,
                const std::string& objective) {
  return Pending(replicas.forward(batches, objective));
}

Pending update(Coordinator& replicas, std::vector<std::string> groups,
               std::map<std::string, double> lrs, double lr_scale,
               std::optional<double> grad_denom) {
  return Pending(replicas.update_async({.groups = std::move(groups),
                                        .lrs = std::move(lrs),
                                        .lr_scale = lr_scale,
                                        .grad_denom = grad_denom}));
}

Pending call(Coordinator& replicas, int rank, Bytes request) {
  return Pending(replicas.call(rank, pickled_call, std::move(request)));
}

Pending call_all(Coordinator& replicas, Bytes request) {
  return Pending(replicas.call_all(pickled_call, std::move(request)));
}

// Of the calls that wait, only these three leave the coordinator whole if they are interrupted.

std::vector<Bytes> map(Coordinator& replicas, const std::vector<Bytes>& requests, Weights weights) {
  const WaitHook signals = handling_signals();
  return replicas.map(pickled_call, requests, {.weights = weights});
}

BatchResult evaluate(Coordinator& replicas, std::vector<Batch> batches, Weights weights,
                     const std::string& objective) {
  const WaitHook signals = handling_signals();
  return replicas.evaluate(std::move(batches), weights, objective);
}

void zero_grad(Coordinator& replicas) {
  const WaitHook signals = handling_signals();
  replicas.zero_grad();
}

void save_checkpoint(Coordinator& replicas, const Path& directory, Properties loop) {
  Checkpoint checkpoint = replicas.save_checkpoint();
  checkpoint.sections[loop_section] = std::move(loop);
  write_checkpoint(directory, checkpoint);
}

Properties load_checkpoint(Coordinator& replicas, const Path& directory, bool restart) {
  Checkpoint checkpoint = read_checkpoint(directory);
  restart ? replicas.restart(checkpoint) : replicas.load_checkpoint(checkpoint);
  return checkpoint.sections[loop_section];
}

}  // namespace

WaitHook handling_signals() {
  return WaitHook([] {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

ModelChoice python_model(const JobAddress& job) {
  // The size of a pickle can change from one start to the next, so it cannot be what tells the
  // model.
  return {model_name, job.second, {{"framework", "pytorch"}}, job.first};
}

Replicas::Replicas(const JobAddress& job, const CoordinatorOptions& options,
                   const std::optional<ClusterOptions>& cluster) {
  const nb::gil_scoped_release unlocked;
  const WaitHook signals = handling_signals();
  owned_ = std::make_unique<Coordinator>(python_model(job), on_cluster(options, cluster));
  coordinator_ = owned_.get();
}

void Replicas::close() {
  const std::unique_ptr<Replicas, EndTurn> turn = take_turn();
  end();
}

std::unique_ptr<Replicas, Replicas::EndTurn> Replicas::take_turn() {
  if (busy_.exchange(true)) {
    throw UsageError(
        "this Coordinator is in the middle of another call; use it from one thread at a time");
  }
  return std::unique_ptr<Replicas, EndTurn>(this);
}

void Replicas::end() noexcept {
  coordinator_ = nullptr;
  if (!owned_) return;
  const nb::gil_scoped_release unlocked;
  owned_.reset();
}

void bind_coordinator(nb::module_& module) {
  nb::class_<Pending>(module, "Pending")
      .def(
          "wait", [](const Pending& self, double seconds) { return self.wait(seconds); },
          nb::call_guard<nb::gil_scoped_release>())
      .def("take", [](const Pending& self) { return self.take(); });
  nb::class_<PreparedBatches>(
      module, "PreparedBatches",
      "Batches on their way to the replicas, for one `Coordinator.forward`.")
      .def("__len__", &PreparedBatches::size);

  nb::class_<Replicas>(module, "Replicas")
      .def(nb::init<const JobAddress&, const CoordinatorOptions&,
                    const std::optional<ClusterOptions>&>(),
           "job"_a, "options"_a, "cluster"_a.none())
      .def("close", &Replicas::close)
      .def("initialization_key", method(+[](Coordinator& replicas) {
             return random_key(replicas.options().seed, Purpose::initialization).bits;
           }))
      .def("describe", method(+[](Coordinator& replicas) { return replicas.replicas(); }))
      .def("prepare_batch", method(prepare_batch))
      .def("forward", method(forward))
      .def("update", method(update), "groups"_a, "lrs"_a, "lr_scale"_a, "grad_denom"_a.none())
      .def("call", method(call))
      .def("call_all", method(call_all))
      .def("map", method(map))
      .def("evaluate", method(evaluate))
      .def("zero_grad", method(zero_grad))
      .def("save_checkpoint", method(save_checkpoint))
      .def("load_checkpoint", method(load_checkpoint), "directory"_a, "restart"_a)
      .def("resize", method(+[](Coordinator& replicas, int count) { replicas.resize(count); }))
      .def("model_state",
           [](Replicas& self, Weights weights) {
             return hand_over(
                 self.use([&](Coordinator& replicas) { return replicas.model_state(weights); }));
           })
      .def("set_model_state", [](Replicas& self, const GivenTensors& tensors) {
        const TensorMap state = copy_of(tensors);
        self.use([&](Coordinator& replicas) { replicas.set_model_state(state); });
      });
}

}  // namespace lockstep::python
