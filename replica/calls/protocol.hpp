#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/machine.hpp"
#include "lockstep/rpc.hpp"
#include "lockstep/update.hpp"
#include "replica/backend/cpu_isa.hpp"
#include "replica/backend/network/topology.hpp"
#include "replica/backend/range.hpp"
#include "replica/gradient/norm_shares.hpp"
#include "replica/optimizer/grouping.hpp"
#include "replica/state/snapshot_index.hpp"

/// The messages between the coordinator and its replicas, beyond the public ones in rpc.hpp.
namespace lockstep::rpc {

/// Loading libraries, building a model and connecting may each take this long, however short the
/// timeout is.
inline constexpr std::chrono::milliseconds least_start_up_time = std::chrono::minutes(2);

/// The segments that a replica inherits, by their place in the pool's list.
inline constexpr int exchange_segment = 0;
inline constexpr int snapshot_segment = 1;
inline constexpr int segment_count = 2;

/// Fills in all of a `Machine` that it takes CUDA or a back end to know.
struct Inspect {
  static constexpr std::string_view name = "inspect";
  using Reply = Machine;

  std::string cpu_isa;
};

/// Caps the CPU's instruction set, selects the device, and checks its kernels if it is a GPU.
struct OpenDevice {
  static constexpr std::string_view name = "open_device";
  /// The GPU model or the instruction set, on which the bits may depend.
  using Reply = std::string;

  std::optional<int> gpu;
  std::string cpu_isa;
};

/// A model's tensors, the names of its extensions, and its arithmetic.
struct ModelOutline {
  ModelSpec spec;
  std::vector<std::string> calls;
  std::vector<std::string> optimizers;
  std::vector<std::string> sync_rules;
  bool evaluates_sets = false;
  Arithmetic arithmetic;
};

/// Builds the model.
struct Init {
  static constexpr std::string_view name = "init";
  using Reply = ModelOutline;

  std::string model;
  ModelContext context;
};

/// Asks rank 0 for an id under which the GPU replicas connect.
struct MakeUniqueId {
  static constexpr std::string_view name = "make_unique_id";
  using Reply = Bytes;
};

/// Opens a port for each rank of the other machines, and answers with its address, by rank.
struct Listen {
  static constexpr std::string_view name = "listen";
  using Reply = std::vector<Bytes>;

  std::string ip;
  int replicas = 1;
  replica::Topology topology;
};

/// Where the other ranks listen for this one. It connects to them in `Join`.
struct NotePeers {
  static constexpr std::string_view name = "note_peers";
  using Reply = void;

  std::vector<Bytes> addresses;
};

/// The default sizes of a bucket. On GPUs each costs a group of NCCL calls, and on the CPU a small
/// one stays in the cache.
inline constexpr std::size_t gpu_bucket_bytes = 32 << 20;
inline constexpr std::size_t cpu_bucket_bytes = 4 << 20;

/// How the replicas connect, and how they add up their gradients.
struct Rendezvous {
  int replicas = 1;
  std::vector<Bytes> unique_ids;  ///< On GPUs, one for each exchange stream.
  std::int64_t timeout_ms = 0;
  std::size_t bucket_bytes = 0;
  Reduction reduction = Reduction::ordered;
  replica::Topology topology{};
};

/// In place of `Init` and `Join`: adds up made-up gradients, and checks the sums. The reply has the
/// seconds that each round took.
struct TryAllReduce {
  static constexpr std::string_view name = "try_all_reduce";
  static constexpr bool collective = true;
  using Reply = std::vector<double>;

  Rendezvous rendezvous;
  std::int64_t elements = 0;
};

struct SyncPlan {
  Sync strategy;
  Compression compression = Compression::none;
  double premultiplier = 1;
  double topk_ratio = 1;
};

/// Connects the replicas and allocates their memory. Rank 0 leaves the initial weights in the
/// snapshot segment's first copy, for `LoadCheckpoint`.
struct Join {
  static constexpr std::string_view name = "join";
  static constexpr bool collective = true;
  using Reply = replica::SnapshotIndex;

  Rendezvous rendezvous;
  replica::Grouping grouping;
  SyncPlan sync;
  std::optional<LossScaling> loss_scaling;  ///< Only under fp16.
  bool profiled = false;
  bool measures_noise = false;
  Precision precision = Precision::fp32;
};

/// Gives all replicas the constants of rank 0. It follows `Join` if the model has any.
struct ShareConstants {
  static constexpr std::string_view name = "share_constants";
  static constexpr bool collective = true;
  using Reply = std::uint64_t;  ///< Their checksum, from rank 0.

  bool only_check = false;  ///< As before each checkpoint, where only the reply is wanted.
};

/// Allocates what a step of up to so many batches needs. All replicas get it, but none waits.
struct Reserve {
  static constexpr std::string_view name = "reserve";
  using Reply = void;

  std::size_t batches = 0;
};

/// Runs `SyncStrategy::begin_update`, for a strategy that has work to do before the first batch.
struct BeginUpdate {
  static constexpr std::string_view name = "begin_update";
  static constexpr bool collective = true;
  using Reply = void;
};

struct ForwardReply {
  std::vector<BatchResult> results;  ///< For each batch of this replica's share that it finished.
  std::optional<std::string> out_of_memory;  ///< The error of the batch after those.
};

/// Runs forward and backward on each replica's share of the prepared batches, and reduces the
/// gradients.
struct Forward {
  static constexpr std::string_view name = "forward";
  static constexpr bool collective = true;
  using Reply = ForwardReply;

  std::vector<BatchId> batches;
  std::string objective;
};

/// Runs `Extensions::evaluate_set` on prepared batches.
struct EvaluateSet {
  static constexpr std::string_view name = "evaluate_set";
  using Reply = BatchResult;

  std::vector<BatchId> batches;
};

/// These two run one of `Extensions::calls`. Only in the second can it exchange tensors.
struct CallOne {
  static constexpr std::string_view name = "call";
  using Reply = Bytes;

  std::string function;
  Bytes arguments;
};

struct CallAll {
  static constexpr std::string_view name = "call_all";
  static constexpr bool collective = true;
  using Reply = Bytes;

  CallOne call;
};

/// The weights and their moving average change places.
struct SwapAverage {
  static constexpr std::string_view name = "swap_average";
  static constexpr bool collective = true;
  using Reply = void;
};

/// Gives each replica the mean of their weights to read, until it next needs its own.
struct ShowMean {
  static constexpr std::string_view name = "show_mean";
  static constexpr bool collective = true;
  using Reply = void;
};

/// The spans since the last such call.
struct TakeSpans {
  static constexpr std::string_view name = "take_spans";
  using Reply = std::vector<Span>;
};

struct UpdateReply {
  UpdateResult result;
  replica::NormShares norms;
};

struct Update {
  static constexpr std::string_view name = "update";
  static constexpr bool collective = true;
  using Reply = UpdateReply;

  replica::LearningRates lrs;
  std::optional<double> grad_denom;
};

struct ZeroGrad {
  static constexpr std::string_view name = "zero_grad";
  static constexpr bool collective = true;
  using Reply = void;
};

struct SetSeed {
  static constexpr std::string_view name = "set_seed";
  static constexpr bool collective = true;
  using Reply = void;

  std::uint64_t seed = 0;
};

/// Where a run stands in its random keys, its schedules and its loss scale.
struct Position {
  std::uint64_t seed = 0;
  UpdateCounts updates;
  LossScale loss_scale;
};

struct SaveReply {
  Position position;
  /// Of all the weights as this replica sees them, if it saved those and they are not its own.
  std::uint64_t checksum = 0;
};

/// Each replica copies its shards into the snapshot segment, which is whole once all have replied.
struct SaveCheckpoint {
  static constexpr std::string_view name = "save_checkpoint";
  static constexpr bool collective = true;
  using Reply = SaveReply;

  replica::StateParts parts;
};

/// The reverse of `SaveCheckpoint`. It also drops the pending gradient.
struct LoadCheckpoint {
  static constexpr std::string_view name = "load_checkpoint";
  static constexpr bool collective = true;
  using Reply = void;

  replica::StateParts parts;
  std::optional<Position> position;
};

// A replica on another machine has that machine's snapshot segment. These four carry its share of
// that to the coordinator's, and back.

/// Which bytes of its copy it writes in `SaveCheckpoint`, or reads in `LoadCheckpoint`.
struct ListShare {
  static constexpr std::string_view name = "list_share";
  using Reply = std::vector<replica::Range>;

  replica::StateParts parts;
  bool saves = false;
};

struct ReadShare {
  static constexpr std::string_view name = "read_share";
  using Reply = Bytes;

  std::vector<replica::Range> ranges;
};

struct WriteShare {
  static constexpr std::string_view name = "write_share";
  using Reply = void;

  std::vector<replica::Range> ranges;
  Bytes contents;
};

/// Hands back the memory of the machine's whole segment.
struct ReleaseSnapshot {
  static constexpr std::string_view name = "release_snapshot";
  using Reply = void;
};

}  // namespace lockstep::rpc
