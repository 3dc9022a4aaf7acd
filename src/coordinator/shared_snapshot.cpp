#include "src/coordinator/shared_snapshot.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "src/support/require.hpp"

namespace lockstep {
namespace {

using Copies = std::vector<const std::byte*>;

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

void require_match(std::span<const rpc::Placement> part, const TensorMap& tensors,
                   std::string_view what) {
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

void place(std::span<const rpc::Placement> part, const TensorMap& tensors,
           const futures::Mapping& copy) {
  for (const auto& [spec, offset] : part) {
    std::ranges::copy(tensors.at(spec.name).data, copy.data() + offset);
  }
}

TensorMap read_copy(std::span<const rpc::Placement> part, const futures::Mapping& copy) {
  TensorMap tensors;
  for (const auto& [spec, offset] : part)
    tensors[spec.name] = mean_of(spec, {copy.data() + offset});
  return tensors;
}

}  // namespace

void SnapshotSegment::start(rpc::SnapshotIndex index) {
  index_ = std::move(index);
  if (index_.copies == 1) return;
  write_model(read_copy(index_.model, map(0)));
}

TensorMap SnapshotSegment::take_mean(Part part) {
  std::vector<futures::Mapping> mappings;
  mappings.reserve(index_.copies);
  for (int copy = 0; copy < index_.copies; ++copy) mappings.push_back(map(copy));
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

std::vector<TensorMap> SnapshotSegment::read_replicas() {
  std::vector<TensorMap> replicas(index_.own.empty() ? 0 : index_.copies);
  for (int copy = 0; copy < std::ssize(replicas); ++copy) {
    replicas[copy] = read_copy(index_.own, map(copy));
  }
  return replicas;
}

void SnapshotSegment::write_all(Part part, const TensorMap& tensors, std::string_view what) {
  require_match(part, tensors, what);
  for (int copy = 0; copy < index_.copies; ++copy) place(part, tensors, map(copy));
}

void SnapshotSegment::write_replicas(const std::vector<TensorMap>& replicas) {
  for (const TensorMap& own : replicas) require_match(index_.own, own, "replica");
  if (std::ssize(replicas) == index_.copies) {
    for (int copy = 0; copy < index_.copies; ++copy) place(index_.own, replicas[copy], map(copy));
    return;
  }
  std::vector<rpc::Placement> arrays;
  TensorMap means;
  for (const rpc::Placement& placement : index_.own) {
    const std::string& name = placement.tensor.name;
    if (!name.starts_with(rpc::sync_prefix)) continue;
    Copies copies;
    for (const TensorMap& own : replicas) copies.push_back(own.at(name).data.data());
    means[name] = mean_of(placement.tensor, copies);
    arrays.push_back(placement);
  }
  write_all(arrays, means, "strategy");
}

}  // namespace lockstep
