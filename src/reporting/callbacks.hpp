#pragma once

#include <exception>
#include <string>
#include <vector>

#include "lockstep/callback.hpp"

namespace lockstep {

/// A run's callbacks: it calls them in order, times them, and keeps their state.
class Callbacks {
 public:
  /// `profiler` may be null.
  Callbacks(const std::vector<Callback*>& callbacks, Profiler* profiler);

  template <class... Parameters, class... Arguments>
  void each(void (Callback::*point)(Parameters...), const Arguments&... arguments) {
    for (const auto& [callback, name] : all_) {
      const Profiler::Scope timed(profiler_, name);
      (callback->*point)(arguments...);
    }
  }

  void start_up(Trainer& trainer, Coordinator& replicas);
  /// Reaches all that have started up, whatever they throw. Returns the first such exception.
  std::exception_ptr shut_down();

  [[nodiscard]] bool any_wants_to_stop() const;

  /// The name of a section with state that is none of theirs, or empty.
  [[nodiscard]] std::string unclaimed_in(const Checkpoint& checkpoint) const;

  void save(Checkpoint& checkpoint) const;
  /// One that is new to the run keeps the state that it has.
  void load(const Checkpoint& checkpoint) const;

 private:
  struct Named {
    Callback* callback;
    std::string name;  ///< Of its section and its phase. No two have the same.
  };

  std::vector<Named> all_;
  Profiler* profiler_;
  std::size_t started_ = 0;
};

}  // namespace lockstep
