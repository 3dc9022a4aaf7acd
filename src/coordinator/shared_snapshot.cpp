#include <algorithm>
#include <cmath>
#include <set>

#include "src/coordinator/snapshot_transport.hpp"
#include "src/support/require.hpp"

namespace lockstep {
namespace {

using Copies = std::vector<const std::byte*>;
using Part = std::span<const replica::Placement>;

template <class T, class Rounding>
void write_mean(const Copies& copies, std::span<T> mean, Rounding round) {
  const double share = 1 / static_cast<double>(copies.size());
  for (std::size_t i = 0; i < mean.size(); ++i) {
    double sum = -0.0;  // Unlike 0, it leaves the sign of a zero.
    for (const std::byte* copy : copies)
      sum += static_cast<double>(reinterpret_cast<const T*>(copy)[i]);
    mean[i] = static_cast<T>(round(sum * share));
  }
}

/// Floats get the bits that the replicas' own mean has. Only they and counts of steps can differ.
HostTensor mean_of(const TensorSpec& spec, const Copies& copies) {
  const std::size_t bytes = byte_size(spec.dtype, spec.shape);
  HostTensor mean{spec.dtype, spec.shape, {copies.front(), copies.front() + bytes}};
  const auto is_first = [&](const std::byte* copy) {
    return copy == copies.front() || std::equal(copy, copy + bytes, copies.front());
  };
  if (std::ranges::all_of(copies, is_first)) return mean;
  if (spec.dtype == DType::f32) {
    write_mean(copies, std::span(reinterpret_cast<float*>(mean.data.data()), bytes / sizeof(float)),
               std::identity());
  } else if (spec.dtype == DType::i64) {
    write_mean(
        copies,
        std::span(reinterpret_cast<std::int64_t*>(mean.data.data()), bytes / sizeof(std::int64_t)),
        [](double value) { return std::round(value); });
  }
  return mean;
}

void require_match(Part part, const TensorMap& tensors, std::string_view what) {
  std::set<std::string_view> known;
  for (const auto& [spec, offset] : part) {
    require(tensors.contains(spec.name), "the {} state lacks '{}'", what, spec.name);
    const HostTensor& tensor = tensors.at(spec.name);
    require(tensor.shape == spec.shape, "'{}' has the shape [{}], but the {} needs [{}]", spec.name,
            fmt::join(tensor.shape, ", "), what, fmt::join(spec.shape, ", "));
    require(tensor.dtype == spec.dtype && tensor.data.size() == byte_size(spec.dtype, spec.shape),
            "'{}' has another element type or size than the {} needs", spec.name, what);
    known.insert(spec.name);
  }
  for (const auto& [name, tensor] : tensors) {
    require(known.contains(name), "the {} has no tensor named '{}'", what, name);
  }
}

void place(Part part, const TensorMap& tensors, const futures::Mapping& copy) {
  for (const auto& [spec, offset] : part) {
    std::ranges::copy(tensors.at(spec.name).data, copy.data() + offset);
  }
}

TensorMap read_copy(Part part, const futures::Mapping& copy) {
  TensorMap tensors;
  for (const auto& [spec, offset] : part)
    tensors[spec.name] = mean_of(spec, {copy.data() + offset});
  return tensors;
}

class SharedSnapshot final : public SnapshotTransport {
 public:
  explicit SharedSnapshot(futures::SharedSegment& segment) : segment_(segment) {}

  void start(replica::SnapshotIndex index) override {
    index_ = std::move(index);
    if (index_.copies > 1) write_all(index_.model, read_copy(index_.model, map(0)), "model");
  }

  Checkpoint receive(replica::StateParts parts) override {
    Checkpoint checkpoint;
    // These come first, since `take_mean` uses up what they read.
    for (int copy = 0; parts.sync && !index_.local.empty() && copy < index_.copies; ++copy) {
      checkpoint.replicas.push_back(read_copy(index_.local, map(copy)));
    }
    if (parts.noise) checkpoint.noise = take_mean(index_.noise);
    if (parts.model) checkpoint.model = take_mean(index_.model);
    if (parts.optimizer) checkpoint.optimizer = take_mean(index_.optimizer);
    release();
    return checkpoint;
  }

  void send(const State& state) override {
    if (state.model != nullptr) write_all(index_.model, *state.model, "model");
    if (state.optimizer != nullptr) write_all(index_.optimizer, *state.optimizer, "optimizer");
    if (state.replicas != nullptr) write_replicas(*state.replicas);
    if (state.noise != nullptr) write_all(index_.noise, *state.noise, "noise meter");
  }

  void release() override { segment_.clear(); }

  futures::Mapping copy_of(int rank) override { return map(index_.copies > 1 ? rank : 0); }

 private:
  futures::Mapping map(int copy) { return segment_.map(copy * index_.bytes, index_.bytes); }

  /// It hands the segment's memory back as it goes, so that the state is not held twice.
  TensorMap take_mean(Part part) {
    std::vector<futures::Mapping> mappings;
    const int read = index_.diverged ? index_.copies : 1;
    mappings.reserve(read);
    for (int copy = 0; copy < read; ++copy) mappings.push_back(map(copy));
    TensorMap tensors;
    for (const auto& [spec, offset] : part) {
      Copies copies;
      for (const futures::Mapping& mapping : mappings) copies.push_back(mapping.data() + offset);
      const HostTensor& mean = tensors[spec.name] = mean_of(spec, copies);
      for (int copy = 0; copy < index_.copies; ++copy) {
        segment_.clear(copy * index_.bytes + offset, mean.data.size());
      }
    }
    return tensors;
  }

  void write_all(Part part, const TensorMap& tensors, std::string_view what) {
    require_match(part, tensors, what);
    for (int copy = 0; copy < index_.copies; ++copy) place(part, tensors, map(copy));
  }

  void write_replicas(const std::vector<TensorMap>& replicas) {
    for (const TensorMap& local : replicas) require_match(index_.local, local, "replica");
    if (std::ssize(replicas) == index_.copies) {
      for (int copy = 0; copy < index_.copies; ++copy)
        place(index_.local, replicas[copy], map(copy));
      return;
    }
    for (const replica::Placement& placement : index_.local) {
      const std::string& name = placement.tensor.name;
      if (!name.starts_with(replica::sync_prefix)) continue;
      Copies copies;
      for (const TensorMap& local : replicas) copies.push_back(local.at(name).data.data());
      write_all({&placement, 1}, {{name, mean_of(placement.tensor, copies)}}, "strategy");
    }
  }

  futures::SharedSegment& segment_;
  replica::SnapshotIndex index_;
};

}  // namespace

std::unique_ptr<SnapshotTransport> shared_snapshot(futures::SharedSegment& segment) {
  return std::make_unique<SharedSnapshot>(segment);
}

}  // namespace lockstep
