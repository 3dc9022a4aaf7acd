#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "apps/cli/commands/commands.hpp"
#include "apps/cli/flags/config_file.hpp"
#include "lockstep/error.hpp"

namespace cxxopts {
class Options;
}

namespace lockstep::cli {

/// The values that a number may take, and how an error says so.
struct Bounds {
  static Bounds at_least(int least);
  static Bounds between(int least, int most);
  static Bounds above_zero();
  static Bounds fraction();  ///< At least 0 and below 1.

  std::function<bool(double)> hold;
  std::string wording;
};

/// A subcommand's flags, over cxxopts. Each is declared with the variable that it sets, whose value
/// is its default. A bad value throws a `UsageError` that names the flag, which cxxopts does not.
///
/// Of a flag that is given twice the last counts, unless it takes a list: those take several words,
/// and add up. A placeholder that begins with FILE or DIR marks a path.
class Flags {
 public:
  using Words = std::vector<std::string>;

  Flags(const std::string& command, const std::string& description, const std::string& usage);
  ~Flags();

  /// Starts a heading in the help text.
  void section(const std::string& title);

  void required(const std::string& name, std::string& value, const std::string& placeholder,
                const std::string& help);
  void text(const std::string& name, std::string& value, const std::string& placeholder,
            const std::string& help);
  void choice(const std::string& name, std::string& value, const Words& choices,
              const std::string& help);
  void toggle(const std::string& name, bool& value, const std::string& help);

  /// For `int`, `std::int64_t`, `std::uint64_t` and `double`.
  template <class T>
  void number(const std::string& name, T& value, const Bounds& bounds, const std::string& help);

  void files(const std::string& name, Words& values, const std::string& help);
  void numbers(const std::string& name, std::vector<double>& values, const Bounds& bounds,
               const std::string& help);

  /// The arguments that belong to no flag. There must be one at least.
  void operands(Words& values, const std::string& what);

  /// Adds `--config FILE`, for the flags that the command line leaves out.
  void config_file();
  [[nodiscard]] const std::string& config_path() const { return config_path_; }

  /// If the command line has this flag, it overrides these others in the config too.
  void displaces(const std::string& name, const Words& others);

  /// Sets the variables. If help was asked for, it prints that instead and returns false.
  [[nodiscard]] bool parse(Arguments arguments);

  /// Whether the command line has this flag, or the config sets it to another value than its
  /// default.
  [[nodiscard]] bool given(const std::string& name) const;
  /// Whether the command line has it.
  [[nodiscard]] bool typed(const std::string& name) const;

  /// A config with the present value of every variable, and with absolute paths.
  [[nodiscard]] std::string to_config() const;

  /// An error that points to the help.
  [[nodiscard]] UsageError misuse(const std::string& problem) const;

 private:
  struct Flag {
    std::string name;
    std::function<void(const std::string&)> set;  ///< For a list, it adds.
    std::function<Words()> get;
    std::string placeholder;  ///< Empty for a toggle. That of a list ends in dots.
    bool required = false;
    bool given = false;
    bool typed = false;
    Words displaced_by{};

    [[nodiscard]] bool is_list() const { return placeholder.ends_with("..."); }
  };

  void add(Flag flag, const std::string& help);
  [[nodiscard]] Flag* find(const std::string& name);
  [[nodiscard]] Words names() const;
  [[nodiscard]] Words with_a_flag_for_each_value(Arguments arguments);
  void take_strays(const Words& strays);
  void apply(const Setting& setting);

  std::unique_ptr<cxxopts::Options> options_;
  Words sections_{""};
  std::vector<Flag> flags_;
  std::string config_path_;
  Words* operands_ = nullptr;
  std::string operand_name_;
};

}  // namespace lockstep::cli
