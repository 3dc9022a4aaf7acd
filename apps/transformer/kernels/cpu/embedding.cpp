#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cpu/operations.hpp"
#include "apps/transformer/kernels/cpu/simd/elements.hpp"

namespace lockstep::transformer::cpu {
namespace {

struct Embed : Function<Embed> {
  struct Call {
    std::vector<int> tokens;
    float scale;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& table,
                            const InputLayer& layer, const InputTokens& input) {
    const std::int64_t width = table.size(1);
    const auto scale = static_cast<float>(layer.scale);
    const at::Tensor start = layer.start.defined() ? layer.start : table.new_zeros(width);
    at::Tensor sums = table.new_empty({std::ssize(input.tokens), width});
    const simd::Matrix rows = matrix_of(table);
    const simd::Matrix sinusoids = matrix_of(layer.sinusoids);
    const simd::Rows output = rows_of(sums);
    at::parallel_for(
        0, sums.size(0), least_elements / width, [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = begin; i < end; ++i) {
            const int token = input.tokens[i];
            const int position = input.positions.at(i);
            TORCH_CHECK(token >= InputTokens::start && token < rows.rows,
                        "a token is not in the vocabulary");
            TORCH_CHECK(position >= 0 && position < sinusoids.rows, "a sentence is too long");
            const float* row =
                token == InputTokens::start ? start.const_data_ptr<float>() : rows.stored[token];
            simd::scale_and_add(row, scale, sinusoids.stored[position], output[i], width);
          }
        });
    context->save_for_backward({table});
    Saved<Call>::store(context, {input.tokens, scale});
    return sums;
  }

  /// A token's rows are added in their order.
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const GradientSum of_table(saved_tensors<1>(context)[0]);
    const at::Tensor of_rows = gradients[0].contiguous();
    const simd::Matrix from = matrix_of(of_rows);
    const simd::Rows to = rows_of(*of_table);
    const auto& [tokens, scale] = Saved<Call>::load(context);
    for (std::int64_t i = 0; i < from.rows; ++i) {
      if (tokens[i] == InputTokens::start) continue;
      simd::scale_and_add(from.stored[i], scale, to[tokens[i]], to[tokens[i]], from.columns);
    }
    return {of_table.rest(), {}, {}};
  }
};

}  // namespace

at::Tensor embed(const InputLayer& layer, const InputTokens& input) {
  return Embed::apply(layer.table, layer, input);
}

}  // namespace lockstep::transformer::cpu
