#include "src/reporting/callbacks.hpp"

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <typeinfo>

#include "src/support/require.hpp"

namespace lockstep {
namespace {

constexpr const char* callback_prefix = "callback ";

}  // namespace

std::string Callback::name() const { return boost::core::demangle(typeid(*this).name()); }

Callbacks::Callbacks(const std::vector<Callback*>& callbacks, Profiler* profiler)
    : profiler_(profiler) {
  std::map<std::string, int> namesakes;
  for (Callback* callback : callbacks) {
    require(callback != nullptr, "callback {} is null", all_.size());
    std::string name = callback_prefix + callback->name();
    if (const int count = ++namesakes[name]; count > 1) name += fmt::format(" #{}", count);
    all_.push_back({callback, name});
  }
}

void Callbacks::start_up(Trainer& trainer, Coordinator& replicas) {
  for (; started_ < all_.size(); ++started_) {
    const Profiler::Scope timed(profiler_, all_[started_].name);
    all_[started_].callback->on_start_up(trainer, replicas);
  }
}

std::exception_ptr Callbacks::shut_down() {
  std::exception_ptr first;
  while (started_ > 0) {
    const auto& [callback, name] = all_[--started_];
    const Profiler::Scope timed(profiler_, name);
    try {
      callback->on_shut_down();
    } catch (...) {
      if (!first) first = std::current_exception();
    }
  }
  return first;
}

bool Callbacks::any_wants_to_stop() const {
  return std::ranges::any_of(all_, &Callback::wants_to_stop, &Named::callback);
}

std::string Callbacks::unclaimed_in(const Checkpoint& checkpoint) const {
  for (const auto& [name, state] : checkpoint.sections) {
    if (!name.starts_with(callback_prefix) || state.empty()) continue;
    if (std::ranges::count(all_, name, &Named::name) == 0) return name;
  }
  return {};
}

void Callbacks::save(Checkpoint& checkpoint) const {
  for (const auto& [callback, name] : all_) checkpoint.sections[name] = callback->state();
}

void Callbacks::load(const Checkpoint& checkpoint) const {
  for (const auto& [callback, name] : all_) {
    if (checkpoint.sections.contains(name)) callback->restore(checkpoint.sections.at(name));
  }
}

}  // namespace lockstep
