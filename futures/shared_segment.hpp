#pragma once

#include <cstddef>
#include <memory>

#include "futures/system/file_descriptor.hpp"

namespace boost::interprocess {
class mapped_region;  // NOLINT(readability-identifier-naming)
}

namespace lockstep::futures {

/// A part of a shared segment, mapped into this process. It may outlive the segment object.
class Mapping {
 public:
  explicit Mapping(std::unique_ptr<boost::interprocess::mapped_region> region);
  Mapping(Mapping&&) noexcept;
  Mapping& operator=(Mapping&&) noexcept;
  ~Mapping();

  [[nodiscard]] std::byte* data() const;

 private:
  std::unique_ptr<boost::interprocess::mapped_region> region_;
};

/// Memory that processes share by inheriting a descriptor. It is a memfd: it has no name to leak,
/// goes away with its last user, and does not count against the size of /dev/shm. It reads as
/// zeros at first, and a page takes up room only once it is touched.
class SharedSegment {
 public:
  /// A new, empty segment. The name only shows in /proc.
  explicit SharedSegment(const char* name);

  /// The segment behind an inherited descriptor.
  explicit SharedSegment(FileDescriptor descriptor) : descriptor_(std::move(descriptor)) {}

  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

  /// Maps a range, and first grows the segment if it is too short. Several processes may do so at
  /// once.
  [[nodiscard]] Mapping map(std::size_t offset, std::size_t size);

  /// Resets all of the segment to zeros and hands its pages back. Mappings stay valid.
  void clear() { clear(0, size()); }
  /// The same for a range.
  void clear(std::size_t offset, std::size_t size);

 private:
  [[nodiscard]] std::size_t size() const;

  FileDescriptor descriptor_;
};

}  // namespace lockstep::futures
