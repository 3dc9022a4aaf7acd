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

/// Appends the pieces of one machine, and joins those that are siblings.
void add_subtrees(Ranks machine, const std::vector<Piece>& pieces,
                  std::vector<MachineSubtree>& subtrees) {
  SubtreeStack stack;
  for (const Piece& piece : pieces) {
    if (!machine.contains(piece.rank)) continue;
    const int joins = stack.push(piece.batches);
    MachineSubtree joined{machine};
    for (const MachineSubtree& left : std::span(subtrees).last(joins)) {
      std::ranges::copy(left.pieces, std::back_inserter(joined.pieces));
      std::ranges::copy(left.adds, std::back_inserter(joined.adds));
    }
    joined.pieces.push_back(piece);
    joined.adds.push_back(joins);
    subtrees.resize(subtrees.size() - joins);
    subtrees.push_back(std::move(joined));
  }
}

std::vector<Piece> pieces_for(int owner, const std::vector<MachineSubtree>& subtrees) {
  std::vector<Piece> all;
  for (const MachineSubtree& subtree : subtrees) {
    if (subtree.machine.contains(owner)) {
      std::ranges::copy(subtree.pieces, std::back_inserter(all));
    } else {
      all.push_back(subtree.carrier(owner));
      all.back().batches = {subtree.pieces.front().batches.begin,
                            subtree.pieces.back().batches.end};
    }
  }
  return all;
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

ReductionPlan::ReductionPlan(Range batches, int replicas, const Topology& topology, int own_rank)
    : rank(own_rank) {
  std::vector<Piece> made;
  for (int maker = 0; maker < replicas; ++maker) {
    const Range share = share_of(maker, replicas, batches.size());
    shares.push_back({batches.begin + share.begin, batches.begin + share.end});
    SubtreeStack stack;
    for (std::size_t batch = shares.back().begin; batch < shares.back().end; ++batch) {
      exchange_buffers = std::max(exchange_buffers, stack.entries().size() + 1);
      stack.push({batch, batch + 1});
    }
    for (std::size_t i = 0; i < stack.entries().size(); ++i) {
      made.push_back({maker, i, stack.entries()[i]});
    }
  }
  for (Ranks machine; machine.end < replicas;) {
    machine = topology.machine_of(machine.end, replicas);
    add_subtrees(machine, made, subtrees);
  }
  pieces = pieces_for(rank, subtrees);
  sums = plan_sums(batches.begin, pieces);
}

bool ReductionPlan::carries() const {
  return std::ranges::any_of(subtrees, [this](const MachineSubtree& subtree) {
    return subtree.machine.contains(rank) && subtree.machine.size() < std::ssize(shares) &&
           subtree.pieces.size() > 1;
  });
}

std::vector<CarriedSum> ReductionPlan::carried_sums(const Bucket& bucket) const {
  std::vector<CarriedSum> all;
  for (const MachineSubtree& subtree : subtrees) {
    if (!subtree.machine.contains(rank) || subtree.pieces.size() == 1) continue;
    for (int owner = 0; owner < std::ssize(bucket.shards); ++owner) {
      if (!subtree.machine.contains(owner) && !bucket.shards[owner].empty()) {
        all.push_back({&subtree, owner});
      }
    }
  }
  return all;
}

std::vector<Transfer> ReductionPlan::transfers(const Bucket& bucket) const {
  std::vector<Transfer> all;
  for (int owner = 0; owner < std::ssize(bucket.shards); ++owner) {
    if (bucket.shards[owner].empty()) continue;
    for (const Piece& piece : pieces_for(owner, subtrees)) {
      all.push_back({piece.rank, owner, piece.buffer, bucket.shards[owner]});
    }
  }
  return all;
}

}  // namespace lockstep::replica
