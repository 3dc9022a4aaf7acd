#include "apps/transformer/initial_values.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <mutex>
#include <numbers>
#include <span>

#include "lockstep/portable.hpp"
#include "lockstep/random.hpp"

namespace lockstep::transformer {
namespace {

RandomKey draw_key() {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  return {generator.get<at::CPUGeneratorImpl>()->random64()};
}

/// `value_of` turns 64 random bits into an element.
template <class ValueOf>
at::Tensor random_weights(at::IntArrayRef shape, ValueOf value_of) {
  const RandomKey key = draw_key();
  at::Tensor weights = at::empty(shape, at::kFloat);
  const std::span values(weights.data_ptr<float>(), weights.numel());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(value_of(key.child(i).bits));
  }
  return weights;
}

/// The wavelengths grow by a factor of 10,000 over `spread` / 2 columns.
at::Tensor waves(std::int64_t positions, std::int64_t width, std::int64_t spread) {
  const std::int64_t half = (width + 1) / 2;
  at::Tensor table = at::empty({positions, 2 * half}, at::kFloat);
  auto values = table.accessor<float, 2>();
  for (std::int64_t i = 0; i < half; ++i) {
    const double scale =
        portable::pow(10'000, static_cast<double>(2 * i) / static_cast<double>(spread));
    for (std::int64_t position = 0; position < positions; ++position) {
      const double angle = static_cast<double>(position) / scale;
      values[position][i] = static_cast<float>(portable::sin(angle));
      values[position][half + i] = static_cast<float>(portable::cos(angle));
    }
  }
  return table;
}

}  // namespace

at::Tensor uniform_weights(at::IntArrayRef shape, double bound) {
  return random_weights(shape, [step = bound * 0x1p-31](std::uint64_t bits) {
    return (static_cast<std::int32_t>(bits) + 0.5) * step;
  });
}

at::Tensor normal_weights(at::IntArrayRef shape, double deviation) {
  // The four have a variance of 2^32 / 12 each.
  return random_weights(shape,
                        [step = deviation * std::numbers::sqrt3 * 0x1p-16](std::uint64_t bits) {
                          int sum = 2;
                          for (int shift = 0; shift < 64; shift += 16)
                            sum += static_cast<std::int16_t>(bits >> shift);
                          return sum * step;
                        });
}

at::Tensor sinusoids(std::int64_t positions, std::int64_t width) {
  return waves(positions, width, width);
}

at::Tensor m2m100_sinusoids(std::int64_t positions, std::int64_t width) {
  return waves(positions + 2, width, width - 2).slice(0, 2).clone();
}

}  // namespace lockstep::transformer
