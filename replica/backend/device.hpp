#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "lockstep/error.hpp"
#include "replica/backend/arithmetic.hpp"
#include "replica/backend/encoding.hpp"
#include "replica/backend/step_work.hpp"

namespace lockstep::replica {

/// Owns memory that a device has allocated.
template <class T>
using DeviceArray = std::unique_ptr<T, void (*)(void*)>;
using DeviceMemory = DeviceArray<std::byte>;

/// A GPU has no room for an allocation.
class OutOfDeviceMemory : public Error {
 public:
  using Error::Error;
};

/// The model runs on `compute`, and so does everything that names no stream. The communicator
/// orders that against the exchange streams. A CPU does all work at once, in the order of the
/// calls.
enum class Stream : std::uint8_t { compute };

/// A communicator's streams are numbered from 0.
constexpr Stream exchange_stream(std::size_t number) { return static_cast<Stream>(1 + number); }

/// Adds arrays element by element, in the order that `terms` spell out.
struct TreeSum {
  std::vector<Term> terms;
  float* output = nullptr;  ///< May be one of the terms.
  std::size_t count = 0;    ///< In whole blocks.
  /// If set, gets the squared norm of each block of the output. No float overflows a double when
  /// squared, so a norm is finite exactly if its whole block is.
  double* block_norms = nullptr;
  Probe probe{};
};

/// A weighted sum of arrays. It is taken in double and in the order of the operands, so the mean of
/// equal arrays is exact.
struct Blend {
  std::vector<Operand> operands;
  BlendOutput output;     ///< May be an operand of the same encoding.
  std::size_t count = 0;  ///< In whole blocks.
};

using OptimizerStep = std::variant<SgdStep, MomentumStep, AdamStep, AmsGradStep, AdagradStep,
                                   ScheduleFreeStep, AverageStep, PreconditionerStep, FillStep>;

/// One half of the back-end seam: memory and the fused kernels. Work may finish after a call has
/// returned. A kernel's arrays must begin on a multiple of 16 bytes.
class Device {
 public:
  virtual ~Device() = default;

  /// The GPU model or the instruction set.
  [[nodiscard]] virtual std::string hardware() const = 0;

  /// Lets the calling thread use the device, if it is not the one that opened it.
  virtual void select() const = 0;

  /// Zeroed and 256-byte aligned.
  [[nodiscard]] virtual DeviceMemory allocate(std::size_t bytes) = 0;

  /// The same for `count` elements.
  template <class T>
  [[nodiscard]] DeviceArray<T> allocate_array(std::size_t count) {
    DeviceMemory memory = allocate(count * sizeof(T));
    return {reinterpret_cast<T*>(memory.release()), memory.get_deleter()};
  }

  /// Zeroed host memory that a `copy` can use without holding up the caller.
  [[nodiscard]] virtual DeviceMemory allocate_pinned(std::size_t bytes) = 0;

  virtual void zero(void* memory, std::size_t bytes) = 0;

  /// Either side may be host memory, which is then in use until `Communicator::wait`. Unless that
  /// memory is pinned the call may block on earlier work, so no collective may be among that.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  virtual void sum(const TreeSum& sum, Stream stream) = 0;

  virtual void blend(const Blend& blend, Stream stream) = 0;

  virtual void step(const OptimizerStep& step, const StepWork& work) = 0;
};

/// Views device memory as an array.
template <class T>
T* as(std::byte* memory) {
  return reinterpret_cast<T*>(memory);
}

}  // namespace lockstep::replica
