#include <fmt/core.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <new>
#include <string_view>
#include <system_error>
#include <vector>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/flags/suggestion.hpp"
#include "apps/transformer/factory.hpp"
#include "lockstep/error.hpp"
#include "lockstep/model.hpp"
#include "lockstep/version.hpp"

namespace lockstep::cli {
namespace {

constexpr int exit_failed = 1;
constexpr int exit_bad_usage = 2;

struct Command {
  std::string_view name;
  int (*run)(Arguments);
  std::string_view summary;
};

constexpr std::array commands{
    Command{"train", train, "Train a translation model on parallel text, or resume a run"},
    Command{"translate", translate, "Translate text with a trained model"},
    Command{"score", score, "Compare translations with references: BLEU and chrF"},
    Command{"average", average, "Make a model of the mean of several checkpoints"},
    Command{"inspect", inspect, "Show what a run, a checkpoint or a model holds"},
    Command{"report", report, "Write an HTML page that shows one run, or compares several"},
    Command{"doctor", doctor, "Report the build and the devices, and check that they work"}};

void print_usage(std::FILE* stream) {
  fmt::print(stream, "Usage: lockstep COMMAND [OPTION...]\n\nCommands:\n");
  for (const Command& command : commands)
    fmt::print(stream, "  {:<11}{}\n", command.name, command.summary);
  fmt::print(stream,
             "\n'lockstep COMMAND --help' lists a command's options,\nand 'lockstep --version' "
             "gives the version.\n");
}

int dispatch(Arguments arguments) {
  if (arguments.empty()) {
    print_usage(stderr);
    return exit_bad_usage;
  }
  const std::string_view name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") {
    print_usage(stdout);
    return 0;
  }
  if (name == "--version") {
    fmt::print("lockstep {}\n", version());
    return 0;
  }
  std::vector<std::string> names;
  for (const Command& command : commands) {
    if (command.name == name) return command.run(arguments);
    names.emplace_back(command.name);
  }
  const std::string hint = suggestion(name, names);
  throw UsageError(fmt::format("there is no command '{}'{}", name,
                               hint.empty() ? "; see 'lockstep --help'" : hint));
}

/// Names the limits in force that can cause `reason`, as the library's own errors do. It allocates
/// nothing, since memory may be what has run out.
void print_limits_behind(std::error_code reason) {
  const auto print = [&](std::errc cause, int resource, const char* name, const char* unit) {
    rlimit limit{};
    if (reason != cause || ::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
      return;
    std::fprintf(stderr, "; the limit on %s is %lu%s", name, limit.rlim_cur, unit);
  };
  constexpr std::errc no_thread = std::errc::resource_unavailable_try_again;
  print(std::errc::file_too_large, RLIMIT_FSIZE, "file size (ulimit -f)", " bytes");
  print(std::errc::too_many_files_open, RLIMIT_NOFILE, "open files (ulimit -n)", "");
  print(no_thread, RLIMIT_NPROC, "processes and threads (ulimit -u)", "");
  for (const std::errc cause : {std::errc::not_enough_memory, no_thread}) {
    print(cause, RLIMIT_AS, "address space (ulimit -v)", " bytes");
    print(cause, RLIMIT_DATA, "data size (ulimit -d)", " bytes");
  }
}

int fail(const char* message, int code, std::error_code reason = {}) {
  std::fprintf(stderr, "error: %s", message);
  print_limits_behind(reason);
  std::fputc('\n', stderr);
  return code;
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) try {
  using namespace lockstep;
  serve_if_replica(argc, argv, {{cli::model_name, transformer::translation_model()}});
  // A write past `ulimit -f` should fail as one to a full disk does, and not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  const int code = cli::dispatch({argv + 1, argv + argc});
  if (std::fflush(stdout) != 0) throw Error("cannot write to the standard output");
  return code;
} catch (const lockstep::UsageError& error) {
  return lockstep::cli::fail(error.what(), lockstep::cli::exit_bad_usage);
} catch (const std::bad_alloc&) {
  return lockstep::cli::fail("out of memory", lockstep::cli::exit_failed,
                             std::make_error_code(std::errc::not_enough_memory));
} catch (const std::system_error& error) {
  const bool no_thread = error.code() == std::errc::resource_unavailable_try_again;
  return lockstep::cli::fail(no_thread ? "cannot start a thread" : error.what(),
                             lockstep::cli::exit_failed, error.code());
} catch (const std::exception& error) {
  return lockstep::cli::fail(error.what(), lockstep::cli::exit_failed);
}
