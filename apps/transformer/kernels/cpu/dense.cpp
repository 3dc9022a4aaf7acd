#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cpu/operations.hpp"

namespace lockstep::transformer::cpu {
namespace {

/// The rows that one thread takes at a time.
constexpr std::int64_t band_rows = 256;

std::int64_t band_count(const at::Tensor& matrix) { return at::divup(matrix.size(0), band_rows); }

template <class Visit>
void for_each_band(const at::Tensor& matrix, Visit visit) {
  at::parallel_for(0, band_count(matrix), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const std::int64_t first = i * band_rows;
      visit(simd::Band{first, std::min(first + band_rows, matrix.size(0)), matrix.size(1)});
    }
  });
}

/// Sums of a matrix's columns, apart for each band, so that threads share nothing.
class ColumnSums {
 public:
  explicit ColumnSums(const at::Tensor& matrix)
      : width_(matrix.size(1)), sums_(band_count(matrix) * width_) {}

  [[nodiscard]] float* of(const simd::Band& band) {
    return &sums_[band.begin / band_rows * width_];
  }

  /// Returns `GradientSum::rest`.
  [[nodiscard]] at::Tensor add_to(const at::Tensor& parameter) const {
    const GradientSum gradient(parameter);
    auto* total = gradient->data_ptr<float>();
    for (std::size_t first = 0; first < sums_.size(); first += width_) {
      std::transform(total, total + width_, &sums_[first], total, std::plus());
    }
    return gradient.rest();
  }

 private:
  std::int64_t width_;
  std::vector<float> sums_;
};

at::Tensor product(const at::Tensor& a, const at::Tensor& b) {
  at::Tensor result = a.new_empty({a.size(0), b.size(1)});
  multiply(a, b, result);
  return result;
}

/// From the gradient of x * weight^T. Returns `GradientSum::rest`.
at::Tensor add_weight_gradient(const at::Tensor& incoming, const at::Tensor& x,
                               const at::Tensor& weight) {
  const GradientSum gradient(weight);
  multiply(incoming.t(), x, *gradient, 1);
  return gradient.rest();
}

struct Dense : Function<Dense> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, bool rectified) {
    at::Tensor y = product(x, weight.t());
    for_each_band(y, [&](const simd::Band& band) {
      simd::add_bias(band, bias.const_data_ptr<float>(), rectified, rows_of(y));
    });
    context->save_for_backward({x, weight, bias, rectified ? y : at::Tensor()});
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, weight, bias, y] = saved_tensors<4>(context);
    const at::Tensor incoming = gradients[0].contiguous();
    const at::Tensor passed = y.defined() ? at::empty_like(incoming) : incoming;
    const simd::Rows rectified = y.defined() ? rows_of(y) : simd::Rows();
    ColumnSums sums(incoming);
    for_each_band(incoming, [&](const simd::Band& band) {
      simd::add_bias_backward(band, rows_of(incoming), rectified, rows_of(passed), sums.of(band));
    });
    return {product(passed, weight), add_weight_gradient(passed, x, weight), sums.add_to(bias), {}};
  }
};

struct AddAndNorm : Function<AddAndNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const at::Tensor& residual,
                            const at::Tensor& gain, const at::Tensor& shift, DropoutMask mask) {
    const at::Tensor normal = product(x, weight.t());
    TORCH_CHECK(residual.sizes() == normal.sizes(), "the residual has another shape");
    const at::Tensor scales = x.new_empty(x.size(0));
    at::Tensor y = at::empty_like(normal);
    const simd::Norm norm = norm_of(mask, gain, normal, scales);
    for_each_band(y, [&](const simd::Band& band) {
      simd::add_and_norm(band, norm, bias.const_data_ptr<float>(), rows_of(residual),
                         shift.const_data_ptr<float>(), rows_of(y));
    });
    context->save_for_backward({x, weight, bias, gain, shift, normal, scales});
    Saved<DropoutMask>::store(context, mask);
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [x, weight, bias, gain, shift, normal, scales] = saved_tensors<7>(context);
    const simd::Norm norm = norm_of(Saved<DropoutMask>::load(context), gain, normal, scales);
    const at::Tensor incoming = gradients[0].contiguous();
    const at::Tensor of_product = at::empty_like(incoming);
    const at::Tensor of_residual = at::empty_like(incoming);
    ColumnSums of_bias(incoming);
    ColumnSums of_gain(incoming);
    ColumnSums of_shift(incoming);
    for_each_band(incoming, [&](const simd::Band& band) {
      simd::add_and_norm_backward(band, norm, rows_of(incoming),
                                  {rows_of(of_product), rows_of(of_residual), of_bias.of(band),
                                   of_gain.of(band), of_shift.of(band)});
    });
    return {product(of_product, weight),
            add_weight_gradient(of_product, x, weight),
            of_bias.add_to(bias),
            of_residual,
            of_gain.add_to(gain),
            of_shift.add_to(shift),
            {}};
  }

  static simd::Norm norm_of(DropoutMask mask, const at::Tensor& gain, const at::Tensor& normal,
                            const at::Tensor& scales) {
    return {mask, static_cast<float>(norm_epsilon), gain.const_data_ptr<float>(), rows_of(normal),
            scales.data_ptr<float>()};
  }
};

simd::Matrix matrix_of(const at::Tensor& matrix) {
  const bool transposed = matrix.stride(1) != 1 || matrix.stride(0) < matrix.size(1);
  TORCH_CHECK(!transposed || matrix.stride(0) == 1, "a matrix needs dense rows or columns");
  return {matrix.const_data_ptr<float>(), matrix.stride(transposed ? 1 : 0), transposed};
}

}  // namespace

void multiply(const at::Tensor& a, const at::Tensor& b, const at::Tensor& output, float kept) {
  TORCH_CHECK(a.size(1) == b.size(0) && output.size(0) == a.size(0) && output.size(1) == b.size(1),
              "the matrices of a product do not fit each other");
  simd::multiply({a.size(0), a.size(1), b.size(1)}, matrix_of(a), matrix_of(b), rows_of(output),
                 kept);
}

at::Tensor linear(const at::Tensor& x, const Affine& layer, bool rectified) {
  return Dense::apply(x, layer.weight, layer.bias, rectified);
}

at::Tensor add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                        const at::Tensor& residual, const Affine& norm) {
  return AddAndNorm::apply(x, out.weight, out.bias, residual, norm.weight, norm.bias, mask);
}

}  // namespace lockstep::transformer::cpu
