#pragma once

#include <cstdint>

#include "apps/transformer/kernels/dropout_mask.hpp"

/// The model's CUDA kernels, on bare memory. Each call queues its work on the current device's
/// default stream, and throws `Error` if that fails. No kernel uses atomics, and the order of every
/// sum follows from the sizes alone. nvcc reads this file as C++17.
///
/// Unless a kernel says otherwise, its arrays are dense, begin on a multiple of 16 bytes, and have
/// a multiple of `wide` elements in a row.
namespace lockstep::transformer::cuda {

enum class Real : std::uint8_t { f32, bf16, f16 };

/// So many elements are 16 bytes in half precision, which is the most that a thread loads at once.
inline constexpr int wide = 8;

/// A parameter, which may be in 32 bits whatever the type of the work.
struct Parameter {
  const void* data;
  Real type;
};

/// The residual stream, or its gradient, which is the sum of the two arrays.
struct Stream {
  float* exact;
  void* rounded;  ///< In the type of the work. Unused if that is f32.
};

/// output = dropout(input) + residual, for any count and alignment. One of the input and the output
/// is f32.
struct DropoutAdd {
  DropoutMask mask;
  const void* input;
  Real input_type;
  const float* residual;  ///< May be null.
  void* output;
  Real output_type;
  std::int64_t count;
};

/// output = dropout(scale * table[token] + sinusoids[position]).
struct Embed {
  Real type;
  int rows;
  int width;
  const int* tokens;  ///< A negative one stands for `start`.
  const int* positions;
  Parameter table;
  const float* start;  ///< Null for zeros.
  const float* sinusoids;
  float scale;
  DropoutMask mask;
  Stream output;
};

/// Adds the gradient of an `Embed` to its table's. The host has sorted the rows by token, and has
/// cut each token's rows into pieces, so that a frequent token does not fall to a single block.
struct EmbedGradient {
  Real type;
  int width;
  float scale;
  DropoutMask mask;
  Stream of_output;
  const int* sorted_rows;
  int pieces;
  const int* piece_offsets;  ///< Into `sorted_rows`, and one more for the end.
  int distinct;
  const int* tokens;         ///< The distinct ones.
  const int* token_offsets;  ///< Into the pieces, and one more for the end.
  float* piece_sums;         ///< Room for `[pieces, width]`.
  float* of_table;
};

inline constexpr int widest_norm = 2048;

/// output = layer_norm(dropout(input) + residual).
struct AddAndNorm {
  Real type;
  int rows;
  int width;
  const void* input;
  DropoutMask mask;
  const float* residual;
  Parameter gain;
  Parameter shift;
  float epsilon;
  Stream output;
  float* sum;        ///< What goes into the norm. It may be null.
  void* normalized;  ///< Before the gain and the shift.
  float* scales;     ///< One over each row's deviation.
};

/// A sum over rows is first taken in this many bands, each by one block.
constexpr int bands_of(int rows) {
  constexpr int least_rows = 8;
  constexpr int most_bands = 512;
  return rows < least_rows * most_bands ? (rows + least_rows - 1) / least_rows : most_bands;
}

struct AddAndNormGradient {
  Real type;
  int rows;
  int width;
  Stream of_output;
  const float* of_sum;  ///< May be null.
  const void* normalized;
  const float* scales;
  Parameter gain;
  DropoutMask mask;
  void* of_input;
  float* of_residual;
  float* band_sums;  ///< Room for `[3, bands, width]`.
  /// These three are added to. The bias is that of the layer which made the input.
  float* of_gain;
  float* of_shift;
  float* of_bias;
};

/// Adds the sum of a layer's output gradient over the rows to its bias's gradient. Behind a ReLU it
/// first takes that gradient through the ReLU.
struct BiasGradient {
  Real type;
  int rows;
  int width;
  const void* of_output;
  const void* rectified;  ///< The ReLU's output. If it is null, so is the next.
  void* of_product;
  float* band_sums;  ///< Room for `[bands, width]`.
  float* of_bias;
};

inline constexpr int most_teacher_classes = 128;

/// Overwrites each row of logits with the gradient of the loss that `Targets` describes, times
/// `gradient_scale`.
struct CrossEntropy {
  void* logits;
  Real type;
  int targets;  ///< Each has a row, or two if `consistency` is not 0.
  int classes;
  int stride;  ///< The elements in a row. Those past the classes are ignored, and become 0.
  const std::int64_t* labels;
  float smoothing;
  float consistency;
  float teacher_weight;
  int teacher_count;  ///< Of each of these for each target. They need no alignment.
  const std::int64_t* teacher_classes;
  const float* teacher_log_probabilities;
  float gradient_scale;
  /// Two for each target: smoothed, and plain. They are NaN for a label that is no class.
  float* losses;
};

/// Finds the `count` likeliest classes of each row. Among equals the lower class comes first.
struct TopClasses {
  const float* logits;
  int rows;
  int classes;
  int stride;
  int count;
  float* log_probabilities;
  std::int64_t* best;
};

void launch(const DropoutAdd& work);
void launch(const Embed& work);
void launch(const EmbedGradient& work);
void launch(const AddAndNorm& work);
void launch(const AddAndNormGradient& work);
void launch(const BiasGradient& work);
void launch(const CrossEntropy& work);
void launch(const TopClasses& work);

}  // namespace lockstep::transformer::cuda
