#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

/// The ways to keep the replicas together. docs/synchronization.md says which one to pick.
namespace lockstep {

/// Adds up the gradients of all batches, and takes one step. Only this gives the same bits on any
/// number of replicas.
struct AllReduce {};

/// Each replica steps weights of its own, on its share of the batches and with its own optimizer
/// state. After every `period` applied updates, all take the mean of the weights.
struct LocalSgd {
  std::int64_t period = 4;
};

enum class GossipGraph : std::uint8_t {
  ring,         ///< The two ranks on either side.
  exponential,  ///< One rank, which is 1, 2, 4 and so on behind, a round each.
  complete,     ///< All ranks.
};

/// As `LocalSgd`, but each replica takes the mean with its neighbours alone.
struct Gossip {
  std::int64_t period = 4;
  GossipGraph graph = GossipGraph::exponential;
  /// Whether the weights travel during the next update. A replica then adds, after that update, how
  /// far the mean was from what it had sent.
  bool overlap = false;
};

/// Each update goes whole to the next free replica. That pulls the shared weights, takes a step
/// with its own optimizer state, and pushes the change. So updates overlap if you send the next
/// before you wait for the last, as a `Trainer` does. The bits depend on the timing.
struct Asynchronous {
  /// The most pushes of others that may fall between an update's pull and its push. At most one
  /// more update than this is under way at a time.
  int max_staleness = 8;
};

/// As `LocalSgd`, with a rule of your own in place of the mean.
struct CustomSync {
  std::string rule{};  ///< Its name in the model's `Extensions::sync_rules`.
  std::int64_t period = 4;
  /// The arrays that it keeps on each replica. They start at zero, are checkpointed, and are
  /// averaged for another number of replicas.
  std::vector<std::string> state{};
  std::map<std::string, double> options{};
};

using Sync = std::variant<AllReduce, LocalSgd, Gossip, Asynchronous, CustomSync>;

/// What gradients or weights are reduced to for an exchange. They are not added in it.
///
/// The last two are for slow networks, and go only with `AllReduce`. Each replica adds what its
/// message has left out to its next gradient, and keeps the whole state of the optimizer.
enum class Compression : std::uint8_t {
  none,
  fp16,
  bf16,
  top_k,    ///< The largest elements of each parameter's gradient.
  one_bit,  ///< The signs, and the mean size of every 256 elements.
};

/// For each rank, the other ranks that it listens to.
using Neighbours = std::vector<std::vector<int>>;

/// One round of a `CustomSync`, as a replica sees it. Its arrays are in device memory, and each has
/// `count` floats: all the parameters, with zeros between them. The operations take only these
/// arrays, and on a GPU are ordered with the default stream. All replicas must make the same
/// exchanges in the same order.
class SyncRound {
 public:
  virtual ~SyncRound() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  /// Counted from 0.
  [[nodiscard]] virtual std::int64_t number() const = 0;
  [[nodiscard]] virtual const std::map<std::string, double>& options() const = 0;

  [[nodiscard]] virtual std::size_t count() const = 0;
  [[nodiscard]] virtual float* weights() = 0;
  /// The weights as the last round left them, or as they were set since.
  [[nodiscard]] virtual const float* origin() = 0;
  /// By its name in `CustomSync::state`.
  [[nodiscard]] virtual float* state(const std::string& name) = 0;

  /// output = a * x + b * y, which may be in place.
  virtual void combine(float* output, double a, const float* x, double b, const float* y) = 0;

  /// These two are exchanges. They replace an array with its mean over all replicas, or over this
  /// one and its neighbours.
  virtual void average(float* array) = 0;
  virtual void average(float* array, const Neighbours& neighbours) = 0;
};

}  // namespace lockstep
