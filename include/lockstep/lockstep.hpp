#pragma once

// All of the core. The LibTorch adapter is in lockstep/torch.hpp.

#include "lockstep/callback.hpp"
#include "lockstep/checkpoint.hpp"
#include "lockstep/coordinator.hpp"
#include "lockstep/data.hpp"
#include "lockstep/error.hpp"
#include "lockstep/extensions.hpp"
#include "lockstep/files.hpp"
#include "lockstep/future.hpp"
#include "lockstep/machine.hpp"
#include "lockstep/metrics.hpp"
#include "lockstep/model.hpp"
#include "lockstep/portable.hpp"
#include "lockstep/profiler.hpp"
#include "lockstep/reproducibility.hpp"
#include "lockstep/scaling.hpp"
#include "lockstep/schedule.hpp"
#include "lockstep/sync.hpp"
#include "lockstep/trainer.hpp"
#include "lockstep/verify.hpp"
#include "lockstep/version.hpp"
