#include "apps/text/input.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "apps/text/encoding.hpp"
#include "apps/text/unpack.hpp"
#include "lockstep/error.hpp"

namespace lockstep::text {

Chunks read_chunks(const std::string& path, const std::string& name) {
  const auto fail = [name] { refuse_file(name, std::generic_category().message(errno)); };
  const int descriptor = path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                     : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail();
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { ::close(descriptor); });
  return [descriptor, closer, fail] {
    std::string chunk(chunk_bytes, '\0');
    ssize_t count = 0;
    while ((count = ::read(descriptor, chunk.data(), chunk.size())) < 0) {
      if (errno != EINTR) fail();
    }
    chunk.resize(count);
    return chunk;
  };
}

Chunks to_plain_text(Chunks bytes, const std::string& name,
                     const std::optional<std::string>& encoding) {
  return decoded(unpacked(std::move(bytes), name), name, encoding);
}

void refuse_file(const std::string& name, std::string_view problem) {
  throw UsageError(fmt::format("cannot read {}: {}", name, problem));
}

}  // namespace lockstep::text
