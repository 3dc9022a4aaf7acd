#pragma once

#include <memory>
#include <span>

#include "futures/wire.hpp"

namespace lockstep::replica {

/// A lossy code for the gradient of one parameter, in host memory.
class Compressor {
 public:
  virtual ~Compressor() = default;

  /// Appends the code of `values`, and leaves in them what it has missed.
  virtual void compress(std::span<float> values, futures::Writer& code) = 0;

  /// Reads one such code, and adds what it stands for.
  virtual void add(futures::Reader& code, std::span<float> sum) const = 0;
};

/// A file each.
std::unique_ptr<Compressor> top_k(double ratio);
std::unique_ptr<Compressor> one_bit();

}  // namespace lockstep::replica
