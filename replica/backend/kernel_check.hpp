#pragma once

#include <functional>

#include "replica/backend/device.hpp"

namespace lockstep::replica {

/// Runs the tree sum and each optimizer on a small input, and throws `Error` unless the device
/// gives the bits that the CPU does. `wait` returns once the device's compute stream is idle.
void check_kernels(Device& device, const std::function<void()>& wait);

}  // namespace lockstep::replica
