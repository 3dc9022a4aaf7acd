#include "src/checkpoint/snapshot.hpp"

#include <malloc.h>

#include <utility>

namespace lockstep {

void Snapshot::replace(Checkpoint checkpoint) {
  held_ = std::make_shared<Checkpoint>(std::move(checkpoint));
  stored_.clear();
  ::malloc_trim(0);  // Or the heap would keep the old one's pages.
}

void Snapshot::move_to_disk() {
  wrote_scratch_ = true;
  write_checkpoint(scratch_, *held_);
  leave_to(scratch_);
}

void Snapshot::leave_to(const std::filesystem::path& path) {
  replace(without_tensors(*held_));
  stored_ = path;
  if (path != scratch_) remove_scratch();
}

std::shared_ptr<const Checkpoint> Snapshot::whole() const {
  if (stored_.empty()) return held_;
  auto checkpoint = std::make_shared<Checkpoint>(read_checkpoint(stored_));
  checkpoint->sections = held_->sections;
  return checkpoint;
}

void Snapshot::remove_scratch() noexcept {
  std::error_code ignored;  // The next run clears away what is left.
  if (std::exchange(wrote_scratch_, false)) std::filesystem::remove_all(scratch_, ignored);
}

Checkpoint without_tensors(const Checkpoint& checkpoint) {
  return {.seed = checkpoint.seed,
          .updates = checkpoint.updates,
          .loss_scale = checkpoint.loss_scale,
          .sections = checkpoint.sections};
}

}  // namespace lockstep
