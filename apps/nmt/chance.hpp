#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/random.hpp"

/// Random choices from keys. The standard library's distributions differ between its makers.
namespace lockstep::nmt {

/// From [0, 1).
inline double uniform_of(RandomKey key) { return static_cast<double>(key.bits >> 11) * 0x1p-53; }

/// Takes a key's children in turn.
class Chance {
 public:
  explicit Chance(RandomKey key) : key_(key) {}

  bool happens(double probability) { return uniform_of(next()) < probability; }
  std::size_t below(std::size_t count) { return next().bits % count; }

 private:
  RandomKey next() { return key_.child(taken_++); }

  RandomKey key_;
  std::uint64_t taken_ = 0;
};

}  // namespace lockstep::nmt
