#include "apps/transformer/kernels/cuda/device/attention.hpp"

#include <algorithm>

#include "apps/transformer/kernels/cuda/arrays.hpp"
#include "apps/transformer/kernels/cuda/operations.hpp"

namespace lockstep::transformer::gpu {
namespace {

constexpr std::int64_t widest_flash_head = 256;
/// Flash attention works in tiles of this many queries and keys, however short the sentence is.
constexpr std::int64_t flash_tile = 128;

/// Whether the sentences fill flash attention's tiles well enough to pay for its workspace.
bool suits_flash(const AttentionPattern& pattern) {
  // It aligns a causal mask in the other corner.
  if (pattern.causal && pattern.queries != pattern.keys) return false;
  const std::size_t sentences = pattern.keys.size() - 1;
  std::int64_t pairs = 0;
  for (std::size_t i = 0; i < sentences; ++i) {
    if (length_of(pattern.queries, i) == 0) return false;
    pairs += length_of(pattern.queries, i) * length_of(pattern.keys, i);
  }
  return pairs >= static_cast<std::int64_t>(sentences) * flash_tile * flash_tile;
}

/// LibTorch's variable-length kernel, which is deterministic in its strict deterministic mode. Its
/// dropout takes only the rate from the mask, and its draws from LibTorch's generator.
at::Tensor flash_attention(const AttentionInput& input, const AttentionPattern& pattern,
                           DropoutMask mask) {
  const auto [q, k, v] = input.split();
  at::Tensor& offsets = pattern.on_device.offsets;
  if (!offsets.defined()) {
    const at::Tensor both = at::stack({at::tensor(pattern.queries), at::tensor(pattern.keys)});
    offsets = torch::upload(both.to(at::kInt), q.device());
  }
  const auto heads = [&](const at::Tensor& rows) { return rows.unflatten(1, {pattern.heads, -1}); };
  const auto results = at::_flash_attention_forward(
      heads(q), heads(k), heads(v), offsets[0], offsets[1], longest_of(pattern.queries),
      longest_of(pattern.keys), mask.rate(), pattern.causal, /*return_debug_mask=*/false);
  return std::get<0>(results).flatten(1);
}

/// An array of `cuda::Tile`, as a row of numbers for each.
const at::Tensor& tiles_of(const AttentionPattern& pattern, at::Device device) {
  at::Tensor& uploaded = pattern.on_device.tiles;
  if (uploaded.defined()) return uploaded;
  std::vector<cuda::Tile> tiles;
  for (std::size_t i = 0; i + 1 < pattern.keys.size(); ++i) {
    cuda::Tile tile{.position = 0,
                    .first_query = static_cast<int>(pattern.queries[i]),
                    .queries = static_cast<int>(length_of(pattern.queries, i)),
                    .first_key = static_cast<int>(pattern.keys[i]),
                    .keys = static_cast<int>(length_of(pattern.keys, i))};
    for (; tile.position < std::max(tile.queries, tile.keys); tile.position += cuda::tile_rows) {
      tiles.push_back(tile);
    }
  }
  const at::Tensor host =
      at::from_blob(tiles.data(), {std::ssize(tiles), sizeof(cuda::Tile) / sizeof(int)}, at::kInt);
  return uploaded = torch::upload(host.clone(), device);
}

/// The columns from `first` on.
cuda::HeadRows rows_of(const at::Tensor& matrix, std::int64_t first = 0) {
  TORCH_CHECK(matrix.stride(1) == 1, "attention needs dense rows");
  return {static_cast<std::byte*>(matrix.data_ptr()) + first * matrix.element_size(),
          matrix.stride(0)};
}

std::array<cuda::HeadRows, 3> qkv_of(const AttentionInput& input) {
  const std::int64_t width = input.width();
  if (!input.memory.defined()) {
    return {rows_of(input.own), rows_of(input.own, width), rows_of(input.own, 2 * width)};
  }
  return {rows_of(input.own), rows_of(input.memory), rows_of(input.memory, width)};
}

struct Attend : Function<Attend> {
  struct Call {
    [[nodiscard]] cuda::Attention on(const AttentionInput& input, const at::Tensor& result,
                                     const at::Tensor& log_partitions) const {
      const auto [q, k, v] = qkv_of(input);
      return {.type = real_of(result),
              .tiles = static_cast<const cuda::Tile*>(tiles.const_data_ptr()),
              .tile_count = size_of(tiles, 0),
              .heads = heads,
              .head_width = size_of(result, 1) / heads,
              .causal = causal,
              .mask = mask,
              .q = q,
              .k = k,
              .v = v,
              .result = rows_of(result),
              .log_partitions = log_partitions.data_ptr<float>()};
    }

    void launch(const auto& work) const {
      kernel == AttentionKernel::mma ? cuda::mma_attention::launch(work)
                                     : cuda::plain_attention::launch(work);
    }

    AttentionKernel kernel;
    at::Tensor tiles;
    int heads;
    bool causal;
    DropoutMask mask;
  };

  static at::Tensor forward(AutogradContext* context, const at::Tensor& own,
                            const std::optional<at::Tensor>& memory, const Call& call) {
    const AttentionInput input{own, memory.value_or(at::Tensor())};
    at::Tensor result = at::empty({own.size(0), input.width()}, own.options());
    const at::Tensor log_partitions = new_floats(own, {own.size(0), call.heads});
    call.launch(call.on(input, result, log_partitions));
    context->save_for_backward({input.own, input.memory, result, log_partitions});
    Saved<Call>::store(context, call);
    return result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto [own, memory, result, log_partitions] = saved_tensors<4>(context);
    const Call& call = Saved<Call>::load(context);
    const at::Tensor of_result = gradients[0].contiguous();
    const AttentionInput of_input{
        at::empty(own.sizes(), own.options()),
        memory.defined() ? at::empty(memory.sizes(), own.options()) : at::Tensor()};
    const auto [of_q, of_k, of_v] = qkv_of(of_input);
    call.launch(cuda::AttentionGradient{call.on({own, memory}, result, log_partitions),
                                        rows_of(of_result), of_q, of_k, of_v});
    return {of_input.own, of_input.memory, {}};
  }
};

}  // namespace

AttentionKernel choose_attention(int capability, at::ScalarType type, std::int64_t head_width,
                                 const AttentionPattern& pattern) {
  if (capability < ampere || type == at::kFloat) return AttentionKernel::plain;
  if (head_width <= widest_flash_head && suits_flash(pattern)) return AttentionKernel::flash;
  return head_width <= cuda::mma_attention::widest_head ? AttentionKernel::mma
                                                        : AttentionKernel::plain;
}

at::Tensor attention(AttentionKernel kernel, const AttentionInput& input,
                     const AttentionPattern& pattern, DropoutMask mask) {
  const at::Tensor& keys = input.memory.defined() ? input.memory : input.own;
  TORCH_CHECK(pattern.queries.size() == pattern.keys.size() &&
                  pattern.queries.back() == input.own.size(0) &&
                  pattern.keys.back() == keys.size(0),
              "the rows do not fit the lengths of their sentences");
  if (kernel == AttentionKernel::flash) return flash_attention(input, pattern, mask);
  return Attend::apply(input.own, if_defined(input.memory),
                       Attend::Call{kernel, tiles_of(pattern, input.own.device()),
                                    static_cast<int>(pattern.heads), pattern.causal, mask});
}

}  // namespace lockstep::transformer::gpu
