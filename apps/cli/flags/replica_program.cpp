#include "apps/cli/flags/replica_program.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <filesystem>
#include <system_error>

#include "lockstep/error.hpp"

namespace lockstep::cli {

const std::string& replica_program() {
  static const std::string held = [] {
    const auto path =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("lockstep-replica");
    const int file = ::open(path.c_str(), O_PATH | O_CLOEXEC);
    if (file < 0) {
      throw Error(fmt::format("cannot open {}: {}; keep that program beside this one",
                              path.string(), std::generic_category().message(errno)));
    }
    // In a container, /proc may know this process by another number than getpid() gives.
    return fmt::format("{}/fd/{}", std::filesystem::canonical("/proc/self").string(), file);
  }();
  return held;
}

}  // namespace lockstep::cli
