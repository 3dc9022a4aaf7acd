#include "apps/transformer/cached_decoder.hpp"

#include <algorithm>
#include <numeric>

namespace lockstep::transformer {
namespace {

/// Runs the decoder on each prefix's newest token alone, and keeps the keys and values of those
/// before. A sentence's prefixes are consecutive rows, so they attend to its source as one packed
/// sentence of queries, and the source is never copied for the beam.
class CachedModel {
 public:
  using Prefix = nmt::Decoder::Prefix;

  CachedModel(Transformer& model, const Kernels& kernels)
      : model_(model),
        device_(model.output_layer().embedding.device()),
        pass_(kernels, product_type(model.output_layer().embedding), {}, {}) {}

  void start(std::span<const nmt::Tokens> sources) {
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

  /// What the output layer reads.
  at::Tensor decode(std::span<const Prefix> prefixes) {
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
    Hidden x = model_.embed_targets(std::move(input), pass_);
    for (std::size_t i = 0; i < caches_.size(); ++i) {
      const DecoderLayer& layer = *model_.decoder()[i];
      caches_[i].past = with_room(caches_[i].past, rows);
      x = layer.self_attention(x, caches_[i].past, to_past, pass_);
      x = layer.cross_attention(x, caches_[i].source, to_source, pass_);
      x = layer.feed_forward(x, pass_);
    }
    ++position_;
    return pass_.operand(x);
  }

 private:
  /// One layer's keys and values.
  struct Cache {
    at::Tensor source;
    at::Tensor past;
  };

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

  Transformer& model_;
  at::Device device_;
  Pass pass_;
  Offsets sources_;
  std::vector<Cache> caches_;
  int position_ = 0;
};

/// The rows of an output layer for some tokens, or for all if none are given.
class ShortOutput {
 public:
  ShortOutput(OutputLayer whole, nmt::Tokens tokens)
      : layer_(std::move(whole)), tokens_(std::move(tokens)) {
    if (tokens_.empty()) return;
    const at::Tensor rows = torch::upload(at::tensor(tokens_), layer_.embedding.device());
    layer_.embedding = layer_.embedding.detach().index_select(0, rows);
    if (layer_.bias.defined()) layer_.bias = layer_.bias.index_select(0, rows);
  }

  [[nodiscard]] const OutputLayer& layer() const { return layer_; }
  [[nodiscard]] std::int64_t rows() const { return layer_.embedding.size(0); }

  [[nodiscard]] nmt::Token token_of(std::int64_t row) const {
    return tokens_.empty() ? static_cast<nmt::Token>(row) : tokens_.at(row);
  }

  /// It is negative for a token that has no row.
  [[nodiscard]] std::int64_t row_of(nmt::Token token) const {
    if (tokens_.empty()) return token;
    const auto place = std::ranges::find(tokens_, token);
    return place == tokens_.end() ? -1 : place - tokens_.begin();
  }

 private:
  OutputLayer layer_;
  nmt::Tokens tokens_;
};

class CachedDecoder final : public nmt::Decoder {
 public:
  CachedDecoder(const Ensemble& ensemble, nmt::Tokens shortlist)
      : kernels_(ensemble.kernels().for_fixed_weights()),
        output_(ensemble.output_layer(), std::move(shortlist)) {
    for (Transformer* member : ensemble.members()) models_.emplace_back(*member, *kernels_);
  }

  void start(std::span<const nmt::Tokens> sources) override {
    const at::NoGradGuard no_grad;
    for (CachedModel& model : models_) model.start(sources);
  }

  std::vector<std::vector<Continuation>> step(std::span<const Prefix> prefixes,
                                              std::size_t count) override {
    const at::NoGradGuard no_grad;
    return to_lists(kernels_->best_classes(decode(prefixes), output_.layer(),
                                           std::min<std::int64_t>(count, output_.rows())));
  }

  std::vector<Continuation> draw(std::span<const Prefix> prefixes, std::span<const double> uniforms,
                                 const nmt::Sampling& sampling, nmt::Token banned) override {
    const at::NoGradGuard no_grad;
    const Draw how{static_cast<float>(sampling.temperature),
                   static_cast<std::int64_t>(sampling.top_k), sampling.top_p,
                   output_.row_of(banned)};
    std::vector<Continuation> drawn;
    for (const auto& one :
         to_lists(kernels_->draw_classes(decode(prefixes), output_.layer(), how, uniforms)))
      drawn.push_back(one.front());
    return drawn;
  }

 private:
  at::Tensor decode(std::span<const Prefix> prefixes) {
    std::vector<at::Tensor> states;
    states.reserve(models_.size());
    for (CachedModel& model : models_) states.push_back(model.decode(prefixes));
    return Ensemble::joined(states);
  }

  [[nodiscard]] std::vector<std::vector<Continuation>> to_lists(const BestClasses& best) const {
    // The wait for the second copy covers the first.
    const at::Tensor values =
        best.log_probabilities.to(at::kCPU, at::kFloat, /*non_blocking=*/true);
    const at::Tensor tokens = best.classes.cpu();
    if (values.isnan().any().item<bool>())
      throw Error("the model gives NaN; its weights are broken");
    const auto value = values.accessor<float, 2>();
    const auto token = tokens.accessor<std::int64_t, 2>();
    std::vector<std::vector<Continuation>> lists(values.size(0));
    for (std::int64_t row = 0; row < values.size(0); ++row) {
      for (std::int64_t i = 0; i < values.size(1); ++i) {
        lists[row].push_back({output_.token_of(token[row][i]), value[row][i]});
      }
    }
    return lists;
  }

  std::shared_ptr<const Kernels> kernels_;
  ShortOutput output_;
  std::vector<CachedModel> models_;
};

}  // namespace

std::unique_ptr<nmt::Decoder> cached_decoder(const Ensemble& models, nmt::Tokens shortlist) {
  return std::make_unique<CachedDecoder>(models, std::move(shortlist));
}

}  // namespace lockstep::transformer
