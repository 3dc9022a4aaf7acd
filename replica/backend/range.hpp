#pragma once

#include <algorithm>
#include <cstddef>

namespace lockstep::replica {

/// The half-open range [begin, end), of batches or of elements.
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] std::size_t size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return begin == end; }

  [[nodiscard]] Range overlap(Range other) const {
    const std::size_t from = std::max(begin, other.begin);
    return {from, std::max(from, std::min(end, other.end))};
  }

  /// One of `parts` contiguous, nearly equal parts. The longer ones come first.
  [[nodiscard]] Range part(int index, int parts) const {
    const auto border = [&](std::size_t i) {
      return begin + i * (size() / parts) + std::min(i, size() % parts);
    };
    return {border(index), border(index + 1)};
  }

  friend bool operator==(Range, Range) = default;
};

/// Which of a step's `count` batches go to `rank`. Rank 0 always has the first.
inline Range share_of(int rank, int replicas, std::size_t count) {
  return Range{0, count}.part(rank, replicas);
}

}  // namespace lockstep::replica
