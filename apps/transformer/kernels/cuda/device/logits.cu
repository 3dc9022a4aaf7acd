// The kernels that read logits. A block has one row, and its threads take turns on the packs.

#include <cfloat>
#include <climits>
#include <cmath>

#include "apps/transformer/kernels/cuda/device/threads.cuh"

namespace lockstep::transformer::cuda {
namespace {

constexpr int threads = 256;
static_assert(most_teacher_classes <= threads);

/// Calls `visit(first class, logits)` for each of this thread's packs.
template <class T, class Work, class Visit>
__device__ void for_own_packs(const Work& work, std::int64_t row, Visit visit) {
  for (int first = static_cast<int>(threadIdx.x) * wide; first < work.stride;
       first += threads * wide) {
    visit(first, load<T, wide>(work.logits, row * work.stride + first));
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
__device__ Summary summarize_row(const Work& work, std::int64_t row) {
  Summary own{-FLT_MAX, 0, 0};
  for_own_packs<T>(work, row, [&](int first, Floats<wide> logits) {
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

struct RowLoss {
  float smoothed;
  float plain;
  float log_partition;
};

/// The block's target distribution: a floor under all classes, and peaks on a few.
class Target {
 public:
  /// All threads must call it. Each of the first ones takes one of the teacher's classes.
  __device__ explicit Target(const CrossEntropy& work)
      : work_(work),
        is_class_(work.labels[blockIdx.x] >= 0 && work.labels[blockIdx.x] < work.classes),
        label_(is_class_ ? static_cast<int>(work.labels[blockIdx.x]) : 0),
        floor_((1 - work.teacher_weight) * work.smoothing / static_cast<float>(work.classes)),
        peak_((1 - work.teacher_weight) * (1 - work.smoothing)) {
    __shared__ Peak taught[most_teacher_classes];
    taught_ = taught;
    if (work.teacher_count == 0) return;
    const std::int64_t first = std::int64_t{blockIdx.x} * work.teacher_count;
    const float* logs = work.teacher_log_probabilities + first;
    const float odds = has_own() ? __expf(logs[threadIdx.x] - logs[0]) : 0;
    const float share = work.teacher_weight * odds / reduce_block(odds);
    if (has_own()) {
      // A teacher that gives NaN names no class, and the share passes that NaN on.
      const std::int64_t place = work.teacher_classes[first + threadIdx.x];
      taught[threadIdx.x] = {place < work.classes ? static_cast<int>(place) : 0, share};
    }
    __syncthreads();
  }

  /// All threads must call it.
  template <class T>
  [[nodiscard]] __device__ RowLoss losses_of(std::int64_t row) const {
    const auto logit = [&](int place) {
      return load<T, 1>(work_.logits, row * work_.stride + place)[0];
    };
    // These must be read before a reduction's barrier, after which another thread overwrites them.
    const float label_logit = logit(label_);
    float at_peaks = peak_ * label_logit;
    if (work_.teacher_count > 0) {
      const Peak own = has_own() ? taught_[threadIdx.x] : Peak{};
      at_peaks += reduce_block(own.share * logit(own.place));
    }
    const Summary whole = summarize_row<T>(work_, row);
    const float log_partition = is_class_ ? whole.log_partition() : NAN;
    return {log_partition - at_peaks - floor_ * whole.sum, log_partition - label_logit,
            log_partition};
  }

  /// Writes a pack of `gradient` less the target.
  template <class T>
  __device__ void subtract_and_store(Floats<wide> gradient, std::int64_t row, int first) const {
    for (int k = 0; k < wide; ++k) gradient[k] -= first + k == label_ ? floor_ + peak_ : floor_;
    for (int i = 0; i < work_.teacher_count; ++i) {
      const Peak peak = taught_[i];
      if (peak.place < first || peak.place >= first + wide) continue;
      for (int k = 0; k < wide; ++k) gradient[k] -= first + k == peak.place ? peak.share : 0;
    }
    for (int k = 0; k < wide; ++k) gradient[k] = first + k < work_.classes ? gradient[k] : 0;
    store<T>(work_.logits, row * work_.stride + first, gradient * work_.gradient_scale);
  }

 private:
  struct Peak {
    int place;
    float share;
  };

  [[nodiscard]] __device__ bool has_own() const {
    const int own = static_cast<int>(threadIdx.x);
    return own < work_.teacher_count;
  }

  const CrossEntropy& work_;
  bool is_class_;
  int label_;
  float floor_;
  float peak_;
  const Peak* taught_;
};

/// Those past the classes are 0.
__device__ Floats<wide> probabilities(Floats<wide> logits, float log_partition, int classes_left) {
  for (int k = 0; k < wide; ++k) {
    logits[k] = k < classes_left ? __expf(logits[k] - log_partition) : 0;
  }
  return logits;
}

__device__ void store_losses(const CrossEntropy& work, float smoothed, float plain) {
  if (threadIdx.x != 0) return;
  store<float>(work.losses, std::int64_t{2} * blockIdx.x, Floats<2>{{smoothed, plain}});
}

template <class T>
__global__ void __launch_bounds__(threads)
    cross_entropy(const __grid_constant__ CrossEntropy work) {
  const Target target(work);
  const RowLoss row = target.losses_of<T>(blockIdx.x);
  for_own_packs<T>(work, blockIdx.x, [&](int first, const Floats<wide>& logits) {
    target.subtract_and_store<T>(probabilities(logits, row.log_partition, work.classes - first),
                                 blockIdx.x, first);
  });
  store_losses(work, row.smoothed, row.plain);
}

/// A block has two rows. With the gap d between their logits, their divergences from each other add
/// up to E_p[d] - E_q[d]. The gradient of that in the first row is p - q + p (d - E_p[d]).
template <class T>
__global__ void __launch_bounds__(threads, 2)
    paired_cross_entropy(const __grid_constant__ CrossEntropy work) {
  const std::int64_t top = std::int64_t{2} * blockIdx.x;
  const Target target(work);
  const RowLoss a = target.losses_of<T>(top);
  const RowLoss b = target.losses_of<T>(top + 1);
  const auto for_own_pairs = [&](auto visit) {
    for_own_packs<T>(work, top, [&](int first, const Floats<wide>& upper) {
      const Floats<wide> lower = load<T, wide>(work.logits, (top + 1) * work.stride + first);
      visit(first, probabilities(upper, a.log_partition, work.classes - first),
            probabilities(lower, b.log_partition, work.classes - first), upper + lower * -1.0F);
    });
  };

  using Packed = const Floats<wide>&;
  Floats<2> own{};
  for_own_pairs([&](int /*first*/, Packed p, Packed q, Packed gap) {
    own = own + Floats<2>{{total(p * gap), total(q * gap)}};
  });
  const Floats<2> mean_gap = reduce_block(own);
  for_own_pairs([&](int first, Packed p, Packed q, Packed gap) {
    const Floats<wide> excess = p + q * -1.0F;
    target.subtract_and_store<T>(p + (excess + p * (gap + -mean_gap[0])) * work.consistency, top,
                                 first);
    target.subtract_and_store<T>(q + (excess + q * (gap + -mean_gap[1])) * -work.consistency,
                                 top + 1, first);
  });
  store_losses(work, a.smoothed + b.smoothed + work.consistency * (mean_gap[0] - mean_gap[1]),
               a.plain + b.plain);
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
  for_own_packs<float>(work, blockIdx.x, [&](int first, const Floats<wide>& logits) {
    for (int k = 0; k < wide; ++k) {
      const Candidate each{logits[k], first + k};
      if (each.index < work.classes && last.precedes(each) && each.precedes(best)) best = each;
    }
  });
  return best;
}

/// A tournament: in each round the threads put up their best, and only the winner looks again.
__global__ void __launch_bounds__(threads) top_classes(const TopClasses work) {
  const float log_partition = summarize_row<float>(work, blockIdx.x).log_partition();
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
  with_type(work.type, [&](auto real) {
    using T = decltype(real);
    run(work.consistency > 0 ? paired_cross_entropy<T> : cross_entropy<T>, work.targets, threads,
        work);
  });
}

void launch(const TopClasses& work) { run(top_classes, work.rows, threads, work); }

}  // namespace lockstep::transformer::cuda
