// A replica's `Model`, whose work is done by lockstep/_replica/model.py.

#include <thread>

#include "python/binding/conversion/records.hpp"
#include "python/binding/conversion/tensors.hpp"
#include "python/binding/parts.hpp"

namespace lockstep::python {
namespace {

using namespace nb::literals;

/// Unlike an `nb::object`, a `std::function` can be copied and destroyed without Python's lock.
template <class Result>
using Later = std::function<Result()>;

class OutOfMemory final : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  Error message_;
};

/// Runs `function` under Python's lock. What Python raises comes out with its traceback.
template <class Function>
auto in_python(Function function) {
  const nb::gil_scoped_acquire locked;
  try {
    return function();
  } catch (const nb::python_error& error) {
    const nb::object explain = nb::module_::import_("lockstep._replica.failures").attr("explain");
    const auto [text, lacks_memory] =
        nb::cast<std::pair<std::string, bool>>(explain(error.value()));
    if (lacks_memory) throw OutOfMemory(text);
    throw Error(text);
  }
}

template <class Address>
nb::list views_of(const std::vector<Address>& addresses, const std::vector<TensorSpec>& specs,
                  std::optional<int> gpu) {
  nb::list views;
  for (std::size_t i = 0; i < specs.size(); ++i) views.append(view_of(addresses[i], specs[i], gpu));
  return views;
}

class PythonModel final : public Model {
 public:
  PythonModel(nb::object model, std::optional<int> gpu) : model_(std::move(model)), gpu_(gpu) {
    const auto specs = [&](const char* kind) {
      return nb::cast<std::vector<TensorSpec>>(model_.attr("specs")(kind));
    };
    spec_ = {specs("trainable"), specs("buffers"), /*lends_gradients=*/true, specs("frozen")};
    arithmetic_.name = nb::cast<std::string>(model_.attr("arithmetic"));
  }

  ~PythonModel() override {
    const nb::gil_scoped_acquire locked;
    model_.reset();
    gradient_views_.clear();
  }

  [[nodiscard]] ModelSpec spec() const override { return spec_; }
  [[nodiscard]] Arithmetic arithmetic() const override { return arithmetic_; }

  void initialize(const ModelMemory& host) override {
    in_python([&] {
      model_.attr("initialize")(views_of(host.parameters, spec_.parameters, std::nullopt),
                                views_of(host.buffers, spec_.buffers, std::nullopt));
    });
  }

  void initialize_constants(const std::vector<std::byte*>& device) override {
    in_python([&] { model_.attr("initialize_frozen")(views_of(device, spec_.constants, gpu_)); });
  }

  void bind(const ModelMemory& device) override {
    in_python([&] {
      model_.attr("bind")(views_of(device.parameters, spec_.parameters, gpu_),
                          views_of(device.buffers, spec_.buffers, gpu_),
                          views_of(device.constants, spec_.constants, gpu_));
    });
  }

  std::any prepare(ByteView batch) override {
    return in_python([&] {
      return nb::cast<Later<nb::object>>(
          model_.attr("prepare")(nb::bytes(batch.data(), batch.size())));
    });
  }

  PassResult forward(const std::any& batch, const PassContext& pass,
                     Gradients& gradients) override {
    return in_python([&] {
      return result_of(model_.attr("forward")(loaded(batch), pass.key.bits, pass.objective,
                                              nb::cast(gradients, nb::rv_policy::reference),
                                              views_in(gradients)));
    });
  }

  PassResult evaluate(const std::any& batch, const PassContext& pass) override {
    return in_python([&] {
      return result_of(model_.attr("evaluate")(loaded(batch), pass.key.bits, pass.objective));
    });
  }

  Extensions extensions() override {
    const auto call = [this](ByteView request, Peers& /*peers*/) {
      return in_python([&] {
        return nb::cast<Bytes>(model_.attr("call")(nb::bytes(request.data(), request.size())));
      });
    };
    return {.calls = {{pickled_call, call}}};
  }

  /// PyTorch does not lend its threads, and these are started only for long arrays.
  void parallel_for(int count, const std::function<void(int)>& task) override {
    std::vector<std::jthread> others;
    for (int i = 1; i < count; ++i) others.emplace_back(std::cref(task), i);
    task(0);
  }

 private:
  static nb::object loaded(const std::any& batch) {
    return std::any_cast<const Later<nb::object>&>(batch)();
  }

  static PassResult result_of(const nb::object& outcome) {
    return {{.sample_size = nb::cast<std::int64_t>(outcome.attr("sample_size"))},
            [read = nb::cast<Later<nb::tuple>>(outcome.attr("read"))](BatchResult& result) {
              in_python([&] {
                const nb::tuple values = read();
                result.loss = nb::cast<double>(values[0]);
                result.metrics = nb::cast<Metrics>(values[1]);
                result.gathered = nb::cast<decltype(result.gathered)>(values[2]);
              });
            }};
  }

  /// The batches' gradients go to the same few arrays, and a view is not free.
  nb::handle views_in(Gradients& gradients) {
    std::vector<float*> addresses(spec_.parameters.size());
    for (std::size_t i = 0; i < addresses.size(); ++i) addresses[i] = gradients.of(i);
    nb::object& views = gradient_views_[addresses];
    if (!views) views = views_of(addresses, spec_.parameters, gpu_);
    return views;
  }

  nb::object model_;
  std::optional<int> gpu_;
  ModelSpec spec_;
  Arithmetic arithmetic_;
  std::map<std::vector<float*>, nb::object> gradient_views_;
};

void serve(std::string flag, const std::function<nb::object(ModelContext)>& build) {
  const auto factory = [&](const ModelContext& context) {
    return in_python([&] { return std::make_unique<PythonModel>(build(context), context.gpu); });
  };
  std::array<char*, 2> arguments{nullptr, flag.data()};
  serve_if_replica(arguments.size(), arguments.data(), {{model_name, factory}});
}

}  // namespace

void bind_replica(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorSpec").def(nb::init<std::string, Shape, DType>());
  nb::class_<Gradients>(module, "Gradients")
      .def_prop_ro("loss_scale", &Gradients::loss_scale)
      .def("announce", &Gradients::announce)
      .def("mark_unused", &Gradients::mark_unused);
  using Context = ModelContext;
  record<Context>(module, "ModelContext", "What a replica builds its model from.",
                  field("job", &Context::config), field("gpu", &Context::gpu),
                  field("threads", &Context::threads),
                  Field{"key", [](const Context& context) { return context.initialization.bits; }},
                  field("precision", &Context::precision),
                  field("deterministic", &Context::deterministic));
  module.def("serve", serve, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace lockstep::python
