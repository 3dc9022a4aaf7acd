#pragma once

#include "apps/cli/flags/flags.hpp"

/// The subcommands. Each takes the arguments from its own name on, and returns the exit code.
namespace lockstep::cli {

int train(Arguments arguments);
int join(Arguments arguments);
int translate(Arguments arguments);
int score(Arguments arguments);
int average(Arguments arguments);
int inspect(Arguments arguments);
int verify(Arguments arguments);
int report(Arguments arguments);
int doctor(Arguments arguments);

}  // namespace lockstep::cli
