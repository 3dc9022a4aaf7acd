#include "replica/backend/cpu/kernels.hpp"

#include <array>
#include <cstring>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "replica/backend/cpu/kernels.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::replica::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

void add_block(const float* left, const float* right, float* output) {
  const hn::ScalableTag<float> d;
  for (std::size_t i = 0; i < block_size; i += hn::Lanes(d)) {
    hn::StoreU(hn::Add(hn::LoadU(d, left + i), hn::LoadU(d, right + i)), d, output + i);
  }
}

double add_by_halving(std::array<double, block_quarter>& sums) {
  for (std::size_t half = block_quarter / 2; half > 0; half /= 2) {
#pragma omp simd
    for (std::size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

template <class Floats>
HWY_INLINE auto square(Floats values) {
  const auto doubles = hn::PromoteTo(hn::ScalableTag<double>(), values);
  return hn::Mul(doubles, doubles);
}

/// The first loop is `sum_of_squares`, which the compiler does not vectorize well by itself.
double squared_norm(const float* block) {
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  HWY_ALIGN std::array<double, block_quarter> sums;
  for (std::size_t i = 0; i < block_quarter; i += hn::Lanes(wide)) {
    hn::Vec<decltype(narrow)> a, b, c, d;
    hn::LoadInterleaved4(narrow, block + 4 * i, a, b, c, d);
    hn::Store(hn::Add(hn::Add(square(a), square(b)), hn::Add(square(c), square(d))), wide,
              &sums[i]);
  }
  return add_by_halving(sums);
}

void probe_block(const Probe& probe, int at, const float* block, std::size_t offset) {
  if (at == Probe::nowhere) return;
  const float* scales = probe.scales + offset;
  HWY_ALIGN std::array<double, block_quarter> sums;
#pragma omp simd
  for (std::size_t i = 0; i < block_quarter; ++i) {
    sums[i] = sum_of_scaled_squares(block + 4 * i, scales + 4 * i);
  }
  probe.norms[at + offset / block_size] = add_by_halving(sums);
}

/// Works a block at a time, so that partial sums stay in the first-level cache and each operand is
/// read from memory once.
void tree_sum(const TreeSum& sum, Range blocks) {
  HWY_ALIGN std::array<std::array<float, block_size>, max_stack_depth> scratch;
  std::array<const float*, max_stack_depth> stack{};
  for (std::size_t block = blocks.begin; block < blocks.end; ++block) {
    const std::size_t offset = block * block_size;
    float* output = sum.output + offset;
    int top = -1;
    for (const Term& term : sum.terms) {
      stack[++top] = term.values + offset;
      probe_block(sum.probe, term.probed_at, stack[top], offset);
      for (int add = 0; add < term.adds; ++add) {
        --top;
        const bool root = top == 0 && &term == &sum.terms.back();
        float* target = root ? output : scratch[top].data();
        add_block(stack[top], stack[top + 1], target);
        stack[top] = target;
      }
    }
    if (stack[0] != output) std::memcpy(output, stack[0], block_size * sizeof(float));
    if (sum.block_norms != nullptr) sum.block_norms[block] = squared_norm(output);
    probe_block(sum.probe, sum.probe.output_at, output, offset);
  }
}

template <class Format>
void add_operand(const Operand operand, std::size_t first, double* sums) {
#pragma omp simd
  for (std::size_t i = 0; i < block_size; ++i) sums[i] += operand.term(Format{}, first + i);
}

template <class Format>
void store_sums(const BlendOutput output, std::size_t first, const double* sums) {
#pragma omp simd
  for (std::size_t i = 0; i < block_size; ++i) output.store(Format{}, first + i, sums[i]);
}

void blend_blocks(const Blend& blend, Range blocks) {
  HWY_ALIGN std::array<double, block_size> sums;
  for (std::size_t block = blocks.begin; block < blocks.end; ++block) {
    const std::size_t first = block * block_size;
    sums.fill(empty_sum);
    for (const Operand& operand : blend.operands) {
      with_format(operand.encoding,
                  [&]<class Format>(Format) { add_operand<Format>(operand, first, sums.data()); });
    }
    with_format(blend.output.encoding, [&]<class Format>(Format) {
      store_sums<Format>(blend.output, first, sums.data());
    });
  }
}

/// The arithmetic is scalar so that the GPU can share it, and is widened here to this target's
/// vectors. Taking both by value tells the compiler that no store changes them.
template <class Step>
void for_each_element(const Step step, const StepMemory memory) {
#pragma omp simd
  for (std::size_t i = 0; i < memory.count; ++i) step(memory, i);
}

template <class Format>
void round_block(const float* weights, void* copy) {
  auto* stored = static_cast<typename Format::Stored*>(copy);
#pragma omp simd
  for (std::size_t i = 0; i < block_size; ++i) stored[i] = Format::encode(weights[i]);
}

void optimizer_step(const OptimizerStep& step, const StepWork& work, Range blocks) {
  for (std::size_t i = blocks.begin; i < blocks.end; ++i) {
    const StepMemory block = work.block(i);
    std::visit([&](const auto& rule) { for_each_element(rule, block); }, step);
    if (work.rounded.values == nullptr) continue;
    std::uint16_t* copy = work.rounded.values + (block.weights - work.arrays.weights);
    with_format(work.rounded.encoding,
                [&]<class Format>(Format) { round_block<Format>(block.weights, copy); });
  }
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace lockstep::replica::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::replica::cpu {

HWY_EXPORT(tree_sum);
HWY_EXPORT(blend_blocks);
HWY_EXPORT(optimizer_step);
HWY_EXPORT(target_name);

void sum(const TreeSum& sum, Range blocks) { HWY_DYNAMIC_DISPATCH(tree_sum)(sum, blocks); }

void blend(const Blend& blend, Range blocks) { HWY_DYNAMIC_DISPATCH(blend_blocks)(blend, blocks); }

void step(const OptimizerStep& step, const StepWork& work, Range blocks) {
  HWY_DYNAMIC_DISPATCH(optimizer_step)(step, work, blocks);
}

std::string instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace lockstep::replica::cpu
#endif
