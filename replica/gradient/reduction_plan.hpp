#pragma once

#include <cstddef>
#include <vector>

#include "replica/backend/communicator.hpp"
#include "replica/backend/range.hpp"
#include "replica/state/sharding.hpp"

/// The order in which an update's gradients are added, and who sends what for it. All of this is
/// pure: it sees counts, and no data.
///
/// The order is one binary tree over the batch indexes, in which a range splits at the largest
/// power of two below its length. Seven batches give ((0 1) (2 3)) ((4 5) 6). Any 2^k batches that
/// begin at a multiple of 2^k form a *whole subtree* however many more follow, so their sum can be
/// taken at once, by whoever has them.
namespace lockstep::replica {

/// The sums that someone holds, from left to right. It works like a binary counter.
class SubtreeStack {
 public:
  /// Appends the next whole subtree, and joins it to its left neighbour for as long as the two are
  /// siblings. Returns the number of joins.
  int push(Range subtree);

  [[nodiscard]] const std::vector<Range>& entries() const { return entries_; }

 private:
  std::vector<Range> entries_;
};

/// A whole subtree that one rank has added up.
struct Piece {
  int rank = 0;
  std::size_t buffer = 0;  ///< Its place on that rank's stack, and its exchange buffer.
  Range batches;
};

/// A sum that every owner takes over its shards. An owner keeps its stack of partial sums in packed
/// arrays from one step to the next.
struct OwnerSum {
  struct Operand {
    bool held = false;  ///< Whether `index` names an array of the owner's, or else a piece.
    std::size_t index = 0;
    int adds = 0;  ///< As in `Term`.
  };

  std::vector<Operand> operands;
  std::size_t output = 0;  ///< An array of the owner's.
};

struct ReductionPlan {
  /// For a step that adds `batches`, not empty, to an update that has all before them already.
  ReductionPlan(Range batches, int replicas);

  /// Every piece's shard of `bucket`, on its way to the shard's owner.
  [[nodiscard]] std::vector<Transfer> transfers(const Bucket& bucket) const;

  /// The array that ends up with the sum of all batches so far.
  [[nodiscard]] std::size_t total() const { return sums.back().output; }

  std::vector<Range> shares;  ///< The batches of each rank.
  std::vector<Piece> pieces;  ///< In batch order.
  std::vector<OwnerSum> sums;
  std::size_t exchange_buffers = 0;  ///< The deepest that any rank's stack gets.
};

}  // namespace lockstep::replica
