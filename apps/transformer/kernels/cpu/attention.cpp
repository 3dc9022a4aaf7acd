#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "apps/transformer/kernels/autograd.hpp"
#include "apps/transformer/kernels/cpu/operations.hpp"
#include "apps/transformer/kernels/cpu/simd/attention.hpp"

namespace lockstep::transformer::cpu {
namespace {

/// One head of one sentence, and where it lies in the packed tensors.
struct HeadPlace {
  [[nodiscard]] simd::Rows of_queries(simd::Rows rows) const { return rows.from(query, column); }
  [[nodiscard]] simd::Qkv of(const simd::Qkv& all) const {
    return {of_queries(all.q), all.k.from(key, column), all.v.from(key, column)};
  }

  simd::Head head;
  std::int64_t query;
  std::int64_t key;
  std::int64_t column;
};

template <class Visit>
void for_each_head(const AttentionPattern& pattern, DropoutMask mask, std::int64_t width,
                   Visit visit) {
  const Offsets& queries = pattern.queries;
  const Offsets& keys = pattern.keys;
  at::parallel_for(0, std::ssize(queries) - 1, 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      for (std::int64_t number = 0; number < pattern.heads; ++number) {
        const simd::Head head{length_of(queries, i),
                              length_of(keys, i),
                              width / pattern.heads,
                              pattern.causal,
                              {mask, (queries[i] * pattern.heads + number) * attention_mask_stride,
                               pattern.heads * attention_mask_stride}};
        visit(HeadPlace{head, queries[i], keys[i], number * head.width});
      }
    }
  });
}

simd::Qkv qkv_of(const AttentionInput& input) {
  const std::int64_t width = input.width();
  const simd::Rows own = rows_of(input.own);
  const simd::Rows keys = input.memory.defined() ? rows_of(input.memory) : own.from(0, width);
  return {own, keys, keys.from(0, width)};
}

struct Attention : Function<Attention> {
  using Call = std::pair<AttentionPattern, DropoutMask>;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& own,
                            const std::optional<at::Tensor>& memory,
                            const AttentionPattern& pattern, DropoutMask mask) {
    const AttentionInput tensors{own, memory.value_or(at::Tensor())};
    const std::int64_t width = tensors.width();
    const at::Tensor& keys = memory ? *memory : own;
    TORCH_CHECK(width % (8 * pattern.heads) == 0, "a head's width must be a multiple of 8");
    TORCH_CHECK(pattern.queries.size() == pattern.keys.size() &&
                    keys.size(1) == (memory ? 2 : 3) * width &&
                    pattern.queries.back() == own.size(0) && pattern.keys.back() == keys.size(0),
                "the attention pattern does not fit the tensors");
    context->save_for_backward({tensors.own, tensors.memory});
    Saved<Call>::store(context, {pattern, mask});

    at::Tensor result = own.new_empty({own.size(0), width});
    const simd::Qkv input = qkv_of(tensors);
    const simd::Rows output = rows_of(result);
    for_each_head(pattern, mask, width, [&](const HeadPlace& place) {
      if (place.head.queries > 0)
        simd::attend(place.head, place.of(input), place.of_queries(output));
    });
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [own, memory] = saved_tensors<2>(context);
    const auto alike = [](const at::Tensor& x) { return x.defined() ? x.new_empty(x.sizes()) : x; };
    const AttentionInput results{alike(own), alike(memory)};

    const at::Tensor dense = gradients[0].contiguous();
    const simd::Rows incoming = rows_of(dense);
    const simd::Qkv input = qkv_of({own, memory});
    const simd::Qkv outgoing = qkv_of(results);
    const auto& [pattern, mask] = Saved<Call>::load(context);
    for_each_head(pattern, mask, dense.size(1), [&](const HeadPlace& place) {
      simd::attend_backward(place.head, place.of(input), place.of_queries(incoming),
                            place.of(outgoing));
    });
    return {results.own, results.memory, {}, {}};
  }
};

}  // namespace

at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern,
                     DropoutMask mask) {
  return Attention::apply(input.own, if_defined(input.memory), pattern, mask);
}

}  // namespace lockstep::transformer::cpu
