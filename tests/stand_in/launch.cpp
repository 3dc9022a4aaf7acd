// The real kernels run in the emulator, as work on the stand-in's streams.

#include "tests/emulator/fibres.hpp"
#include "tests/stand_in/gpu.hpp"

namespace lockstep::test {

/// Every other GPU runs its threads in reverse.
void emulator::submit(cudaStream_t stream, const std::function<void()>& grid) {
  const stand_in::Gpu::Call gpu;
  if (gpu->runs_at_once()) return grid();
  const Settings own{.reversed = gpu->use_context() % 2 == 1,
                     .skipped_barrier = stand_in::has_fault("skipped-barrier") ? 0 : -1};
  stand_in::note("launch");
  gpu->run_later(stream, [=] {
    settings = own;
    grid();
  });
}

}  // namespace lockstep::test
