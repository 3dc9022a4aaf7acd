#pragma once

#include <vector>

#include "lockstep/sync.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// How an array is sent: scaled first, and then rounded.
struct Codec {
  static Codec of(Compression compression, double scale) {
    if (compression != Compression::fp16 && compression != Compression::bf16) return {};
    return {compression == Compression::fp16 ? Encoding::fp16 : Encoding::bf16, scale};
  }

  [[nodiscard]] bool lossless() const { return encoding == Encoding::fp32; }

  /// Where `elements` lie in an encoded array, counted in floats.
  [[nodiscard]] Range words(Range elements) const {
    const std::size_t in_a_float = sizeof(float) / width_of(encoding);
    return {elements.begin / in_a_float, elements.end / in_a_float};
  }

  Encoding encoding = Encoding::fp32;
  double scale = 1;
};

/// An encoded copy of an array with the weights' layout, for the other ranks to read. It must be
/// the communicator's only exchange buffer.
class SendBuffer {
 public:
  /// In rank order, and still scaled.
  struct Arrivals {
    Stream stream;
    std::vector<Operand> operands;
  };

  /// It has room for what `widest` gives.
  SendBuffer(const Workspace& workspace, Codec widest);

  void put(const float* array, Range elements, Codec codec);

  /// What `put` has left of these elements.
  [[nodiscard]] Operand own(Range elements) const;

  /// These two carry out an offer. The first brings this rank's shard from all ranks, and the
  /// second the whole bucket from this rank and its neighbours.
  [[nodiscard]] Arrivals collect_shard(const Bucket& bucket);
  [[nodiscard]] Arrivals collect(const Bucket& bucket, const Neighbours& neighbours);

 private:
  Arrivals exchange(std::span<const Transfer> transfers);

  const Workspace& workspace_;
  float* words_;
  Codec codec_;  ///< Of the latest `put`.
};

}  // namespace lockstep::replica
