#pragma once

#include <set>

#include "src/trainer/run.hpp"
#include "src/verify/run_log.hpp"
#include "src/verify/stored_span.hpp"

/// Each of these throws `UsageError` if the replay could differ from a run that did nothing wrong.
namespace lockstep {

/// For what the run itself tells.
void require_repeatable(const StoredSpan& span, const RunLog& log);

/// For the experiment and the platform of `replay`, before it is given the span's start.
void require_same_setting(const StoredSpan& span, const Run& replay);

/// A plateau's cuts follow the validations, and no checkpoint records their interval. `replayed`
/// has the replay's own, up to `update`.
void require_same_validations(const StoredSpan& span, const RunLog& log,
                              const TrainerOptions& options, const std::set<std::int64_t>& replayed,
                              std::int64_t update);

}  // namespace lockstep
