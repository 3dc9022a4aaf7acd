#include "futures/shared_segment.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <boost/interprocess/mapped_region.hpp>

#include "futures/system/resource_limits.hpp"
#include "lockstep/error.hpp"

namespace lockstep::futures {
namespace {

namespace ipc = boost::interprocess;

/// All that `mapped_region` asks of the thing that it maps.
struct Mappable {
  int descriptor;
  [[nodiscard]] ipc::mapping_handle_t get_mapping_handle() const { return {descriptor, false}; }
};

void allocate(int descriptor, int mode, std::size_t offset, std::size_t size) {
  while (::fallocate(descriptor, mode, static_cast<off_t>(offset), static_cast<off_t>(size)) != 0) {
    if (errno != EINTR) throw_system_error("resize a shared segment");
  }
}

/// The system would answer with SIGXFSZ, which ends a process that does not ignore it.
void require_allowed_size(std::size_t size) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur) return;
  throw Error(fmt::format("cannot have {} bytes of shared memory, which counts as a file{}", size,
                          limits_behind(EFBIG)));
}

}  // namespace

Mapping::Mapping(std::unique_ptr<ipc::mapped_region> region) : region_(std::move(region)) {}
Mapping::Mapping(Mapping&&) noexcept = default;
Mapping& Mapping::operator=(Mapping&&) noexcept = default;
Mapping::~Mapping() = default;

std::byte* Mapping::data() const { return static_cast<std::byte*>(region_->get_address()); }

SharedSegment::SharedSegment(const char* name)
    : descriptor_(::memfd_create(name, MFD_CLOEXEC), "create a shared segment") {}

Mapping SharedSegment::map(std::size_t offset, std::size_t size) {
  size = std::max<std::size_t>(size, 1);
  require_allowed_size(offset + size);
  // Unlike ftruncate, this cannot shrink what another process has grown meanwhile.
  allocate(descriptor(), 0, offset + size - 1, 1);
  try {
    return Mapping(std::make_unique<ipc::mapped_region>(Mappable{descriptor()}, ipc::read_write,
                                                        static_cast<ipc::offset_t>(offset), size));
  } catch (const ipc::interprocess_exception& error) {
    throw Error(fmt::format("cannot map {} bytes of shared memory: {}{}", size, error.what(),
                            limits_behind(error.get_native_error())));
  }
}

void SharedSegment::clear(std::size_t offset, std::size_t size) {
  if (size > 0) allocate(descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

std::size_t SharedSegment::size() const {
  struct stat status{};
  if (::fstat(descriptor(), &status) != 0) throw_system_error("measure a shared segment");
  return status.st_size;
}

}  // namespace lockstep::futures
