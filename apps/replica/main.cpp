#include <cstdio>

#include "apps/nmt/model_config.hpp"
#include "apps/replica/gpu_libraries.hpp"
#include "apps/replica/tensor_allocator.hpp"
#include "apps/transformer/factory.hpp"

// The program that `lockstep` starts for each device. It is apart because LibTorch takes much time
// and memory to load, and only a replica has any use for it.
int main(int argc, char** argv) {
  using namespace lockstep;
  allocate_tensors_with_malloc();
  const auto build = [](const ModelContext& context) {
    if (context.gpu) load_gpu_libraries();
    return transformer::translation_model()(context);
  };
  serve_if_replica(argc, argv, {{nmt::model_name, build}});
  std::fputs("error: only 'lockstep' can start this program\n", stderr);
  return 2;
}
