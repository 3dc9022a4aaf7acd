#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <functional>

#include "apps/transformer/kernels/kernels.hpp"
#include "lockstep/error.hpp"

namespace lockstep::transformer {
namespace {

using Tensors = std::vector<at::Tensor>;
using Operation = std::function<at::Tensor(const Kernels&, const Tensors& inputs)>;

/// As a share of the largest value. Rounding stays well below this, and a wrong index well above.
double tolerance_for(at::ScalarType type) {
  if (type == at::kFloat && !allows_tf32()) return 5e-4;
  return type == at::kBFloat16 ? 5e-2 : 1e-2;
}

at::Tensor noise(at::IntArrayRef shape, std::uint64_t seed) {
  return at::randn(shape, at::make_generator<at::CPUGeneratorImpl>(seed));
}

/// The result and, if it has them, each input's gradient, as floats on the CPU.
Tensors differentiate(const Operation& operation, const Kernels& kernels, Tensors inputs) {
  for (at::Tensor& input : inputs) input = input.detach().requires_grad_();
  Tensors results{operation(kernels, inputs)};
  if (results[0].requires_grad()) {
    results[0].backward(noise(results[0].sizes(), 0).to(results[0].options()));
    for (const at::Tensor& input : inputs) results.push_back(input.grad());
  }
  for (at::Tensor& result : results) result = result.detach().to(at::kCPU, at::kFloat);
  return results;
}

/// Something that depends on each of the two.
at::Tensor both(const Hidden& x) {
  return x.exact + 2 * (x.rounded.defined() ? x.rounded : x.exact);
}

class Checker {
 public:
  Checker(const Kernels& kernels, at::Device device, at::ScalarType type)
      : kernels_(kernels), device_(device), type_(type) {}

  void attention(const Offsets& sources, const Offsets& targets, std::int64_t head_width,
                 DropoutMask mask) {
    const std::int64_t width = 2 * head_width;
    for (const bool causal : {false, true}) {
      check("self-attention", {input(targets.back(), 3 * width)},
            [&](const Kernels& with, const Tensors& in) {
              return with.attention({in[0]}, {targets, targets, 2, causal}, mask);
            });
    }
    check("cross-attention", {input(targets.back(), width), input(sources.back(), 2 * width)},
          [&](const Kernels& with, const Tensors& in) {
            return with.attention({in[0], in[1]}, {targets, sources, 2}, mask);
          });
  }

  /// One token is frequent enough for its gradient to be added in parts.
  void embedding() {
    InputTokens tokens;
    for (int row = 0; row < 70; ++row) {
      tokens.tokens.push_back(row % 2 == 0 ? 7 : row % 40);
      tokens.positions.push_back(row % 9);
    }
    tokens.tokens[9] = InputTokens::start;
    check("embedding", {weights(50, 24)}, [&](const Kernels& with, const Tensors& in) {
      const at::Tensor constants = noise({10, 24}, 0).to(in[0].device());
      return both(with.embed({in[0], constants, 3, constants[9]}, tokens, {0.1, 2}, type_));
    });
  }

  void layers(std::int64_t width) {
    // Whole numbers and a half, so that no rounding takes a sum to the other side of zero.
    const auto whole = [&](std::int64_t rows, std::int64_t columns) {
      return (4 * weights(rows, columns)).round();
    };
    check("rectified layer",
          {whole(33, 24).to(kernels_.tensor_type(type_)), whole(width, 24), whole(1, width) + 0.5},
          [](const Kernels& with, const Tensors& in) {
            return with.dropout(with.linear(in[0], {in[1], in[2]}, true), {0.2, 3});
          });
    check("sublayer",
          {input(33, 24), weights(width, 24), weights(1, width), weights(33, width),
           weights(1, width), weights(1, width)},
          [](const Kernels& with, const Tensors& in) {
            const Affine norm{in[4], in[5]};
            const Hidden pre = with.add_and_norm(in[0], {in[1], in[2]}, {0.2, 5},
                                                 with.layer_norm(in[3], norm), norm);
            return both(with.add_and_norm(in[0], {in[1], in[2]}, {0.3, 1}, {pre.exact}, norm)) +
                   pre.sum;
          });
  }

  void output(std::int64_t classes) {
    const Tensors inputs{input(40, 16), weights(classes, 16)};
    const auto layer_of = [classes](const Tensors& in) {
      return OutputLayer{in[1], noise({classes}, 0).to(in[0].device())};
    };
    check("output loss", inputs, [&](const Kernels& with, const Tensors& in) {
      const at::Tensor labels = at::arange(40, in[0].options().dtype(at::kLong)) * 15;
      const Losses losses = with.output_loss(in[0], layer_of(in), {labels, 0.1});
      return at::stack({losses.smoothed, losses.nll});
    });
    check("loss of two passes and a teacher", inputs, [&](const Kernels& with, const Tensors& in) {
      const at::Tensor taught = at::arange(60, in[0].options().dtype(at::kLong)).view({20, 3}) * 9;
      const at::Tensor logs = std::get<0>(noise({20, 3}, 1).sort(1, /*descending=*/true));
      const Targets targets{
          taught.select(1, 1).contiguous(), 0.1, 1.5, 0.4, {logs.to(in[0].device()), taught}};
      return with.output_loss(in[0], layer_of(in), targets).smoothed;
    });
    check("search for the best classes", inputs, [&](const Kernels& with, const Tensors& in) {
      const at::NoGradGuard no_grad;
      const auto [values, best] = with.best_classes(in[0], layer_of(in), 5);
      // Rounding may swap two classes, but each must be about as likely as its place says.
      return at::cat({values, log_probabilities(in[0], layer_of(in)).gather(1, best)});
    });
  }

 private:
  at::Tensor input(std::int64_t rows, std::int64_t width) {
    return noise({rows, width}, ++seed_).to(device_, type_).to(kernels_.tensor_type(type_));
  }

  /// In 32 bits, with values that the type can hold. One row gives a vector.
  at::Tensor weights(std::int64_t rows, std::int64_t width) {
    return (input(rows, width).to(at::kFloat) / 4).squeeze(0);
  }

  /// Says what is wrong, if anything. The reference runs on the CPU, in 32 bits.
  [[nodiscard]] std::string compare(const Operation& operation, const Tensors& inputs) const {
    Tensors exact;
    for (const at::Tensor& each : inputs) exact.push_back(each.to(at::kCPU, at::kFloat));
    const Tensors expected = differentiate(operation, reference_kernels(), exact);
    const Tensors actual = differentiate(operation, kernels_, inputs);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const auto error =
          ((actual.at(i) - expected[i]).abs().max() / expected[i].abs().max()).item<double>();
      if (error <= tolerance_for(type_)) continue;
      return c10::str(i == 0 ? "its result" : "a gradient", " is off by ", 100 * error, "%");
    }
    return "";
  }

  void check(const char* name, const Tensors& inputs, const Operation& operation) const {
    std::string problem;
    try {
      problem = compare(operation, inputs);
    } catch (const c10::Error& error) {
      problem = error.what_without_backtrace();
    } catch (const Error& error) {
      problem = error.what();
    }
    if (problem.empty()) return;
    throw Error(c10::str("the fused ", name, " fails its check on this device: ", problem,
                         "; use --kernels reference"));
  }

  const Kernels& kernels_;
  at::Device device_;
  at::ScalarType type_;
  std::uint64_t seed_ = 0;
};

}  // namespace

void check_kernels(const Kernels& kernels, at::Device device, at::ScalarType type,
                   std::int64_t head_width) {
  Checker check(kernels, device, type);
  // Short sentences and long ones may take different kernels, and so may odd widths.
  check.attention({0, 1, 8, 43}, {0, 5, 6, 40}, head_width, {0.2, 4});
  check.attention({0, 3, 190}, {0, 2, 187}, head_width, {});
  check.embedding();
  for (const std::int64_t width : {37, 40}) check.layers(width);
  for (const std::int64_t classes : {601, 2'408}) check.output(classes);
}

}  // namespace lockstep::transformer
