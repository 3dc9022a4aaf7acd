#pragma once

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>

#include <cstring>
#include <mutex>

#include "lockstep/torch.hpp"

/// LibTorch's global state and its errors, around one run of the user's code.
namespace lockstep::torch {

inline void seed_generators(at::Device device, RandomKey key) {
  for (const at::Device each : {at::Device(at::kCPU), device}) {
    at::Generator generator = at::globalContext().defaultGenerator(each);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(key.bits);
  }
}

class OutOfMemory final : public std::bad_alloc {
 public:
  explicit OutOfMemory(const char* message) : message_(message) {}
  [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

 private:
  Error message_;
};

/// The CPU's allocator has no class of its own for this, and TorchScript keeps only the message.
inline void throw_if_out_of_memory(const char* message) {
  for (const char* phrase : {"can't allocate memory", "CUDA out of memory"}) {
    if (const char* cause = std::strstr(message, phrase)) throw OutOfMemory(cause);
  }
}

/// Rethrows LibTorch's errors without the pages of stack trace that `what()` adds to them.
template <class Function>
auto with_plain_errors(Function function) {
  try {
    return function();
  } catch (const c10::OutOfMemoryError& error) {
    throw OutOfMemory(error.what_without_backtrace());
  } catch (const c10::Error& error) {
    throw_if_out_of_memory(error.what_without_backtrace());
    throw Error(error.what_without_backtrace());
  } catch (const std::runtime_error& error) {
    throw_if_out_of_memory(error.what());
    throw;
  }
}

/// LibTorch repeats some warnings on every call, such as that of an RNN whose weights cuDNN copies.
class WarnOnce final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    if (seen_.insert(warning.msg()).second) WarningHandler::process(warning);
  }

 private:
  std::set<std::string> seen_;
};

class Autocast {
 public:
  Autocast(at::DeviceType device, Precision precision) : device_(device) {
    if (scalar_type(precision) == at::kFloat) return;
    at::autocast::set_autocast_dtype(device, scalar_type(precision));
    at::autocast::set_autocast_enabled(device, true);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

  ~Autocast() {
    at::autocast::set_autocast_enabled(device_, false);
    // The cache holds casts of the weights, and would outlive the next update.
    at::autocast::clear_cache();
  }

 private:
  at::DeviceType device_;
};

}  // namespace lockstep::torch
