#include <fmt/core.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <optional>
#include <string_view>
#include <vector>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/failure.hpp"
#include "apps/cli/flags/suggestion.hpp"
#include "lockstep/error.hpp"
#include "lockstep/version.hpp"

namespace lockstep::cli {
namespace {

struct Command {
  std::string_view name;
  int (*run)(Arguments);
  std::string_view summary;
  /// Set where exit code 1 is one of the command's answers, so that no failure may give it.
  std::optional<int> code_of_any_failure{};
};

constexpr std::array commands{
    Command{"train", train, "Train a translation model on parallel text, or resume a run"},
    Command{"join", join, "Lend this machine to a run that another one coordinates"},
    Command{"translate", translate, "Translate text with a trained model"},
    Command{"score", score, "Compare translations with references: BLEU and chrF"},
    Command{"average", average, "Make a model of the mean of several checkpoints"},
    Command{"inspect", inspect, "Show what a run, a checkpoint or a model holds"},
    Command{"verify", verify, "Train again between a run's checkpoints, and compare the bits",
            exit_bad_usage},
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

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw Error("cannot write to the standard output");
}

int execute(const Command& command, Arguments arguments) try {
  const int code = command.run(arguments);
  flush_output();
  return code;
} catch (const std::exception&) {
  const int code = report_failure();
  return command.code_of_any_failure.value_or(code);
}

int dispatch(Arguments arguments) {
  if (arguments.empty()) {
    print_usage(stderr);
    return exit_bad_usage;
  }
  const std::string_view name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") {
    print_usage(stdout);
    flush_output();
    return 0;
  }
  if (name == "--version") {
    fmt::print("lockstep {}\n", version());
    flush_output();
    return 0;
  }
  std::vector<std::string> names;
  for (const Command& command : commands) {
    if (command.name == name) return execute(command, arguments);
    names.emplace_back(command.name);
  }
  const std::string hint = suggestion(name, names);
  throw UsageError(fmt::format("there is no command '{}'{}", name,
                               hint.empty() ? "; see 'lockstep --help'" : hint));
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) try {
  using namespace lockstep;
  // A write past `ulimit -f` should fail as one to a full disk does, and not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  return cli::dispatch({argv + 1, argv + argc});
} catch (const std::exception&) {
  return lockstep::cli::report_failure();
}
