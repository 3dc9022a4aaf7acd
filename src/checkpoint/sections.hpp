#pragma once

#include <charconv>
#include <string>

#include "lockstep/checkpoint.hpp"
#include "src/support/require.hpp"

/// Structs of numbers as the sections of a checkpoint. Such a struct has a static
/// `fields(self, visit)`, which calls `visit(name, field)` for each.
namespace lockstep {

/// Empty if there is none.
inline Properties section_of(const Checkpoint& checkpoint, const std::string& name) {
  return checkpoint.sections.contains(name) ? checkpoint.sections.at(name) : Properties();
}

/// Throws `UsageError`, which names `section`, unless the text is a number.
template <class Number>
Number number_in(const std::string& section, const std::string& name, const std::string& text) {
  Number number{};
  require(std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc(),
          "the checkpoint has no '{}' in its {}; was it written by a Trainer?", name, section);
  return number;
}

template <class State>
State read_section(const Checkpoint& checkpoint, const std::string& section) {
  Properties properties = section_of(checkpoint, section);
  State state;
  State::fields(state, [&]<class Number>(const char* name, Number& field) {
    field = number_in<Number>(section, name, properties[name]);
  });
  return state;
}

/// fmt writes the shortest text that reads back as the same double.
template <class State>
void write_section(Checkpoint& checkpoint, const std::string& section, const State& state) {
  State::fields(state, [&](const char* name, auto field) {
    checkpoint.sections[section][name] = fmt::to_string(field);
  });
}

}  // namespace lockstep
