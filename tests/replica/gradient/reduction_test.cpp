#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "replica/backend/cpu/kernels.hpp"
#include "replica/gradient/reduction_plan.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/property.hpp"

namespace lockstep::test {
namespace {

using namespace replica;

template <class T>
T between(T least, T most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<T>(least, most + 1));
}

/// The tree, straight from its definition.
std::string tree(Range batches) {
  if (batches.size() == 1) return std::to_string(batches.begin);
  const std::size_t middle = batches.begin + std::bit_floor(batches.size() - 1);
  return "(" + tree({batches.begin, middle}) + " " + tree({middle, batches.end}) + ")";
}

void push(std::vector<std::string>& stack, const std::string& term, int adds) {
  stack.push_back(term);
  for (int add = 0; add < adds; ++add) {
    const std::string right = stack.back();
    stack.pop_back();
    stack.back() = "(" + stack.back() + " " + right + ")";
  }
}

/// Carries out a step's sums on text in place of numbers, and returns the total.
std::string carry_out(const ReductionPlan& plan, std::vector<std::string>& held) {
  for (const OwnerSum& sum : plan.sums) {
    std::vector<std::string> stack;
    for (const auto& [is_held, index, adds] : sum.operands) {
      push(stack, is_held ? held.at(index) : tree(plan.pieces.at(index).batches), adds);
    }
    RC_ASSERT(stack.size() == 1U);
    held.resize(std::max(held.size(), sum.output + 1));
    held[sum.output] = stack.front();
  }
  return held.at(plan.total());
}

TEST(ReductionPlan, BuildsOneTreeForAnyReplicasAndAnySplitIntoSteps) {
  ASSERT_EQ(tree({0, 7}), "(((0 1) (2 3)) ((4 5) 6))");
  expect_property([] {
    const int replicas = between(1, 16);
    std::vector<std::string> held;
    std::size_t done = 0;
    for (int steps = between(1, 4); steps > 0; --steps) {
      const Range batches{done, done + between<std::size_t>(1, 70)};
      RC_ASSERT(carry_out(ReductionPlan(batches, replicas), held) == tree({0, batches.end}));
      done = batches.end;
    }
  });
}

/// Whatever its carrier, a machine's subtree must be the tree's own sum of its pieces.
TEST(ReductionPlan, BuildsThatTreeForEveryOwnerOnAnyMachines) {
  expect_property([] {
    Topology topology;
    for (int count = between(1, 5), end = 0; count > 0; --count) {
      topology.machines.push_back({end, end + between(1, 6)});
      end = topology.machines.back().end;
    }
    const int replicas = topology.machines.back().end;
    const int rank = between(0, replicas - 1);
    std::vector<std::string> held;
    for (std::size_t done = 0, steps = 0; steps < 3; ++steps) {
      const Range batches{done, done + between<std::size_t>(1, 70)};
      const ReductionPlan plan(batches, replicas, topology, rank);
      RC_ASSERT(carry_out(plan, held) == tree({0, batches.end}));
      for (const auto& [machine, pieces, adds] : plan.subtrees) {
        std::vector<std::string> stack;
        for (std::size_t i = 0; i < pieces.size(); ++i)
          push(stack, tree(pieces[i].batches), adds[i]);
        RC_ASSERT(stack ==
                  std::vector{tree({pieces.front().batches.begin, pieces.back().batches.end})});
      }
      done = batches.end;
    }
  });
}

Layout layout_of(const std::vector<std::int64_t>& sizes) {
  ModelSpec spec;
  for (const std::int64_t size : sizes) {
    spec.parameters.push_back({std::to_string(spec.parameters.size()), {size}});
  }
  return Layout(spec);
}

TEST(ReductionPlan, MovesTheBytesOfAReduceScatterWhenSharesAreWholeSubtrees) {
  const Layout layout = layout_of({64 * block_size});
  const Bucket bucket = Sharding(layout, 1 << 30, 0, 4).buckets.front();
  for (const std::size_t batches : {4, 8, 32}) {
    std::size_t moved = 0;
    for (const Transfer& transfer : ReductionPlan({0, batches}, 4).transfers(bucket)) {
      if (transfer.from != transfer.to) moved += transfer.elements.size();
    }
    EXPECT_EQ(moved, 3 * layout.elements);
  }
  EXPECT_EQ(ReductionPlan({0, 4}, 4).exchange_buffers, 1);
  EXPECT_EQ(ReductionPlan({0, 32}, 4).exchange_buffers, 4);
}

TEST(ReductionPlan, SendsOneArrayFromEachMachineWhateverItsSize) {
  const Layout layout = layout_of({64 * block_size});
  const Bucket bucket = Sharding(layout, 1 << 30, 0, 16).buckets.front();
  const Topology topology{{{0, 8}, {8, 16}}};
  std::size_t between_machines = 0;
  for (const Transfer& transfer : ReductionPlan({0, 32}, 16, topology).transfers(bucket)) {
    if (transfer.from / 8 != transfer.to / 8) between_machines += transfer.elements.size();
  }
  EXPECT_EQ(between_machines, layout.elements);
}

TEST(Sharding, GivesEveryBlockOneOwnerAndKnowsWhatEachBucketWaitsFor) {
  expect_property([] {
    std::vector<std::int64_t> sizes(between(1, 8));
    for (std::int64_t& size : sizes) size = between(1, 9000);
    const Layout layout = layout_of(sizes);
    const int replicas = between(1, 9);
    const auto bucket_bytes = between<std::size_t>(1, 50'000);

    std::vector<int> owners(layout.elements / block_size);
    for (int rank = 0; rank < replicas; ++rank) {
      for (const Bucket& bucket : Sharding(layout, bucket_bytes, rank, replicas).buckets) {
        RC_ASSERT(bucket.elements.overlap(bucket.owned).size() == bucket.owned.size());
        for (auto at = bucket.owned.begin; at < bucket.owned.end; at += block_size)
          ++owners[at / block_size];
        for (std::size_t i = 0; i < sizes.size(); ++i) {
          RC_ASSERT((bucket.parameters.begin <= i && i < bucket.parameters.end) ==
                    !layout.parameters[i].overlap(bucket.elements).empty());
        }
      }
    }
    RC_ASSERT(owners == std::vector<int>(owners.size(), 1));
  });
}

TEST(Layout, RefusesWhatItCannotTrain) {
  const auto layout = [](const ModelSpec& spec) { return [spec] { return Layout(spec); }; };
  EXPECT_THAT(layout({{{"w", {2}}}, {{"w", {2}}}}),
              fails_with<UsageError>("two tensors named 'w'"));
  EXPECT_THAT(layout({{{"w", {2}, DType::f64}}}), fails_with<UsageError>("'w'", "32-bit"));
  EXPECT_THAT(layout({}), fails_with<UsageError>("no parameters"));
}

TEST(CpuSum, AddsInTheGivenOrderAndMeasuresEachBlock) {
  std::mt19937 generator(1);
  std::normal_distribution<float> normal;
  std::vector arrays(5, std::vector<float>(2 * block_size));
  for (auto& array : arrays) std::ranges::generate(array, [&] { return normal(generator); });
  arrays[2][block_size + 7] = 1e30F;  // Its square overflows a float.
  const auto [a, b, c, d, e] = std::tuple(arrays[0], arrays[1], arrays[2], arrays[3], arrays[4]);

  std::vector<double> norms(2);
  cpu::sum({{{arrays[0].data(), 0}, {b.data(), 1}, {c.data(), 0}, {d.data(), 0}, {e.data(), 3}},
            arrays[0].data(),
            2 * block_size,
            norms.data()});

  std::vector<double> expected(2);
  for (std::size_t i = 0; i < 2 * block_size; ++i) {
    const float sum = (a[i] + b[i]) + (c[i] + (d[i] + e[i]));
    ASSERT_EQ(arrays[0][i], sum);
    expected[i / block_size] += std::pow(static_cast<double>(sum), 2);
  }
  for (const int block : {0, 1}) EXPECT_NEAR(norms[block] / expected[block], 1, 1e-12);
}

}  // namespace
}  // namespace lockstep::test
