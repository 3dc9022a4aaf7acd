#include "apps/cli/flags/flags.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cxxopts.hpp>
#include <filesystem>
#include <utility>

#include "apps/cli/flags/suggestion.hpp"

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

bool parse_toggle(const std::string& name, std::string given) {
  std::ranges::transform(given, given.begin(), [](unsigned char c) { return std::tolower(c); });
  if (given == "true" || given == "yes" || given == "on" || given == "1") return true;
  if (given == "false" || given == "no" || given == "off" || given == "0") return false;
  throw UsageError(fmt::format("--{} must be true or false, not '{}'", name, given));
}

std::string checked_text(const std::string& name, const std::string& given) {
  // cxxopts takes the next argument as the value, even if it is the next flag.
  if (given.empty() || given.starts_with("--")) {
    throw UsageError(fmt::format("--{} needs a value", name));
  }
  return given;
}

/// A lone hyphen is the standard input.
bool is_flag(const std::string& word) { return word.starts_with('-') && word != "-"; }

/// "beam" for "--beam=4".
std::string name_in(const std::string& word) {
  const std::string flag = word.substr(0, word.find('='));
  return flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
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

Flags::Flags(const std::string& command, const std::string& description, const std::string& usage)
    : options_(std::make_unique<cxxopts::Options>("lockstep " + command, description + "\n")) {
  options_->custom_help(usage).set_width(100);
  options_->add_options()("h,help", "Show this text");
}

Flags::~Flags() = default;

void Flags::section(const std::string& title) { sections_.push_back(title); }

void Flags::required(const std::string& name, std::string& value, const std::string& placeholder,
                     const std::string& help) {
  text(name, value, placeholder, help);
  flags_.back().required = true;
}

void Flags::text(const std::string& name, std::string& value, const std::string& placeholder,
                 const std::string& help) {
  add({name, [name, &value](const std::string& given) { value = checked_text(name, given); },
       [&value] { return value.empty() ? Words() : Words{value}; }, placeholder},
      help);
}

void Flags::choice(const std::string& name, std::string& value, const Words& choices,
                   const std::string& help) {
  const std::string listed = fmt::to_string(fmt::join(choices, ", "));
  const auto set = [name, &value, choices, listed](const std::string& given) {
    if (std::ranges::count(choices, given) == 0) {
      throw UsageError(fmt::format("--{} must be one of {}, not '{}'", name, listed, given));
    }
    value = given;
  };
  add({name, set, [&value] { return Words{value}; }, "NAME"}, fmt::format("{}: {}", help, listed));
}

void Flags::toggle(const std::string& name, bool& value, const std::string& help) {
  add({name, [name, &value](const std::string& given) { value = parse_toggle(name, given); },
       [&value] { return Words{fmt::to_string(value)}; }, ""},
      help);
}

template <class T>
void Flags::number(const std::string& name, T& value, const Bounds& bounds,
                   const std::string& help) {
  add({name,
       [=, &value](const std::string& given) { value = parse_number<T>(name, given, bounds); },
       [&value] { return Words{fmt::to_string(value)}; }, std::is_integral_v<T> ? "N" : "X"},
      help);
}

template void Flags::number(const std::string&, int&, const Bounds&, const std::string&);
template void Flags::number(const std::string&, std::int64_t&, const Bounds&, const std::string&);
template void Flags::number(const std::string&, std::uint64_t&, const Bounds&, const std::string&);
template void Flags::number(const std::string&, double&, const Bounds&, const std::string&);

void Flags::files(const std::string& name, Words& values, const std::string& help) {
  add({name,
       [name, &values](const std::string& given) { values.push_back(checked_text(name, given)); },
       [&values] { return values; }, "FILE..."},
      help);
}

void Flags::numbers(const std::string& name, std::vector<double>& values, const Bounds& bounds,
                    const std::string& help) {
  const auto set = [=, &values](const std::string& given) {
    values.push_back(parse_number<double>(name, given, bounds));
  };
  const auto get = [&values] {
    Words words;
    for (const double value : values) words.push_back(fmt::to_string(value));
    return words;
  };
  add({name, set, get, "X..."}, help);
}

void Flags::operands(Words& values, const std::string& what) {
  operands_ = &values;
  operand_name_ = what;
}

void Flags::config_file() {
  text("config", config_path_, "FILE",
       "Flags in YAML, as 'lr: 0.001'; those given here override it");
}

void Flags::displaces(const std::string& name, const Words& others) {
  for (const std::string& other : others) find(other)->displaced_by.push_back(name);
}

void Flags::add(Flag flag, const std::string& help) {
  std::shared_ptr<cxxopts::Value> value = cxxopts::value<std::string>();
  if (flag.placeholder.empty()) {
    value = cxxopts::value<bool>();
  } else if (const Words fallback = flag.get(); !fallback.empty()) {
    value->default_value(fallback.front());
  }
  options_->add_options(sections_.back())(flag.name, help, value, flag.placeholder);
  flags_.push_back(std::move(flag));
}

Flags::Flag* Flags::find(const std::string& name) {
  const auto found = std::ranges::find(flags_, name, &Flag::name);
  return found == flags_.end() ? nullptr : &*found;
}

Flags::Words Flags::names() const {
  Words all{"help"};
  for (const Flag& flag : flags_) all.push_back(flag.name);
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
    Flag& flag = *find(argument.key());
    flag.set(argument.value());
    flag.given = flag.typed = true;
  }
  take_strays(result.unmatched());
  if (result.count("config") > 1) throw misuse("there can be only one --config");
  if (!config_path_.empty()) {
    for (const Setting& setting : read_config(config_path_)) apply(setting);
  }
  for (const Flag& flag : flags_) {
    if (flag.required && !flag.given) throw misuse(fmt::format("--{} is required", flag.name));
  }
  return true;
}

/// cxxopts takes one value after a flag, so "--source a b" becomes "--source a --source b". It also
/// takes "-beam" for four flags, so unknown flags are refused here.
Flags::Words Flags::with_a_flag_for_each_value(Arguments arguments) {
  Words words{arguments.front()};
  const Flag* last = nullptr;
  bool is_value = false;
  for (const std::string word : arguments.subspan(1)) {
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
    }
    words.push_back(word);
  }
  return words;
}

void Flags::take_strays(const Words& strays) {
  if (operands_ != nullptr) {
    if (strays.empty()) throw misuse(operand_name_ + " is required");
    *operands_ = strays;
  } else if (!strays.empty()) {
    throw misuse(fmt::format("unexpected argument '{}'", strays.front()));
  }
}

void Flags::apply(const Setting& setting) try {
  Flag* flag = find(setting.name);
  if (flag == nullptr) {
    throw misuse(
        fmt::format("unknown key '{}'{}", setting.name, suggestion(setting.name, names())));
  }
  if (setting.name == "config") throw UsageError("one config cannot name another");
  if (setting.is_list && !flag->is_list()) {
    throw UsageError(setting.name + " takes one value, not a list");
  }
  if (flag->typed || std::ranges::any_of(flag->displaced_by, std::bind_front(&Flags::typed, this)))
    return;
  const Words fallback = flag->get();
  for (const std::string& value : setting.values) flag->set(value);
  flag->given = flag->get() != fallback;
} catch (const UsageError& error) {
  throw UsageError(fmt::format("line {} of {}: {}", setting.line, config_path_, error.what()));
}

std::string Flags::to_config() const {
  std::vector<Setting> settings;
  for (const Flag& flag : flags_) {
    if (flag.name == "config") continue;
    Setting& setting = settings.emplace_back(Setting{flag.name, flag.get(), flag.is_list()});
    if (!flag.placeholder.starts_with("FILE") && !flag.placeholder.starts_with("DIR")) continue;
    for (std::string& path : setting.values) {
      if (path != "-") path = std::filesystem::absolute(path);
    }
  }
  return to_yaml(settings);
}

bool Flags::typed(const std::string& name) const {
  return std::ranges::any_of(flags_,
                             [&](const Flag& flag) { return flag.typed && flag.name == name; });
}

bool Flags::given(const std::string& name) const {
  return std::ranges::any_of(flags_,
                             [&](const Flag& flag) { return flag.given && flag.name == name; });
}

}  // namespace lockstep::cli
