#pragma once

#include <algorithm>
#include <vector>

#include "lockstep/tensor.hpp"

namespace lockstep::nmt {

/// The mean over the first dimension of an fp32 table, added in double.
inline Bytes mean_row(const HostTensor& table) {
  const std::span values = table.values<float>();
  const std::size_t width = values.size() / table.shape[0];
  std::vector<double> sums(width);
  for (std::size_t i = 0; i < values.size(); ++i) sums[i % width] += values[i];
  std::vector<float> mean(width);
  std::ranges::transform(sums, mean.begin(), [&](double sum) {
    return static_cast<float>(sum / static_cast<double>(table.shape[0]));
  });
  return HostTensor::of(mean).data;
}

}  // namespace lockstep::nmt
