#pragma once

#include "replica/gradient/send_buffer.hpp"
#include "replica/state/workspace.hpp"

namespace lockstep::replica {

/// Takes means, across the replicas, of arrays that have the weights' layout. All but `combine` and
/// `undo_exact_average` are collectives.
class Mixer {
 public:
  Mixer(const Workspace& world, Codec codec);

  /// Allocates now what a mean with so many neighbours needs.
  void reserve(std::size_t neighbours) const;

  /// output = a * x + b * y
  void combine(float* output, double a, const float* x, double b, const float* y) const;

  /// Over all ranks, which all get the same bits.
  void average(float* array) { average_in(codec_, array); }

  /// The same without compression. It can be undone until the next exchange.
  void average_exactly(float* array) { average_in({}, array); }
  void undo_exact_average(float* array) const;

  /// Over this rank and its neighbours.
  void average(float* array, const Neighbours& neighbours);

  /// Sends `array` as it is now, and does not hold the compute stream back. After `finish`,
  /// `correction` is that mean less what was sent.
  void start_correction(const float* array, const Neighbours& neighbours, float* correction);
  void finish() { world_.communicator.finish_exchanges(); }

 private:
  void average_in(Codec codec, float* array);
  void offer(const float* array, Codec codec);
  [[nodiscard]] SendBuffer::Arrivals collect_correction(const Bucket& bucket,
                                                        const Neighbours& neighbours);

  const Workspace& world_;
  Codec codec_;
  SendBuffer send_buffer_;
  float* gathered_;  ///< Replicated, and encoded as the send buffer is.
};

}  // namespace lockstep::replica
