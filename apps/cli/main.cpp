#include <fmt/core.h>

#include <array>
#include <csignal>
#include <cstdio>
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

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) try {
  using namespace lockstep;
  // A write past `ulimit -f` should fail as one to a full disk does, and not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  const int code = cli::dispatch({argv + 1, argv + argc});
  if (std::fflush(stdout) != 0) throw Error("cannot write to the standard output");
  return code;
} catch (const std::exception&) {
  return lockstep::cli::report_failure();
}
