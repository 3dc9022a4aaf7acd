#include "apps/transformer/cached_decoder.hpp"

#include <numeric>

namespace lockstep::transformer {
namespace {

/// Runs the decoder on each prefix's newest token alone, and keeps the keys and values of those
/// before. A sentence's prefixes are consecutive rows, so they attend to its source as one packed
/// sentence of queries, and the source is never copied for the beam.
class CachedDecoder final : public nmt::Decoder {
 public:
  explicit CachedDecoder(Transformer& model)
      : model_(model),
        device_(model.output_layer().embedding.device()),
        kernels_(model.kernels().for_fixed_weights()),
        pass_(*kernels_, product_type(model.output_layer().embedding), {}, {}) {}

  void start(std::span<const nmt::Tokens> sources) override {
    const at::NoGradGuard no_grad;
    std::vector<int> tokens;
    sources_ = {0};
    for (const nmt::Tokens& source : sources) {
      tokens.insert(tokens.end(), source.begin(), source.end());
      sources_.push_back(std::ssize(tokens));
    }
    const Hidden encoded = model_.encode(std::move(tokens), sources_, pass_);
    caches_.clear();
    for (const DecoderLayer* layer : model_.decoder()) {
      const at::Tensor source = pass_.linear(encoded, layer->cross_attention.kv);
      caches_.push_back({.source = source, .past = source.new_empty({1, 0, source.size(1)})});
    }
    position_ = 0;
  }

  std::vector<std::vector<Continuation>> step(std::span<const Prefix> prefixes,
                                              std::size_t count) override {
    const at::NoGradGuard no_grad;
    const auto [values, tokens] =
        kernels_->best_classes(pass_.operand(decode(prefixes)), model_.output_layer(),
                               std::min<std::int64_t>(count, model_.config().vocabulary));
    ++position_;
    // The wait for the second copy covers the first.
    const at::Tensor arriving = values.to(at::kCPU, values.scalar_type(), /*non_blocking=*/true);
    return to_lists(arriving, tokens.cpu());
  }

 private:
  /// One layer's keys and values.
  struct Cache {
    at::Tensor source;
    at::Tensor past;
  };

  Hidden decode(std::span<const Prefix> prefixes) {
    const std::int64_t heads = model_.config().decoder.heads;
    AttentionPattern to_past{{0}, {0}, heads};
    AttentionPattern to_source{Offsets(sources_.size()), sources_, heads};
    std::vector<std::int64_t> parents;
    InputTokens input{.positions = std::vector(prefixes.size(), position_)};
    for (const Prefix& prefix : prefixes) {
      parents.push_back(position_ == 0 ? 0 : static_cast<std::int64_t>(prefix.parent));
      input.tokens.push_back(position_ == 0 ? InputTokens::start : prefix.token);
      to_past.queries.push_back(to_past.queries.back() + 1);
      to_past.keys.push_back(to_past.keys.back() + position_ + 1);
      ++to_source.queries.at(prefix.sentence + 1);
    }
    std::partial_sum(to_source.queries.begin(), to_source.queries.end(), to_source.queries.begin());

    const at::Tensor rows = torch::upload(at::tensor(parents), device_);
    Hidden x = model_.embed(input, pass_);
    for (std::size_t i = 0; i < caches_.size(); ++i) {
      const DecoderLayer& layer = *model_.decoder()[i];
      caches_[i].past = with_room(caches_[i].past, rows);
      x = layer.self_attention(x, caches_[i].past, to_past, pass_);
      x = layer.cross_attention(x, caches_[i].source, to_source, pass_);
      x = layer.feed_forward(x, pass_);
    }
    return x;
  }

  /// Each parent's keys and values, and room for those of one more token.
  static at::Tensor with_room(const at::Tensor& past, const at::Tensor& parents) {
    if (!past.is_cpu()) return at::pad(past.index_select(0, parents), {0, 0, 0, 1});
    at::Tensor longer = past.new_empty({parents.size(0), past.size(1) + 1, past.size(2)});
    const std::size_t bytes = past.size(1) * past.size(2) * past.element_size();
    const auto* from = static_cast<const std::byte*>(past.const_data_ptr());
    auto* to = static_cast<std::byte*>(longer.data_ptr());
    for (const std::int64_t parent :
         std::span(parents.const_data_ptr<std::int64_t>(), parents.numel())) {
      std::copy_n(from + parent * bytes, bytes, to);
      to += longer.stride(0) * longer.element_size();
    }
    return longer;
  }

  static std::vector<std::vector<Continuation>> to_lists(const at::Tensor& values,
                                                         const at::Tensor& tokens) {
    if (values.isnan().any().item<bool>())
      throw Error("the model gives NaN; its weights are broken");
    const auto value = values.accessor<float, 2>();
    const auto token = tokens.accessor<std::int64_t, 2>();
    std::vector<std::vector<Continuation>> lists(values.size(0));
    for (std::int64_t row = 0; row < values.size(0); ++row) {
      for (std::int64_t i = 0; i < values.size(1); ++i) {
        lists[row].push_back({static_cast<nmt::Token>(token[row][i]), value[row][i]});
      }
    }
    return lists;
  }

  Transformer& model_;
  at::Device device_;
  std::shared_ptr<const Kernels> kernels_;
  Pass pass_;
  Offsets sources_;
  std::vector<Cache> caches_;
  int position_ = 0;
};

}  // namespace

std::unique_ptr<nmt::Decoder> cached_decoder(Transformer& model) {
  return std::make_unique<CachedDecoder>(model);
}

}  // namespace lockstep::transformer
