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

/// The largest whole subtree that neighbouring pieces of one machine make. An owner on another
/// machine gets its sum in their place, so that the network carries one array and not several.
struct MachineSubtree {
  /// The piece whose rank takes that sum for this owner, in that piece's own buffer.
  [[nodiscard]] const Piece& carrier(int owner) const { return pieces[owner % pieces.size()]; }

  Ranks machine;
  std::vector<Piece> pieces;
  std::vector<int> adds;  ///< For each piece, as in `Term`.
};

/// Such a sum, of one owner's shard.
struct CarriedSum {
  const MachineSubtree* subtree = nullptr;
  int owner = 0;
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
  /// On several machines, `pieces` and `sums` depend on the rank whose plan it is.
  ReductionPlan(Range batches, int replicas, const Topology& topology = {}, int own_rank = 0);

  /// The sums that the ranks of this machine take of `bucket` for owners elsewhere.
  [[nodiscard]] std::vector<CarriedSum> carried_sums(const Bucket& bucket) const;

  /// After those: every piece's shard of `bucket`, on its way to the shard's owner.
  [[nodiscard]] std::vector<Transfer> transfers(const Bucket& bucket) const;

  /// The array that ends up with the sum of all batches so far.
  [[nodiscard]] std::size_t total() const { return sums.back().output; }

  /// Whether the ranks of this machine take any sum for owners elsewhere.
  [[nodiscard]] bool carries() const;

  int rank;
  std::vector<Range> shares;  ///< The batches of each rank.
  std::vector<MachineSubtree> subtrees;
  std::vector<Piece> pieces;  ///< Those that this rank gets, in batch order.
  std::vector<OwnerSum> sums;
  std::size_t exchange_buffers = 0;  ///< The deepest that any rank's stack gets.
};

}  // namespace lockstep::replica
