#pragma once

#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "lockstep/bytes.hpp"

namespace lockstep::test {

/// One of our parsers, for libFuzzer and for the ordinary tests.
struct FuzzTarget {
  /// Returns whether the parser took the input. It aborts if the parser has broken a promise, and
  /// lets out any exception that the parser should not throw.
  bool (*run)(ByteView input);
  /// Inputs that it takes.
  std::vector<Bytes> (*seeds)();
};

const std::map<std::string, FuzzTarget>& fuzz_targets();

// Those of app_targets.cpp.
extern const FuzzTarget config_target;
extern const FuzzTarget model_target;
extern const FuzzTarget metrics_target;
extern const FuzzTarget tokenizers_target;

inline void promise(bool kept) {
  if (!kept) std::abort();
}

inline Bytes copy_of(std::string_view text) {
  return {bytes_of(text).begin(), bytes_of(text).end()};
}

}  // namespace lockstep::test
