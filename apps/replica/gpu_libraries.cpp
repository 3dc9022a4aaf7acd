#include "apps/replica/gpu_libraries.hpp"

#include <dlfcn.h>

#include <string>

#include "lockstep/error.hpp"

namespace lockstep {

void load_gpu_libraries() {
  // The loader looks for them in the program's run path, as it does for those that are linked.
  for (const char* name : {LOCKSTEP_CUBLASLT_NAME, "libtorch.so"}) {
    if (::dlopen(name, RTLD_LAZY | RTLD_GLOBAL) != nullptr) continue;
    throw Error(std::string("a GPU needs ") + name + ", which cannot be loaded: " + ::dlerror() +
                "; install a PyTorch with CUDA, or use --devices cpu");
  }
}

}  // namespace lockstep
