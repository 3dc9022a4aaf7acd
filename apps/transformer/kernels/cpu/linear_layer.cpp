#include "apps/transformer/kernels/cpu/linear_layer.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "apps/transformer/kernels/cpu/simd/elements.hpp"

namespace lockstep::transformer::cpu {
namespace {

/// Of the fewest parts of whole tiles that have at most about `most` rows.
std::int64_t even_length(std::int64_t rows, std::int64_t most) {
  const std::int64_t parts = std::max<std::int64_t>(at::divup(rows, most), 1);
  return simd::rounded_up(at::divup(rows, parts), simd::tile_rows);
}

template <class Visit>
void for_each_part(simd::Band rows, std::int64_t length, Visit visit) {
  for (std::int64_t first = rows.begin; first < rows.end; first += length) {
    visit(simd::Band{first, std::min(first + length, rows.end)});
  }
}

}  // namespace

LinearLayer::LinearLayer(const Multiplier& multiplier, const at::Tensor& x, const Affine& layer)
    : multiplier_(multiplier), x_(matrix_of(x)), weight_(matrix_of(layer.weight)) {
  TORCH_CHECK(x_.columns == weight_.columns, "the input does not fit the layer's weight");
  if (!layer.bias.defined()) return;
  TORCH_CHECK(layer.bias.is_contiguous() && layer.bias.numel() == weight_.rows,
              "the bias does not fit the layer's weight");
  bias_ = {layer.bias.data_ptr<float>(), 0};
}

std::function<void(simd::Band, simd::Rows)> LinearLayer::product(bool rectified) const {
  return [x = x_, bias = bias_, rectified, weight = multiplier_.prepare(weight_.t())](
             simd::Band rows, simd::Rows result) {
    weight->multiply(x.rows_in(rows), {result, bias, rectified});
  };
}

void LinearLayer::for_each_band(simd::Rows result, Step step) const {
  const auto take = [&](simd::Band stretch, simd::Rows values) {
    share_out(stretch,
              [&](simd::Band rows) { step(rows, values.from(rows.begin - stretch.begin)); });
  };
  if (result.data != nullptr) {
    take({0, x_.rows}, result);
  } else {
    for_each_stretch({}, take);
  }
}

void LinearLayer::backward(const Gradients& of, Step derive,
                           c10::function_ref<void(simd::Band, simd::Band)> add_sums) const {
  const std::shared_ptr<const Factor> weight = multiplier_.prepare(weight_);
  for_each_stretch(of.result, [&](simd::Band stretch, simd::Rows values) {
    const simd::Matrix gradient{values, stretch.size(), weight_.rows};
    share_out(stretch, [&](simd::Band rows) {
      const simd::Matrix band =
          gradient.rows_in({rows.begin - stretch.begin, rows.end - stretch.begin});
      if (derive) derive(rows, band.stored);
      weight->multiply(band, {of.x.from(rows.begin)});
    });

    // These sums run down the rows, so here the threads share out the columns.
    const std::shared_ptr<const Factor> x = multiplier_.prepare(x_.rows_in(stretch));
    share_out({0, weight_.rows}, [&](simd::Band columns) {
      const simd::Rows sums = of.weight.from(columns.begin);
      x->multiply(gradient.t().rows_in(columns), {sums, sums});
      if (of.bias != nullptr) simd::add_columns(values, {}, stretch.size(), columns, of.bias);
      if (add_sums) add_sums(stretch, columns);
    });
  });
}

void LinearLayer::for_each_stretch(simd::Rows result, Step visit) const {
  // Two bands for each thread, up to a limit that bounds the room for logits.
  const int bands = std::min(2 * at::get_num_threads(), 8);
  const std::int64_t length = even_length(x_.rows, bands * multiplier_.band_rows());
  const at::Tensor room =
      result.data != nullptr ? at::Tensor() : at::empty({length, weight_.rows}, at::kFloat);
  for_each_part({0, x_.rows}, length, [&](simd::Band stretch) {
    visit(stretch, room.defined() ? rows_of(room) : result.from(stretch.begin));
  });
}

void LinearLayer::share_out(simd::Band rows, c10::function_ref<void(simd::Band)> visit) const {
  const std::int64_t tiles = at::divup(rows.size(), simd::tile_rows);
  at::parallel_for(0, tiles, 2, [&](std::int64_t begin, std::int64_t end) {
    const simd::Band share{rows.begin + begin * simd::tile_rows,
                           std::min(rows.begin + end * simd::tile_rows, rows.end)};
    for_each_part(share, even_length(share.size(), multiplier_.band_rows()), visit);
  });
}

}  // namespace lockstep::transformer::cpu
