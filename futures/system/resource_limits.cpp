#include "futures/system/resource_limits.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <cerrno>

namespace lockstep::futures {
namespace {

std::string limit_on(int resource, std::string_view name, char flag, std::string_view unit = "") {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return "";
  return fmt::format("; the limit on {} (ulimit -{}) is {}{}", name, flag, limit.rlim_cur, unit);
}

std::string limits_on_memory() {
  return limit_on(RLIMIT_AS, "address space", 'v', " bytes") +
         limit_on(RLIMIT_DATA, "data size", 'd', " bytes");
}

}  // namespace

std::string limits_behind(int code) {
  switch (code) {
    case EFBIG:
      return limit_on(RLIMIT_FSIZE, "file size", 'f', " bytes");
    case EMFILE:
      return limit_on(RLIMIT_NOFILE, "open files", 'n');
    case ENOMEM:
      return limits_on_memory();
    case EAGAIN:  // A thread needs memory for its stack too.
      return limit_on(RLIMIT_NPROC, "processes and threads", 'u') + limits_on_memory();
    default:
      return "";
  }
}

std::string limits_that_kill() {
  return limit_on(RLIMIT_CPU, "CPU time", 't', " s") + limits_on_memory();
}

bool names_a_limit(std::string_view message) {
  return message.find("(ulimit -") != std::string_view::npos;
}

}  // namespace lockstep::futures
