#include "replica/gradient/reduction_plan.hpp"

#include <algorithm>
#include <iterator>

namespace lockstep::replica {
namespace {

using Operands = std::vector<OwnerSum::Operand>;

/// Runs the owner's stack over the pieces, and notes how each entry comes about.
std::vector<OwnerSum> plan_sums(std::size_t earlier_batches, const std::vector<Piece>& pieces) {
  SubtreeStack stack;
  for (std::size_t batch = 0; batch < earlier_batches; ++batch) stack.push({batch, batch + 1});
  std::vector<Operands> entries;
  entries.reserve(stack.entries().size() + pieces.size());
  for (std::size_t i = 0; i < stack.entries().size(); ++i) {
    entries.push_back({{.held = true, .index = i}});
  }

  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const int joins = stack.push(pieces[i].batches);
    Operands joined;
    for (auto entry = entries.end() - joins; entry != entries.end(); ++entry) {
      std::ranges::copy(*entry, std::back_inserter(joined));
    }
    joined.push_back({.held = false, .index = i, .adds = joins});
    entries.resize(entries.size() - joins);
    entries.push_back(std::move(joined));
  }

  std::vector<OwnerSum> sums;
  OwnerSum total{.output = entries.size()};
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const bool unchanged = entries[i].back().held;
    if (!unchanged) sums.push_back({entries[i], i});
    total.operands.push_back({.held = true, .index = i});
  }
  // Entries that are no siblings yet must stay apart for a later step, so their total goes to an
  // array of its own. The tree adds them from the right.
  if (entries.size() > 1) {
    total.operands.back().adds = static_cast<int>(entries.size()) - 1;
    sums.push_back(std::move(total));
  }
  return sums;
}

}  // namespace

int SubtreeStack::push(Range subtree) {
  int joins = 0;
  while (!entries_.empty() && entries_.back().size() == subtree.size() &&
         entries_.back().begin % (2 * subtree.size()) == 0) {
    subtree.begin = entries_.back().begin;
    entries_.pop_back();
    ++joins;
  }
  entries_.push_back(subtree);
  return joins;
}

ReductionPlan::ReductionPlan(Range batches, int replicas) {
  for (int rank = 0; rank < replicas; ++rank) {
    const Range share = share_of(rank, replicas, batches.size());
    shares.push_back({batches.begin + share.begin, batches.begin + share.end});
    SubtreeStack stack;
    for (std::size_t batch = shares.back().begin; batch < shares.back().end; ++batch) {
      exchange_buffers = std::max(exchange_buffers, stack.entries().size() + 1);
      stack.push({batch, batch + 1});
    }
    for (std::size_t i = 0; i < stack.entries().size(); ++i) {
      pieces.push_back({rank, i, stack.entries()[i]});
    }
  }
  sums = plan_sums(batches.begin, pieces);
}

std::vector<Transfer> ReductionPlan::transfers(const Bucket& bucket) const {
  std::vector<Transfer> all;
  for (int owner = 0; owner < std::ssize(bucket.shards); ++owner) {
    if (bucket.shards[owner].empty()) continue;
    for (const Piece& piece : pieces) {
      all.push_back({piece.rank, owner, piece.buffer, bucket.shards[owner]});
    }
  }
  return all;
}

}  // namespace lockstep::replica
