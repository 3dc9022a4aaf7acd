#include <ATen/ATen.h>

#include <algorithm>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cpu/operations.hpp"

namespace lockstep::transformer::cpu {
namespace {

struct LookUp : Function<LookUp> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& table,
                            const at::Tensor& tokens) {
    context->save_for_backward({table, tokens});
    return table.index_select(0, tokens).to(at::kFloat);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [table, tokens] = saved_tensors<2>(context);
    const GradientSum of_table(table);
    const at::Tensor of_rows = gradients[0].contiguous();
    const simd::Rows from = rows_of(of_rows);
    const simd::Rows to = rows_of(*of_table);
    const auto token = tokens.accessor<std::int64_t, 1>();
    const std::int64_t width = of_rows.size(1);
    for (std::int64_t i = 0; i < token.size(0); ++i) {
      std::transform(from[i], from[i] + width, to[token[i]], to[token[i]], std::plus());
    }
    return {of_table.rest(), {}};
  }
};

}  // namespace

at::Tensor look_up(const at::Tensor& table, const at::Tensor& tokens) {
  return LookUp::apply(table, tokens);
}

}  // namespace lockstep::transformer::cpu
