#include "apps/transformer/factory.hpp"

#include <set>

#include "apps/nmt/jobs.hpp"
#include "apps/transformer/cached_decoder.hpp"

namespace lockstep::transformer {
namespace {

void require_precision(Precision precision, int capability) {
  if (precision != Precision::bf16 || capability >= ampere) return;
  throw UsageError(c10::str("this GPU is sm_", capability, ", and bf16 needs sm_", ampere,
                            " or later; use --precision fp16"));
}

torch::Tensors search_with(Transformer& model, const torch::Tensors& batch) {
  TensorMap tensors;
  for (const auto& [name, tensor] : batch) tensors[name] = torch::to_host(tensor);
  const nmt::SearchJob job = nmt::SearchJob::unpack(tensors);
  const auto found = nmt::beam_search(*cached_decoder(model), job.sources, job.eos, job.options);
  torch::Tensors answer;
  for (const auto& [name, tensor] : nmt::SearchJob::pack_answer(found))
    answer[name] = torch::from_host(tensor);
  return answer;
}

/// A CPU's fused kernels round what they multiply themselves.
torch::Trainable on_cpu(torch::Trainable trainable, Precision precision, bool fused) {
  trainable.takes_rounded_weights = false;
  trainable.arithmetic.portable = fused && torch::scalar_type(precision) == at::kFloat;
  return trainable;
}

}  // namespace

torch::Trainable trainable(const std::string& config) {
  const auto model = std::make_shared<Transformer>(nmt::ModelConfig::from_json(config));
  const auto search = [model](const torch::Tensors& batch, Peers& /*peers*/) {
    return search_with(*model, batch);
  };
  const auto score = [model](const torch::Tensors& batch, Peers& /*peers*/) {
    return torch::Tensors{{"log_probabilities", model->score(batch)}};
  };
  return {.module = model,
          .loss = std::bind_front(&Transformer::loss, model),
          .host_tensors = {"source", "source_lengths", "target", "target_lengths"},
          .awaits_weights = true,
          // Autograd would round the reference kernels' gradients to the parameters' type.
          .takes_rounded_weights = model->config().uses_fused_kernels(),
          .calls = {{nmt::SearchJob::name, search}, {nmt::scoring_job, score}},
          // Any change to the bits of the model or of its first weights needs a new name.
          .arithmetic = {"transformer-1"},
          .lends_gradients = true};
}

ModelFactory translation_model() {
  return [](const ModelContext& context) {
    if (context.gpu) require_precision(context.precision, gpu_capability());
    const auto config = nmt::ModelConfig::from_json(context.config);
    std::unique_ptr<Model> model = torch::model([&](const std::string& text) {
      if (context.gpu) return trainable(text);
      return on_cpu(trainable(text), context.precision, config.uses_fused_kernels());
    })(context);
    // Only now has the adapter set the deterministic mode, which picks among LibTorch's kernels.
    if (!context.gpu || !config.uses_fused_kernels()) return model;
    for (const int heads : std::set{config.encoder.heads, config.decoder.heads}) {
      check_kernels(fused_gpu_kernels(), {at::kCUDA, static_cast<at::DeviceIndex>(*context.gpu)},
                    torch::scalar_type(context.precision), config.width / heads);
    }
    return model;
  };
}

}  // namespace lockstep::transformer
