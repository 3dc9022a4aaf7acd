// The kernels that read logits. A block has one row, and its threads take turns on the packs.

#include <cfloat>
#include <climits>
#include <cmath>

#include "apps/transformer/kernels/cuda/device/threads.cuh"

namespace lockstep::transformer::cuda {
namespace {

constexpr int threads = 256;

/// Calls `visit(first class, logits)` for each of this thread's packs.
template <class T, class Work, class Visit>
__device__ void for_own_packs(const Work& work, Visit visit) {
  for (int first = static_cast<int>(threadIdx.x) * wide; first < work.stride;
       first += threads * wide) {
    visit(first, load<T, wide>(work.logits, std::int64_t{blockIdx.x} * work.stride + first));
  }
}

/// What a softmax and a smoothed loss need to know of some logits.
struct Summary {
  [[nodiscard]] __device__ float log_partition() const { return maximum + logf(partition); }

  float maximum;
  float partition;  ///< The sum of exp(logit - maximum).
  float sum;
};

__device__ Summary operator+(const Summary& a, const Summary& b) {
  const float maximum = fmaxf(a.maximum, b.maximum);
  return {maximum,
          a.partition * __expf(a.maximum - maximum) + b.partition * __expf(b.maximum - maximum),
          a.sum + b.sum};
}

template <class T, class Work>
__device__ Summary summarize_row(const Work& work) {
  Summary own{-FLT_MAX, 0, 0};
  for_own_packs<T>(work, [&](int first, Floats<wide> logits) {
    Summary part{own.maximum, 0, 0};
    for (int k = 0; k < wide; ++k) {
      const bool is_class = first + k < work.classes;
      part.sum += is_class ? logits[k] : 0;
      logits[k] = is_class ? logits[k] : -INFINITY;
      part.maximum = fmaxf(part.maximum, logits[k]);
    }
    for (int k = 0; k < wide; ++k) part.partition += __expf(logits[k] - part.maximum);
    own = own + part;
  });
  return reduce_block(own);
}

template <class T>
__global__ void __launch_bounds__(threads) cross_entropy(const CrossEntropy work) {
  const std::int64_t row = std::int64_t{blockIdx.x} * work.stride;
  const bool is_class = work.labels[blockIdx.x] >= 0 && work.labels[blockIdx.x] < work.classes;
  const int label = is_class ? static_cast<int>(work.labels[blockIdx.x]) : 0;
  // This must be read before the reduction's barrier, after which another thread overwrites it.
  const float label_logit = load<T, 1>(work.logits, row + label)[0];
  const Summary whole = summarize_row<T>(work);
  const float log_partition = is_class ? whole.log_partition() : NAN;
  const float floor = work.smoothing / static_cast<float>(work.classes);

  for_own_packs<T>(work, [&](int first, Floats<wide> logits) {
    for (int k = 0; k < wide; ++k) {
      const float target = first + k == label ? floor + (1 - work.smoothing) : floor;
      logits[k] = first + k < work.classes ? __expf(logits[k] - log_partition) - target : 0;
    }
    store<T>(work.logits, row + first, logits * work.gradient_scale);
  });
  if (threadIdx.x != 0) return;
  const Floats<2> losses{{log_partition - (1 - work.smoothing) * label_logit - floor * whole.sum,
                          log_partition - label_logit}};
  store<float>(work.losses, std::int64_t{2} * blockIdx.x, losses);
}

struct Candidate {
  [[nodiscard]] __device__ bool precedes(const Candidate& other) const {
    return logit > other.logit || (logit == other.logit && index < other.index);
  }

  float logit;
  int index;
};

struct Better {
  __device__ Candidate operator()(const Candidate& a, const Candidate& b) const {
    return a.precedes(b) ? a : b;
  }
};

/// The best of this thread's classes that come after `last`.
__device__ Candidate next_after(Candidate last, const TopClasses& work) {
  Candidate best{-INFINITY, INT_MAX};
  for_own_packs<float>(work, [&](int first, const Floats<wide>& logits) {
    for (int k = 0; k < wide; ++k) {
      const Candidate each{logits[k], first + k};
      if (each.index < work.classes && last.precedes(each) && each.precedes(best)) best = each;
    }
  });
  return best;
}

/// A tournament: in each round the threads put up their best, and only the winner looks again.
__global__ void __launch_bounds__(threads) top_classes(const TopClasses work) {
  const float log_partition = summarize_row<float>(work).log_partition();
  Candidate own = next_after({INFINITY, -1}, work);
  for (int round = 0; round < work.count; ++round) {
    const Candidate winner = reduce_block(own, Better());
    if (own.index == winner.index) own = next_after(winner, work);
    if (threadIdx.x != 0) continue;
    const std::int64_t place = std::int64_t{blockIdx.x} * work.count + round;
    work.log_probabilities[place] = winner.logit - log_partition;
    work.best[place] = winner.index;
  }
}

}  // namespace

void launch(const CrossEntropy& work) {
  with_type(work.type,
            [&](auto real) { run(cross_entropy<decltype(real)>, work.rows, threads, work); });
}

void launch(const TopClasses& work) { run(top_classes, work.rows, threads, work); }

}  // namespace lockstep::transformer::cuda
