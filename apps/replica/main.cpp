#include <cstdio>

#include "apps/nmt/model_config.hpp"
#include "apps/transformer/factory.hpp"

// The program that `lockstep` starts for each device. It is apart because LibTorch takes 400 MB and
// half a second to load, which only a replica has any use for.
int main(int argc, char** argv) {
  using namespace lockstep;
  serve_if_replica(argc, argv, {{nmt::model_name, transformer::translation_model()}});
  std::fputs("error: only 'lockstep' can start this program\n", stderr);
  return 2;
}
