#include "apps/cli/flags/flags.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cxxopts.hpp>
#include <filesystem>
#include <sstream>
#include <utility>

#include "apps/cli/flags/suggestion.hpp"
#include "apps/text/printable.hpp"

namespace lockstep::cli {
namespace {

template <class T>
T parse_number(const std::string& name, const std::string& given, const Bounds& bounds) {
  T value{};
  const char* end = given.data() + given.size();
  const auto [stop, error] = std::from_chars(given.data(), end, value);
  if (error != std::errc() || stop != end || !std::isfinite(value) ||
      !bounds.hold(static_cast<double>(value))) {
    throw UsageError(fmt::format("--{} must be a {}number {}, not '{}'", name,
                                 std::is_integral_v<T> ? "whole " : "", bounds.wording, given));
  }
  return value;
}

bool parse_toggle(const std::string& name, const std::string& given) {
  const std::string word = in_lower_case(given);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  throw UsageError(fmt::format("--{} must be true or false, not '{}'", name, given));
}

std::string checked_text(const std::string& name, const std::string& given) {
  // cxxopts takes the next argument as the value, even if it is the next flag.
  if (given.empty() || given.starts_with("--")) {
    throw UsageError(fmt::format("--{} needs a value", name));
  }
  // Only a config can hold one, and a path would end at it.
  if (given.find('\0') != std::string::npos) {
    throw UsageError(fmt::format("--{} cannot hold a NUL character", name));
  }
  return given;
}

void set(FlagState& flag, const std::string& given) {
  if (!flag.is_list()) flag.words.clear();
  flag.words.push_back(flag.parse(given));
}

/// A lone hyphen is the standard input.
bool is_flag(const std::string& word) { return word.starts_with('-') && word != "-"; }

/// "beam" for "--beam=4".
std::string name_in(const std::string& word) {
  const std::string flag = word.substr(0, word.find('='));
  return flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
}

/// `word`, which names `flag`, as cxxopts knows it.
std::string respelled(const std::string& word, const FlagState& flag) {
  const std::size_t equals = word.find('=');
  if (equals == std::string::npos) return "--" + flag.name;
  const std::string value = word.substr(equals + 1);
  const bool is_toggle = flag.placeholder.empty();
  return fmt::format("--{}={}", flag.name, is_toggle ? flag.parse(value) : value);
}

}  // namespace

Bounds Bounds::at_least(int least) {
  return {[least](double value) { return value >= least; }, fmt::format("of at least {}", least)};
}

Bounds Bounds::between(int least, int most) {
  return {[=](double value) { return value >= least && value <= most; },
          fmt::format("from {} to {}", least, most)};
}

Bounds Bounds::above_zero() {
  return {[](double value) { return value > 0; }, "above 0"};
}

Bounds Bounds::fraction() {
  return {[](double value) { return value >= 0 && value < 1; }, "of at least 0 and below 1"};
}

Bounds Bounds::share() {
  return {[](double value) { return value > 0 && value <= 1; }, "above 0 and up to 1"};
}

Flags::Flags(const std::string& command, const std::string& description, const std::string& usage)
    : options_(std::make_unique<cxxopts::Options>("lockstep " + command, description + "\n")) {
  options_->custom_help(usage).set_width(100);
  options_->add_options()("h,help", "Show this text");
}

Flags::~Flags() = default;

Flags& Flags::section(const std::string& title) {
  sections_.push_back(title);
  return *this;
}

Flag<std::string> Flags::text(const std::string& name, const std::string& placeholder,
                              const std::string& fallback, const std::string& help,
                              FlagRules rules) {
  const bool any_case = rules.any_case;
  declare({name, placeholder, fallback.empty() ? Words() : Words{fallback}, std::move(rules)},
          help);
  return bind<std::string>(fallback, [=](const std::string& given, std::string& value) {
    return value = checked_text(name, any_case ? in_lower_case(given) : given);
  });
}

Flag<std::string> Flags::choice(const std::string& name, const std::string& fallback,
                                const Words& choices, const std::string& help, FlagRules rules) {
  const std::string listed = fmt::to_string(fmt::join(choices, ", "));
  declare({name, "NAME", {fallback}, std::move(rules)}, fmt::format("{}: {}", help, listed));
  return bind<std::string>(fallback, [=](const std::string& given, std::string& value) {
    if (std::ranges::count(choices, in_lower_case(given)) > 0) return value = in_lower_case(given);
    throw UsageError(fmt::format("--{} must be one of {}, not '{}'", name, listed, given));
  });
}

Flag<bool> Flags::toggle(const std::string& name, const std::string& help, FlagRules rules) {
  declare({name, "", {"false"}, std::move(rules)}, help);
  return bind<bool>(false, [name](const std::string& given, bool& value) {
    return fmt::to_string(value = parse_toggle(name, given));
  });
}

template <class T>
Flag<T> Flags::number(const std::string& name, T fallback, const Bounds& bounds,
                      const std::string& help, FlagRules rules) {
  declare({name, std::is_integral_v<T> ? "N" : "X", {fmt::to_string(fallback)}, std::move(rules)},
          help);
  return bind<T>(fallback, [=](const std::string& given, T& value) {
    return fmt::to_string(value = parse_number<T>(name, given, bounds));
  });
}

using Text = const std::string&;
template Flag<int> Flags::number(Text, int, const Bounds&, Text, FlagRules);
template Flag<std::int64_t> Flags::number(Text, std::int64_t, const Bounds&, Text, FlagRules);
template Flag<std::uint64_t> Flags::number(Text, std::uint64_t, const Bounds&, Text, FlagRules);
template Flag<double> Flags::number(Text, double, const Bounds&, Text, FlagRules);

Flag<Words> Flags::paths(const std::string& name, const std::string& placeholder,
                         const std::string& help, FlagRules rules) {
  declare({name, placeholder, {}, std::move(rules)}, help);
  return bind<Words>({}, [name](const std::string& given, Words& values) {
    return values.emplace_back(checked_text(name, given));
  });
}

Flag<Words> Flags::words(const std::string& name, const std::string& help, FlagRules rules) {
  declare({name, "WORD...", {}, std::move(rules)}, help);
  return bind<Words>({}, [name](const std::string& given, Words& values) {
    std::istringstream list(checked_text(name, given));
    for (std::string word; std::getline(list, word, ',');) {
      if (!word.empty()) values.push_back(word);
    }
    return given;
  });
}

Flag<std::vector<double>> Flags::numbers(const std::string& name, const Bounds& bounds,
                                         const std::string& help, FlagRules rules) {
  declare({name, "X...", {}, std::move(rules)}, help);
  return bind<std::vector<double>>({}, [=](const std::string& given, std::vector<double>& values) {
    return fmt::to_string(values.emplace_back(parse_number<double>(name, given, bounds)));
  });
}

const Words& Flags::operands(const std::string& what) {
  operand_name_ = what;
  return operands_;
}

void Flags::declare(FlagState flag, const std::string& help) {
  std::shared_ptr<cxxopts::Value> value = cxxopts::value<std::string>();
  if (flag.placeholder.empty()) {
    value = cxxopts::value<bool>();
  } else if (!flag.fallback.empty()) {
    value->default_value(flag.fallback.front());
  }
  options_->add_options(sections_.back())(flag.name, help, value, flag.placeholder);
  flags_.push_back(std::move(flag));
}

FlagState* Flags::find(const std::string& name) {
  const auto found = std::ranges::find_if(flags_, [&](const FlagState& flag) {
    return flag.name == name || (!name.empty() && flag.rules.other_name == name);
  });
  return found == flags_.end() ? nullptr : &*found;
}

Words Flags::names() const {
  Words all{"help"};
  for (const FlagState& flag : flags_) all.push_back(flag.name);
  return all;
}

UsageError Flags::misuse(const std::string& problem) const {
  if (problem.ends_with('?')) return UsageError(problem);
  return UsageError(fmt::format("{}; see '{} --help'", problem, options_->program()));
}

bool Flags::parse(Arguments arguments) {
  const Words words = with_a_flag_for_each_value(arguments);
  std::vector<const char*> pointers(words.size());
  std::ranges::transform(words, pointers.begin(), [](const auto& word) { return word.c_str(); });
  cxxopts::ParseResult result;
  try {
    result = options_->parse(static_cast<int>(pointers.size()), pointers.data());
  } catch (const cxxopts::exceptions::missing_argument&) {
    throw misuse(fmt::format("{} needs a value", arguments.back()));
  } catch (const cxxopts::exceptions::exception& error) {
    throw misuse(error.what());
  }
  if (result.count("help") > 0) {
    fmt::print("{}", options_->help(sections_));
    return false;
  }
  for (const cxxopts::KeyValue& argument : result.arguments()) {
    FlagState& flag = *find(argument.key());
    set(flag, argument.value());
    flag.typed = true;
  }
  operands_ = result.unmatched();
  if (operands_.empty() != operand_name_.empty()) {
    throw misuse(operands_.empty() ? operand_name_ + " is required"
                                   : fmt::format("unexpected argument '{}'", operands_.front()));
  }
  if (result.count("config") > 1) throw misuse("there can be only one --config");
  if (result.count("config") == 1) {
    for (const Setting& setting : read_config(find("config")->words.front())) apply(setting);
  }
  for (const FlagState& flag : flags_) {
    if (flag.rules.required && flag.words.empty())
      throw misuse(fmt::format("--{} is required", flag.name));
  }
  return true;
}

/// cxxopts takes one value after a flag, so "--source a b" becomes "--source a --source b". It also
/// takes "-beam" for four flags, so unknown flags are refused here.
Words Flags::with_a_flag_for_each_value(Arguments arguments) {
  Words words{arguments.front()};
  const FlagState* last = nullptr;
  bool is_value = false;
  for (std::string word : arguments.subspan(1)) {
    if (std::exchange(is_value, false)) {
      // It may look like a flag, as a negative number does.
    } else if (!is_flag(word)) {
      if (last != nullptr && last->is_list()) words.push_back("--" + last->name);
    } else if (word != "-h" && word != "--help") {
      last = word.starts_with("--" + name_in(word)) ? find(name_in(word)) : nullptr;
      if (last == nullptr) {
        throw misuse(fmt::format("unknown flag '{}'{}", word.substr(0, word.find('=')),
                                 suggestion(name_in(word), names(), "--")));
      }
      is_value = !last->placeholder.empty() && word.find('=') == std::string::npos;
      word = respelled(word, *last);
    }
    words.push_back(word);
  }
  return words;
}

FlagState& Flags::claim(const Setting& setting) {
  FlagState* flag = find(setting.name);
  if (flag == nullptr) {
    throw misuse(
        fmt::format("unknown key '{}'{}", setting.name, suggestion(setting.name, names())));
  }
  if (setting.name == "config") throw UsageError("one config cannot name another");
  if (setting.is_list && !flag->is_list()) {
    throw UsageError(setting.name + " takes one value, not a list");
  }
  if (setting.has_maps && flag->placeholder != "MAP...") {
    throw UsageError(setting.name + " needs a value, or a list of values");
  }
  if (std::exchange(flag->in_config, true)) throw UsageError(setting.name + " is set twice");
  return *flag;
}

std::string Flags::parse_record(const std::string& owner, const std::string& map,
                                std::size_t number, const char* example) try {
  constexpr std::size_t most_records = 100;
  if (number > most_records) throw UsageError(fmt::format("the limit is {}", most_records));
  if (!map.starts_with('{')) throw UsageError(fmt::format("'{}' is not in braces", map));
  for (const Setting& setting : parse_config(map, map)) {
    FlagState& flag = claim(setting);
    for (const std::string& value : setting.values) set(flag, value);
  }
  std::vector<Setting> given = settings();
  std::erase_if(given,
                [this](const Setting& each) { return each.values == find(each.name)->fallback; });
  return to_yaml_map(given);
} catch (const UsageError& error) {
  // A key has no hyphens before it.
  const std::string_view words = error.what();
  throw UsageError(fmt::format("entry {} of --{}: {}{} each entry is one argument, such as '{}'",
                               number, owner, words.substr(words.starts_with("--") ? 2 : 0),
                               words.ends_with('?') ? "" : ";", example));
}

void Flags::apply(const Setting& setting) try {
  FlagState* flag = &claim(setting);
  const auto winner = std::ranges::find_if(flags_, [flag](const FlagState& other) {
    return other.typed &&
           (&other == flag || std::ranges::count(other.rules.displaces, flag->name) > 0);
  });
  if (winner == flags_.end()) {
    for (const std::string& value : setting.values) set(*flag, value);
    return;
  }
  // Who gives a flag expects to override its one value, but may have meant to add to a list.
  const bool expected = &*winner == flag && (!flag->is_list() || flag->words == setting.values);
  if (expected || setting.values.empty() || setting.values == flag->fallback) return;
  fmt::print(stderr, "note: {}\n",
             text::abridged(fmt::format("--{} drops '{}: {}' from {}", winner->name, setting.name,
                                        fmt::join(setting.values, ", "), place_of(setting))));
} catch (const UsageError& error) {
  throw UsageError(fmt::format("{}: {}", place_of(setting), error.what()));
}

std::string Flags::place_of(const Setting& setting) {
  return fmt::format("line {} of {}", setting.line, find("config")->words.front());
}

std::vector<Setting> Flags::settings() const {
  std::vector<Setting> settings;
  for (const FlagState& flag : flags_) {
    if (flag.rules.transient) continue;
    Setting& setting = settings.emplace_back(Setting{flag.name, flag.words, flag.is_list()});
    setting.has_maps = flag.placeholder == "MAP...";
    if (!flag.placeholder.starts_with("FILE") && !flag.placeholder.starts_with("DIR")) continue;
    for (std::string& path : setting.values) {
      if (path != "-") path = std::filesystem::absolute(path);
    }
  }
  return settings;
}

std::string Flags::to_config() const { return to_yaml(settings()); }

Properties Flags::recorded() const {
  Properties all;
  for (const FlagState& flag : flags_) {
    const FlagRules& rules = flag.rules;
    if (rules.recorded_if ? rules.recorded_if() : rules.recorded && flag.words != flag.fallback) {
      all["--" + flag.name] = fmt::to_string(fmt::join(flag.words, " "));
    }
  }
  return all;
}

}  // namespace lockstep::cli
