#pragma once

#include "replica/backend/communicator.hpp"
#include "replica/backend/device.hpp"
#include "replica/state/layout.hpp"
#include "replica/state/sharding.hpp"

namespace lockstep::replica {

/// What all parts of a replica work with. It outlives them.
struct Workspace {
  Workspace(Device& on, Communicator& among, ModelSpec model, std::size_t bucket_bytes)
      : device(on),
        communicator(among),
        layout(std::move(model)),
        sharding(layout, bucket_bytes, among.rank(), among.size()) {}

  Device& device;
  Communicator& communicator;
  Layout layout;
  Sharding sharding;

  /// The size of an array of floats with the weights' layout.
  [[nodiscard]] std::size_t flat_bytes() const { return layout.elements * sizeof(float); }

  /// An array of floats that holds this rank's shards and no more.
  [[nodiscard]] DeviceArray<float> allocate_packed() const {
    return device.allocate_array<float>(sharding.packed_elements);
  }

  /// Copies this rank's shards from an array with the weights' layout into a packed one, and back.
  void pack(float* packed, const float* flat) const {
    for_each_owned([&](Range mine, std::size_t offset) {
      device.copy(packed + offset, flat + mine.begin, mine.size() * sizeof(float));
    });
  }

  void unpack(float* flat, const float* packed) const {
    for_each_owned([&](Range mine, std::size_t offset) {
      device.copy(flat + mine.begin, packed + offset, mine.size() * sizeof(float));
    });
  }

  /// The same between two arrays with the weights' layout.
  void copy_shards(float* to, const float* from) const {
    for_each_owned([&](Range mine, std::size_t /*offset*/) {
      device.copy(to + mine.begin, from + mine.begin, mine.size() * sizeof(float));
    });
  }

  /// Whether the summed gradient lies in this rank's shards of a flat array that the model wrote
  /// to. No other rank reads those. Otherwise it has a packed array of its own.
  [[nodiscard]] bool sums_in_place() const { return layout.spec.lends_gradients; }

  /// Where this rank's shard of the bucket begins in the summed gradient.
  [[nodiscard]] std::size_t total_offset(const Bucket& bucket) const {
    return sums_in_place() ? bucket.owned.begin : bucket.packed_offset;
  }

  /// Copies this rank's shards of the summed gradient into an array with the weights' layout.
  void unpack_total(float* flat, const float* total) const {
    sums_in_place() ? copy_shards(flat, total) : unpack(flat, total);
  }

  /// Brings the rounded copy of this rank's shards of `elements` up to date, if there is one.
  void round(RoundedCopy copy, const float* weights, Range elements) const {
    if (copy.values == nullptr) return;
    for_each_owned(elements, [&](Range mine, std::size_t /*offset*/) {
      device.blend(
          {{{weights + mine.begin}}, {copy.values + mine.begin, 1, copy.encoding}, mine.size()},
          Stream::compute);
    });
  }

  /// Calls `visit(mine, packed_offset)` for each stretch of `elements` that this rank owns.
  template <class Visit>
  void for_each_owned(Range elements, Visit visit) const {
    // A lone replica's shards touch, and so can share a kernel launch.
    if (communicator.size() == 1 && !elements.empty()) {
      visit(elements, elements.begin);
      return;
    }
    for (const Bucket& bucket : sharding.buckets) {
      const Range mine = elements.overlap(bucket.owned);
      if (!mine.empty()) visit(mine, bucket.packed_offset + (mine.begin - bucket.owned.begin));
    }
  }

  template <class Visit>
  void for_each_owned(Visit visit) const {
    for_each_owned({0, layout.elements}, visit);
  }

  /// Every rank's shards of a replicated array that has one `T` for every `stride` elements.
  template <class T>
  [[nodiscard]] std::vector<Contribution> shards_of(T* array, std::size_t stride = 1) const {
    return shards_in(sharding.buckets, array, stride);
  }

  template <class T>
  [[nodiscard]] std::vector<Contribution> shards_in(std::span<const Bucket> buckets, T* array,
                                                    std::size_t stride = 1) const {
    std::vector<Contribution> all;
    for (const Bucket& bucket : buckets) {
      for (int owner = 0; owner < communicator.size(); ++owner) {
        const Range shard = bucket.shards[owner];
        if (shard.empty()) continue;
        all.push_back({owner, array + shard.begin / stride, shard.size() / stride * sizeof(T)});
      }
    }
    return all;
  }
};

}  // namespace lockstep::replica
