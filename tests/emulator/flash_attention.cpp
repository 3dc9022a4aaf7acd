// LibTorch's variable-length flash attention, for CPU tensors. It is as strict about its arguments
// as the real one.

#include <ATen/ATen.h>
#include <torch/library.h>

#include <map>

namespace {

void flash_attention(const c10::OperatorHandle& op, c10::Stack* stack) {
  std::map<std::string, at::IValue> in;
  for (std::size_t i = 0; i < stack->size(); ++i)
    in[op.schema().arguments()[i].name()] = stack->at(i);

  const auto sentences_of = [&](const char* rows, const char* offsets, const char* longest) {
    const at::Tensor all = in[rows].toTensor();
    const at::Tensor list = in[offsets].toTensor();
    TORCH_CHECK(all.dim() == 3 && all.element_size() == 2 && all.stride(2) == 1 &&
                all.size(2) % 8 == 0 && all.size(2) <= 256);
    TORCH_CHECK(list.scalar_type() == at::kInt && list.is_contiguous() &&
                list[-1].item<int>() == all.size(0) && list.diff().min().item<int>() > 0 &&
                list.diff().max().item<int>() == in[longest].toInt());
    return all.transpose(0, 1).tensor_split(list.slice(0, 1, -1).to(at::kLong), 1);
  };
  std::vector<at::Tensor> results = sentences_of("query", "cum_seq_q", "max_q");
  const std::vector<at::Tensor> keys = sentences_of("key", "cum_seq_k", "max_k");
  const std::vector<at::Tensor> values = sentences_of("value", "cum_seq_k", "max_k");
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = at::scaled_dot_product_attention(
        results[i], keys[i], values[i], {}, in["dropout_p"].toDouble(), in["is_causal"].toBool());
  }
  *stack = {at::cat(results, 1).transpose(0, 1)};
  stack->resize(op.schema().returns().size(), at::Tensor());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradCPU, library) {
  library.impl("_flash_attention_forward",
               torch::CppFunction::makeFromBoxedFunction<flash_attention>());
}
