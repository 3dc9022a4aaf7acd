#include "apps/transformer/factory.hpp"

#include <algorithm>
#include <set>

#include "apps/nmt/jobs.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/transformer/cached_decoder.hpp"

namespace lockstep::transformer {
namespace {

void require_precision(Precision precision, int capability) {
  if (precision != Precision::bf16 || capability >= ampere) return;
  throw UsageError(c10::str("this GPU is sm_", capability, ", and bf16 needs sm_", ampere,
                            " or later; use --precision fp16"));
}

torch::Tensors search_with(const Ensemble& models, const torch::Tensors& batch) {
  TensorMap tensors;
  for (const auto& [name, tensor] : batch) tensors[name] = torch::to_host(tensor);
  const auto job = nmt::SearchJob::unpack(tensors);
  const auto found = job.run(*cached_decoder(models, job.shortlist));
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

/// Has the student learn from the teacher's predictions too, in training but not in validation.
void add_teacher(torch::Trainable& trainable, Transformer& student, const nmt::Teacher& teacher) {
  const Ensemble models(teacher.members);
  trainable.frozen = models.module();
  trainable.frozen_state = [teacher] {
    std::vector<TensorMap> each;
    each.reserve(teacher.directories.size());
    for (const std::string& path : teacher.directories)
      each.push_back(nmt::read_model(path).weights);
    return nmt::weights_of_members(std::move(each));
  };
  trainable.loss = [&student, models, teacher](const torch::Tensors& batch, RandomKey key) {
    if (!student.is_training() || teacher.weight == 0) return student.loss(batch, key);
    return student.loss(batch, key, models.predict(batch, teacher.top_k), teacher.weight);
  };
}

std::vector<nmt::ModelConfig> all_of(nmt::Networks networks) {
  std::ranges::copy(networks.teacher.members, std::back_inserter(networks.members));
  return networks.members;
}

}  // namespace

torch::Trainable trainable(const std::string& config) {
  const auto networks = nmt::Networks::from_json(config);
  const Ensemble models(networks.members);
  Transformer& first = *models.members().front();
  const auto search = [models](const torch::Tensors& batch, Peers& /*peers*/) {
    return search_with(models, batch);
  };
  const auto score = [models](const torch::Tensors& batch, Peers& /*peers*/) {
    return torch::Tensors{{"log_probabilities", models.score(batch)}};
  };
  torch::Trainable all{
      .module = models.module(),
      .loss = [&first](const torch::Tensors& batch,
                       RandomKey key) { return first.loss(batch, key); },
      .host_tensors = {"source", "source_lengths", "target", "target_lengths", "options", "keys",
                       "shortlist"},
      .awaits_weights = true,
      // Autograd would round the reference kernels' gradients to the parameters' type.
      .takes_rounded_weights = first.config().uses_fused_kernels(),
      .calls = {{nmt::SearchJob::name, search}, {nmt::scoring_job, score}},
      // Any change to the bits of the model or of its first weights needs a new name.
      .arithmetic = {"transformer-1"},
      .lends_gradients = true};
  if (!networks.teacher.members.empty()) add_teacher(all, first, networks.teacher);
  return all;
}

ModelFactory translation_model() {
  return [](const ModelContext& context) {
    if (context.gpu) require_precision(context.precision, gpu_capability());
    const std::vector<nmt::ModelConfig> configs = all_of(nmt::Networks::from_json(context.config));
    std::unique_ptr<Model> model = torch::model([&](const std::string& text) {
      if (context.gpu) return trainable(text);
      return on_cpu(trainable(text), context.precision,
                    std::ranges::all_of(configs, &nmt::ModelConfig::uses_fused_kernels));
    })(context);
    if (!context.gpu) return model;
    // Only now has the adapter set the deterministic mode, which picks among LibTorch's kernels.
    std::set<int> head_widths;
    for (const nmt::ModelConfig& config : configs) {
      if (!config.uses_fused_kernels()) continue;
      head_widths.insert(
          {config.width / config.encoder.heads, config.width / config.decoder.heads});
    }
    for (const int head_width : head_widths) {
      check_kernels(fused_gpu_kernels(), {at::kCUDA, static_cast<at::DeviceIndex>(*context.gpu)},
                    torch::scalar_type(context.precision), head_width);
    }
    return model;
  };
}

}  // namespace lockstep::transformer
