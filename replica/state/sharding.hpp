#pragma once

#include <cstddef>
#include <vector>

#include "replica/backend/range.hpp"
#include "replica/state/layout.hpp"

namespace lockstep::replica {

/// A stretch of the flat gradient that is exchanged at one time.
struct Bucket {
  Range elements;
  Range parameters;           ///< Those that reach into it.
  std::vector<Range> shards;  ///< What each rank owns, back to back. It may be nothing.
  Range owned;                ///< This rank's shard.
  /// Where that shard begins in this rank's packed arrays, which hold its shards and no more, in
  /// the order of their elements.
  std::size_t packed_offset = 0;
};

/// Who owns which elements.
struct Sharding {
  Sharding(const Layout& layout, std::size_t bucket_bytes, int rank, int replicas);

  /// In the order of the exchange, which is that of the backward pass: last parameters first.
  std::vector<Bucket> buckets;
  std::size_t packed_elements = 0;
  std::size_t longest_shard = 0;  ///< Of this rank's.
};

}  // namespace lockstep::replica
