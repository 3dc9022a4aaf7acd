#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "apps/cli/flags/config_file.hpp"
#include "lockstep/checkpoint.hpp"

namespace cxxopts {
class Options;
}

namespace lockstep::cli {

using Arguments = std::span<const char* const>;
using Words = std::vector<std::string>;

/// The values that a number may take, and how an error says so.
struct Bounds {
  static Bounds at_least(int least);
  static Bounds between(int least, int most);
  static Bounds above_zero();
  static Bounds fraction();  ///< At least 0 and below 1.
  static Bounds share();     ///< Above 0 and up to 1.

  std::function<bool(double)> hold;
  std::string wording;
};

/// What a declaration can add about a flag.
struct FlagRules {
  /// Whether it is part of the experiment, so that a run cannot resume with another value. At its
  /// default it is not stored, which lets runs from before the flag existed resume.
  bool recorded = false;
  /// If set, it is stored whenever this holds, at its default too.
  std::function<bool()> recorded_if{};
  /// If the command line has this flag, it overrides these others in the config too.
  Words displaces{};
  bool required = false;
  /// Whether its text is taken in lower case, as a choice always is.
  bool any_case = false;
  /// It is accepted under this name too.
  std::string other_name{};
  /// Whether it holds for one start only, so that `Flags::to_config` leaves it out.
  bool transient = false;
};

/// All that `Flags` knows of one flag. A placeholder that begins with FILE or DIR marks a path, one
/// that ends in dots a list, and an empty one a toggle.
struct FlagState {
  [[nodiscard]] bool is_list() const { return placeholder.ends_with("..."); }

  std::string name;
  std::string placeholder;
  Words words;  ///< Its value, as a config would have it.
  FlagRules rules;
  Words fallback = words;
  /// Stores a value, or adds it to a list, and returns its word. Throws `UsageError`.
  std::function<std::string(const std::string& given)> parse{};
  bool typed = false;
  bool in_config = false;
};

/// A declared flag. It has its default until `Flags::parse`, and must not outlive its `Flags`.
template <class T>
class Flag {
 public:
  Flag(const FlagState& state, const T& value) : state_(state), value_(value) {}

  const T& operator*() const { return value_; }
  const T* operator->() const { return &value_; }

  [[nodiscard]] const std::string& name() const { return state_.name; }
  /// Whether the command line has it.
  [[nodiscard]] bool typed() const { return state_.typed; }
  /// That, or whether the config sets it to another value than its default.
  [[nodiscard]] bool given() const { return typed() || state_.words != state_.fallback; }

 private:
  const FlagState& state_;
  const T& value_;
};

/// A subcommand's flags, over cxxopts. The help, the config files and the check at resuming all
/// follow from the declarations. A bad value throws a `UsageError` that names the flag.
///
/// Of a flag that is given twice the last counts, unless it takes a list: those take several words,
/// and add up. A flag named "config" names a YAML file with those that the command line leaves out.
class Flags {
 public:
  Flags(const std::string& command, const std::string& description, const std::string& usage);
  /// For the keys of a record.
  Flags() : Flags("train", "", "") {}
  ~Flags();

  /// Starts a heading in the help text.
  Flags& section(const std::string& title);

  Flag<std::string> text(const std::string& name, const std::string& placeholder,
                         const std::string& fallback, const std::string& help,
                         FlagRules rules = {});
  Flag<bool> toggle(const std::string& name, const std::string& help, FlagRules rules = {});
  Flag<Words> files(const std::string& name, const std::string& help, FlagRules rules = {}) {
    return paths(name, "FILE...", help, std::move(rules));
  }
  Flag<Words> directories(const std::string& name, const std::string& help, FlagRules rules = {}) {
    return paths(name, "DIR...", help, std::move(rules));
  }
  /// Commas part its words too.
  Flag<Words> words(const std::string& name, const std::string& help, FlagRules rules = {});
  Flag<std::vector<double>> numbers(const std::string& name, const Bounds& bounds,
                                    const std::string& help, FlagRules rules = {});

  /// For `int`, `std::int64_t`, `std::uint64_t` and `double`.
  template <class T>
  Flag<T> number(const std::string& name, T fallback, const Bounds& bounds, const std::string& help,
                 FlagRules rules = {});

  /// The choices are in lower case, and may be given in any.
  Flag<std::string> choice(const std::string& name, const std::string& fallback,
                           const Words& choices, const std::string& help, FlagRules rules = {});

  /// The same, where each word stands for a value.
  template <class T>
  Flag<T> choice_of(const std::string& name, const std::string& fallback,
                    const std::vector<std::pair<std::string, T>>& choices, const std::string& help,
                    FlagRules rules = {}) {
    Words words(choices.size());
    std::ranges::transform(choices, words.begin(), [](const auto& each) { return each.first; });
    choice(name, fallback, words, help, std::move(rules));
    const auto value_of = [=](const std::string& word) {
      return choices[std::ranges::find(words, word) - words.begin()].second;
    };
    return bind<T>(value_of(fallback),
                   [value_of, check = flags_.back().parse](const std::string& given, T& value) {
                     std::string word = check(given);
                     value = value_of(word);
                     return word;
                   });
  }

  /// A list of maps, each as in '{epochs: 2, weights: [1, 0]}'. A `Record` declares their keys in
  /// its member `flags`, and has an `example` for errors.
  template <class Record>
  Flag<std::deque<Record>> records(const std::string& name, const std::string& help,
                                   FlagRules rules = {}) {
    declare({name, "MAP...", {}, std::move(rules)}, help);
    return bind<std::deque<Record>>({}, [name](const std::string& given, std::deque<Record>& all) {
      return all.emplace_back().flags.parse_record(name, given, all.size(), Record::example);
    });
  }

  /// The arguments that belong to no flag. There must be one at least.
  const Words& operands(const std::string& what);

  /// If help was asked for, it prints that instead and returns false.
  [[nodiscard]] bool parse(Arguments arguments);

  /// A config with the value of every flag, and with absolute paths.
  [[nodiscard]] std::string to_config() const;
  /// The flags that a checkpoint records, for `TrainerOptions::settings`.
  [[nodiscard]] Properties recorded() const;

  /// An error that points to the help.
  [[nodiscard]] UsageError misuse(const std::string& problem) const;

 private:
  void declare(FlagState flag, const std::string& help);
  Flag<Words> paths(const std::string& name, const std::string& placeholder,
                    const std::string& help, FlagRules rules);

  /// Gives the flag that was declared last its value, and the function that sets that.
  template <class T>
  Flag<T> bind(T fallback, std::function<std::string(const std::string&, T&)> set) {
    const auto value = std::make_shared<T>(std::move(fallback));
    flags_.back().parse = [value, set = std::move(set)](const std::string& given) {
      return set(given, *value);
    };
    return {flags_.back(), *value};
  }

  [[nodiscard]] FlagState* find(const std::string& name);
  [[nodiscard]] Words names() const;
  [[nodiscard]] Words with_a_flag_for_each_value(Arguments arguments);
  void apply(const Setting& setting);
  /// The flag that it is for, which no setting has been for yet.
  FlagState& claim(const Setting& setting);
  /// Returns the map in the form that a config would have.
  std::string parse_record(const std::string& owner, const std::string& map, std::size_t number,
                           const char* example);
  [[nodiscard]] std::vector<Setting> settings() const;
  [[nodiscard]] std::string place_of(const Setting& setting);

  std::unique_ptr<cxxopts::Options> options_;
  Words sections_{""};
  std::deque<FlagState> flags_;
  std::string operand_name_;
  Words operands_;
};

}  // namespace lockstep::cli
