#include "apps/cli/failure.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <new>
#include <string_view>
#include <system_error>

#include "apps/text/printable.hpp"
#include "lockstep/error.hpp"

namespace lockstep::cli {
namespace {

constexpr std::errc no_thread = std::errc::resource_unavailable_try_again;

/// Names the limits in force that can cause `reason`, as the library's own errors do.
void print_limits_behind(std::error_code reason) {
  const auto print = [&](std::errc cause, int resource, const char* name, const char* unit) {
    rlimit limit{};
    if (reason != cause || ::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
      return;
    std::fprintf(stderr, "; the limit on %s is %lu%s", name, limit.rlim_cur, unit);
  };
  print(std::errc::file_too_large, RLIMIT_FSIZE, "file size (ulimit -f)", " bytes");
  print(std::errc::too_many_files_open, RLIMIT_NOFILE, "open files (ulimit -n)", "");
  print(no_thread, RLIMIT_NPROC, "processes and threads (ulimit -u)", "");
  for (const std::errc cause : {std::errc::not_enough_memory, no_thread}) {
    print(cause, RLIMIT_AS, "address space (ulimit -v)", " bytes");
    print(cause, RLIMIT_DATA, "data size (ulimit -d)", " bytes");
  }
}

int fail(std::string_view message, int code, std::error_code reason = {}) {
  std::fprintf(stderr, "error: %s", text::abridged(message).c_str());
  print_limits_behind(reason);
  std::fputc('\n', stderr);
  return code;
}

bool is_fault_of_the_path(std::error_code reason) {
  using enum std::errc;
  constexpr std::array faults{no_such_file_or_directory, not_a_directory, permission_denied,
                              filename_too_long, too_many_symbolic_link_levels};
  return std::ranges::any_of(faults, [&](std::errc fault) { return reason == fault; });
}

}  // namespace

int report_failure() try { throw; } catch (const UsageError& error) {
  return fail(error.what(), exit_bad_usage);
} catch (const std::bad_alloc&) {
  return fail("out of memory", exit_failed, std::make_error_code(std::errc::not_enough_memory));
} catch (const std::filesystem::filesystem_error& error) {
  const std::string path = error.path1().empty() ? "a path" : error.path1().string();
  return fail(fmt::format("cannot use {}: {}", path, error.code().message()),
              is_fault_of_the_path(error.code()) ? exit_bad_usage : exit_failed, error.code());
} catch (const std::system_error& error) {
  // Neither the standard library nor fmt says what it was trying to do.
  if (std::ferror(stdout) != 0)
    return fail("cannot write to the standard output", exit_failed, error.code());
  return fail(error.code() == no_thread ? "cannot start a thread" : error.what(), exit_failed,
              error.code());
} catch (const std::exception& error) {
  return fail(error.what(), exit_failed);
}

}  // namespace lockstep::cli
