#pragma once

#include <functional>

namespace lockstep::torch {

/// Runs tasks 0 to `count - 1` on the threads of LibTorch's own kernels. Those spin for a while
/// when they are idle, so a second pool would have to fight them for the cores.
void on_aten_threads(int count, const std::function<void(int)>& task);

}  // namespace lockstep::torch
