#include "src/verify/state_digest.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <array>
#include <map>
#include <random>

#include "src/checkpoint/checkpoint_files.hpp"

namespace lockstep {
namespace {

/// Under XXH3's default secret, anyone can make two tensors with one hash.
XXH128_hash_t keyed_hash(ByteView bytes) {
  static const auto secret = [] {
    std::array<unsigned, 48> words{};
    std::random_device entropy;
    for (unsigned& word : words) word = entropy();
    return words;
  }();
  return XXH3_128bits_withSecret(bytes.data(), bytes.size(), secret.data(), sizeof secret);
}

Properties digests_of(const TensorMap& tensors) {
  Properties digests;
  for (const auto& [name, tensor] : tensors) {
    const XXH128_hash_t hash = keyed_hash(tensor.data);
    digests[name] = fmt::format("{} [{}] {:x} {:x}", static_cast<int>(tensor.dtype),
                                fmt::join(tensor.shape, ","), hash.high64, hash.low64);
  }
  return digests;
}

}  // namespace

StateDigest::StateDigest(const Checkpoint& checkpoint) {
  files_.emplace_back(model_file, digests_of(checkpoint.model));
  files_.emplace_back(optimizer_file, digests_of(checkpoint.optimizer));
  for (std::size_t rank = 0; rank < checkpoint.replicas.size(); ++rank) {
    files_.emplace_back(replica_file(rank), digests_of(checkpoint.replicas[rank]));
  }
  files_.emplace_back(noise_file, digests_of(checkpoint.noise));
  files_.emplace_back(
      manifest_file,
      Properties{{"updates_attempted", fmt::to_string(checkpoint.updates.attempted)},
                 {"updates_applied", fmt::to_string(checkpoint.updates.applied)},
                 {"loss_scale", fmt::to_string(checkpoint.loss_scale.value)},
                 {"updates_at_loss_scale", fmt::to_string(checkpoint.loss_scale.clean_updates)}});
}

std::optional<Mismatch> StateDigest::compare(const StateDigest& other) const {
  // They differ only in their replicas' files, so the longer list has all the names.
  const auto& longer = files_.size() < other.files_.size() ? other.files_ : files_;
  const auto& shorter = &longer == &files_ ? other.files_ : files_;
  std::map<std::string, Properties> theirs_by_file(shorter.begin(), shorter.end());

  std::optional<Mismatch> first;
  for (auto [file, ours] : longer) {
    Properties& theirs = theirs_by_file[file];
    for (const auto& [name, digest] : theirs) ours.try_emplace(name);
    for (const auto& [name, digest] : ours) {
      if (theirs[name] == digest) continue;
      if (!first) first = Mismatch{.file = file, .name = name};
      ++first->count;
    }
  }
  return first;
}

}  // namespace lockstep
