#include <algorithm>
#include <utility>

#include "apps/transformer/kernels/cuda/arrays.hpp"
#include "apps/transformer/kernels/cuda/operations.hpp"

namespace lockstep::transformer::gpu {
namespace {

/// The lists of a `cuda::EmbedGradient`. Sorting on the host takes a few microseconds, and spares
/// the GPU a sort of its own, or atomics.
struct RowsByToken {
  static constexpr int most_rows_in_piece = 32;

  RowsByToken(std::span<const int> token_of_row, std::int64_t vocabulary) {
    std::vector<int> next(vocabulary);
    for (const int token : token_of_row) {
      if (token != InputTokens::start) ++next[token];
    }
    for (int token = 0; token < vocabulary; ++token) {
      if (next[token] > 0) add_token(token, std::exchange(next[token], piece_offsets.back()));
    }
    rows.resize(piece_offsets.back());
    for (int row = 0; row < std::ssize(token_of_row); ++row) {
      if (token_of_row[row] != InputTokens::start) rows[next[token_of_row[row]]++] = row;
    }
  }

  void add_token(int token, int count) {
    for (; count > 0; count -= most_rows_in_piece) {
      piece_offsets.push_back(piece_offsets.back() + std::min(count, most_rows_in_piece));
    }
    tokens.push_back(token);
    token_offsets.push_back(static_cast<int>(piece_offsets.size()) - 1);
  }

  std::vector<int> rows;
  std::vector<int> piece_offsets{0};
  std::vector<int> tokens;
  std::vector<int> token_offsets{0};
};

struct Embed : Function<Embed> {
  struct Kept {
    std::vector<int> tokens;
    float scale;
    DropoutMask mask;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& table,
                               const InputLayer& layer, const InputTokens& input, DropoutMask mask,
                               at::ScalarType type) {
    const Indexes indexes({input.tokens, input.positions}, table.device());
    variable_list output = new_hidden(table, {std::ssize(input.tokens), table.size(1)}, type);
    const auto scale = static_cast<float>(layer.scale);
    cuda::launch(
        cuda::Embed{.type = real_of(type),
                    .rows = size_of(output[0], 0),
                    .width = size_of(table, 1),
                    .tokens = indexes[0],
                    .positions = indexes[1],
                    .table = parameter_of(table),
                    .start = layer.start.defined() ? layer.start.const_data_ptr<float>() : nullptr,
                    .sinusoids = layer.sinusoids.const_data_ptr<float>(),
                    .scale = scale,
                    .mask = mask,
                    .output = stream_of(output)});
    context->save_for_backward({table});
    Saved<Kept>::store(context, {input.tokens, scale, mask});
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [table] = saved_tensors<1>(context);
    const Kept& kept = Saved<Kept>::load(context);
    const GradientSum of_table(table);
    const variable_list of_output = dense(gradients);
    const RowsByToken sorted(kept.tokens, table.size(0));
    const Indexes indexes({sorted.rows, sorted.piece_offsets, sorted.tokens, sorted.token_offsets},
                          table.device());
    const int pieces = sorted.token_offsets.back();
    const at::Tensor piece_sums = new_floats(table, {pieces, table.size(1)});
    cuda::launch(cuda::EmbedGradient{.type = real_of(of_output.back()),
                                     .width = size_of(table, 1),
                                     .scale = kept.scale,
                                     .mask = kept.mask,
                                     .of_output = stream_of(of_output),
                                     .sorted_rows = indexes[0],
                                     .pieces = pieces,
                                     .piece_offsets = indexes[1],
                                     .distinct = static_cast<int>(sorted.tokens.size()),
                                     .tokens = indexes[2],
                                     .token_offsets = indexes[3],
                                     .piece_sums = piece_sums.data_ptr<float>(),
                                     .of_table = of_table->data_ptr<float>()});
    return {of_table.rest(), {}, {}, {}, {}};
  }
};

bool all_within(std::span<const int> values, int first, std::int64_t end) {
  return std::ranges::all_of(values, [=](int value) { return value >= first && value < end; });
}

}  // namespace

Hidden embed(const InputLayer& layer, const InputTokens& input, DropoutMask mask,
             at::ScalarType type) {
  TORCH_CHECK(all_within(input.tokens, InputTokens::start, layer.table.size(0)),
              "a token is not in the vocabulary");
  TORCH_CHECK(input.positions.size() == input.tokens.size() &&
                  all_within(input.positions, 0, layer.sinusoids.size(0)),
              "the tokens do not fit the lengths of their sentences");
  return hidden_of(Embed::apply(layer.table, layer, input, mask, type));
}

}  // namespace lockstep::transformer::gpu
