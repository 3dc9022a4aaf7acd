#pragma once

#include "lockstep/trainer.hpp"

namespace lockstep {

/// Throws `UsageError` for options that make no sense, alone or with the coordinator's.
TrainerOptions checked(TrainerOptions options, const Coordinator& replicas);

/// The part of that which a resize can upset.
void check_sync(const TrainerOptions& options, const Coordinator& replicas);

/// The section "trainer": what of the options and the data defines the experiment. A default is
/// left out.
Properties trainer_fields(const TrainerOptions& options, const DataSource& data);

}  // namespace lockstep
