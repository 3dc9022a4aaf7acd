// What the snippets in the docs take for granted. Nothing here is ever linked.

#pragma once

#include <cmath>
#include <csignal>
#include <iostream>

#include "lockstep/lockstep.hpp"

extern int argc;
extern char** argv;

extern lockstep::Coordinator pool;
extern lockstep::DataSource& data;
extern lockstep::DataSource& validation_data;
extern std::vector<lockstep::Bytes> inputs;
