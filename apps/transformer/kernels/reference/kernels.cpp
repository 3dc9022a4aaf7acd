#include <ATen/ATen.h>

#include <algorithm>

#include "apps/transformer/kernels/kernels.hpp"
#include "lockstep/torch.hpp"

namespace lockstep::transformer {
namespace {

/// Moves between packed rows and a padded `[sentences, heads, longest, head width]`.
class Padding {
 public:
  Padding(const Offsets& offsets, at::Device device)
      : sentences_(std::ssize(offsets) - 1), longest_(longest_of(offsets)) {
    std::vector<std::int64_t> places;
    for (std::int64_t i = 0; i < sentences_; ++i) {
      for (std::int64_t row = offsets[i]; row < offsets[i + 1]; ++row) {
        places.push_back(i * longest_ + row - offsets[i]);
      }
    }
    places_ = torch::upload(at::tensor(places), device);
  }

  [[nodiscard]] at::Tensor pad(const at::Tensor& packed, std::int64_t heads) const {
    return packed.new_zeros({sentences_ * longest_, packed.size(1)})
        .index_copy(0, places_, packed)
        .view({sentences_, longest_, heads, -1})
        .transpose(1, 2);
  }

  [[nodiscard]] at::Tensor pack(const at::Tensor& padded) const {
    return padded.transpose(1, 2).reshape({sentences_ * longest_, -1}).index_select(0, places_);
  }

 private:
  std::int64_t sentences_;
  std::int64_t longest_;
  at::Tensor places_;
};

constexpr std::int64_t low_half = 0xffffffff;

/// `DropoutMask::mix` on 64-bit integers. The multipliers are below 2^31, so nothing overflows.
at::Tensor mix(at::Tensor words, std::int64_t round_key) {
  const auto fold = [](const at::Tensor& x, int bits) { return x ^ x.bitwise_right_shift(bits); };
  words = words ^ round_key;
  words = (fold(words, 16) * std::int64_t{DropoutMask::first_multiplier}) & low_half;
  words = (fold(words, 15) * std::int64_t{DropoutMask::second_multiplier}) & low_half;
  return fold(words, 15);
}

/// `DropoutMask::factor`.
at::Tensor factors_at(const at::Tensor& indexes, DropoutMask mask) {
  const at::Tensor words = mix(mix(indexes & low_half, mask.first_key), mask.second_key);
  return (words >= std::int64_t{mask.threshold}).to(at::kFloat) * mask.scale;
}

at::Tensor input_sum(const InputLayer& layer, const InputTokens& input) {
  const auto upload = [&](const std::vector<int>& list) {
    return torch::upload(at::tensor(list).to(at::kLong), layer.table.device());
  };
  const at::Tensor tokens = upload(input.tokens);
  const at::Tensor is_token = tokens.ne(InputTokens::start);
  at::Tensor rows = at::embedding(layer.table, tokens * is_token).to(at::kFloat);
  if (std::ranges::count(input.tokens, InputTokens::start) > 0) {
    const at::Tensor share = is_token.to(at::kFloat).unsqueeze(1);
    rows = rows * share;
    if (layer.start.defined()) rows = rows + (1 - share) * layer.start;
  }
  return at::add(layer.sinusoids.index_select(0, upload(input.positions)), rows, layer.scale);
}

class ReferenceKernels final : public Kernels {
 public:
  [[nodiscard]] Hidden embed(const InputLayer& layer, const InputTokens& input, DropoutMask mask,
                             at::ScalarType /*type*/) const override {
    return {dropout(input_sum(layer, input), mask)};
  }

  [[nodiscard]] at::Tensor linear(const at::Tensor& x, const Affine& layer,
                                  bool rectified) const override {
    const at::ScalarType type = x.scalar_type();
    const at::Tensor y = at::linear(x, layer.weight.to(type), layer.bias.to(type));
    return rectified ? y.relu() : y;
  }

  [[nodiscard]] at::Tensor attention(const AttentionInput& input, const AttentionPattern& pattern,
                                     DropoutMask mask) const override {
    const auto [q, k, v] = input.split();
    const Padding queries(pattern.queries, q.device());
    const Padding keys(pattern.keys, q.device());
    const double scale =
        std::sqrt(static_cast<double>(pattern.heads) / static_cast<double>(q.size(1)));
    const at::Tensor scores =
        at::matmul(queries.pad(q, pattern.heads), keys.pad(k, pattern.heads).mT()) * scale;

    at::Tensor visible = keys.pad(k.new_ones({k.size(0), 1}), 1).mT().to(at::kBool);
    if (pattern.causal) visible = visible.expand({-1, -1, scores.size(2), -1}).tril();
    at::Tensor weights = scores.masked_fill(~visible, -std::numeric_limits<double>::infinity())
                             .softmax(-1, at::kFloat);
    if (mask.threshold > 0) {
      const at::TensorOptions whole = q.options().dtype(at::kLong);
      const at::Tensor rows = at::arange(q.size(0) * pattern.heads, whole).view({q.size(0), -1});
      weights = weights *
                factors_at(queries.pad(rows, pattern.heads) * std::int64_t{attention_mask_stride} +
                               at::arange(scores.size(3), whole),
                           mask);
    }
    return queries.pack(at::matmul(weights.to(v.scalar_type()), keys.pad(v, pattern.heads)));
  }

  [[nodiscard]] at::Tensor dropout(const at::Tensor& x, DropoutMask mask) const override {
    if (mask.threshold == 0) return x.to(at::kFloat);
    const at::Tensor indexes = at::arange(x.numel(), x.options().dtype(at::kLong)).view(x.sizes());
    return x * factors_at(indexes, mask);
  }

  [[nodiscard]] Hidden layer_norm(const at::Tensor& x, const Affine& norm) const override {
    return {.exact = at::layer_norm(x, x.size(1), norm.weight.to(at::kFloat),
                                    norm.bias.to(at::kFloat), norm_epsilon),
            .sum = x};
  }

  [[nodiscard]] Hidden add_and_norm(const at::Tensor& x, const Affine& out, DropoutMask mask,
                                    const Hidden& input, const Affine& norm) const override {
    const Hidden y = layer_norm(dropout(linear(x, out, false), mask) + input.residual(), norm);
    return input.sum.defined() ? y : Hidden{y.exact};
  }

  [[nodiscard]] Losses output_loss(const at::Tensor& hidden, const OutputLayer& layer,
                                   const Targets& targets) const override {
    const auto for_rows = [&](const at::Tensor& x) {
      return x.repeat_interleave(targets.passes(), 0);
    };
    const at::Tensor all = log_probabilities(hidden, layer);
    const at::Tensor nll = -all.gather(1, for_rows(targets.labels).unsqueeze(1)).sum();
    at::Tensor loss = (1 - targets.smoothing) * nll - targets.smoothing * all.mean(1).sum();
    if (targets.teacher_weight > 0) {
      const at::Tensor shares = for_rows(targets.teacher.log_probabilities.softmax(1));
      const at::Tensor taught = -(shares * all.gather(1, for_rows(targets.teacher.classes))).sum();
      loss = at::lerp(loss, taught, targets.teacher_weight);
    }
    if (targets.consistency > 0) {
      const std::vector<at::Tensor> two = all.unflatten(0, {-1, 2}).unbind(1);
      loss = loss + targets.consistency * ((two[0].exp() - two[1].exp()) * (two[0] - two[1])).sum();
    }
    return {loss, nll.detach()};
  }

  [[nodiscard]] BestClasses best_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                         std::int64_t count) const override {
    const auto [values, classes] = log_probabilities(hidden, layer).topk(count);
    return {values, classes};
  }

  [[nodiscard]] BestClasses draw_classes(const at::Tensor& hidden, const OutputLayer& layer,
                                         const Draw& draw,
                                         std::span<const double> uniforms) const override {
    return draw_from(log_probabilities(hidden, layer), draw, uniforms);
  }
};

}  // namespace

std::array<at::Tensor, 3> AttentionInput::split() const {
  if (memory.defined()) {
    const std::vector<at::Tensor> kv = memory.chunk(2, 1);
    return {own, kv[0], kv[1]};
  }
  const std::vector<at::Tensor> qkv = own.chunk(3, 1);
  return {qkv[0], qkv[1], qkv[2]};
}

at::Tensor Kernels::activate(const at::Tensor& x, Activation activation) const {
  if (activation == Activation::swish) return at::silu(x);
  return at::gelu(x, activation == Activation::gelu ? "none" : "tanh");
}

at::Tensor Kernels::score(const at::Tensor& hidden, const OutputLayer& layer,
                          const at::Tensor& labels) const {
  constexpr std::int64_t rows_at_a_time = 256;
  const std::vector<at::Tensor> rows = hidden.split(rows_at_a_time);
  std::vector<at::Tensor> parts = labels.unsqueeze(1).split(rows_at_a_time);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = log_probabilities(rows[i], layer).gather(1, parts[i]);
  }
  return at::cat(parts).flatten();
}

BestClasses draw_from(const at::Tensor& all, const Draw& draw, std::span<const double> uniforms) {
  const at::Tensor logits = all.clone();
  if (draw.banned >= 0) logits.select(1, draw.banned).fill_(-INFINITY);
  at::Tensor weights =
      (((logits - logits.amax(1, true)) / draw.temperature).exp() * Draw::weight_of_best)
          .to(at::kLong);
  if (draw.top_k > 0 && draw.top_k < all.size(1)) {
    weights *= weights >= std::get<0>(weights.topk(draw.top_k)).amin(1, true);
  }
  // The first place at which the running sum passes or reaches a share of its end.
  const auto place_of = [](const at::Tensor& list, const auto& share, bool passes) {
    const at::Tensor sums = list.cumsum(1).to(at::kDouble);
    return at::searchsorted(sums, sums.narrow(1, -1, 1) * share, false, passes)
        .clamp_max(list.size(1) - 1);
  };
  if (draw.top_p < 1) {
    const at::Tensor sorted = std::get<0>(weights.sort(1, /*descending=*/true));
    weights *= weights >= sorted.gather(1, place_of(sorted, draw.top_p, false));
  }
  const at::Tensor shares = at::tensor(at::ArrayRef(uniforms.data(), uniforms.size()));
  const at::Tensor classes =
      place_of(weights, torch::upload(shares.unsqueeze(1), all.device()), true);
  return {all.gather(1, classes), classes};
}

at::Tensor log_probabilities(const at::Tensor& hidden, const OutputLayer& layer) {
  const at::Tensor logits = at::linear(hidden, layer.embedding.to(hidden.scalar_type()));
  return (layer.bias.defined() ? logits + layer.bias : logits).log_softmax(1, at::kFloat);
}

const Kernels& reference_kernels() {
  static const ReferenceKernels kernels;
  return kernels;
}

}  // namespace lockstep::transformer
