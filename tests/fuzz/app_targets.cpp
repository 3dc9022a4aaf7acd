// What the program reads beside its corpora: a config, a model's JSON, a run's log, and BLEU's
// text.

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "apps/cli/flags/config_file.hpp"
#include "apps/nmt/model_directory.hpp"
#include "apps/text/printable.hpp"
#include "apps/text/tokenizers.hpp"
#include "apps/text/unicode.hpp"
#include "apps/watch/report_page.hpp"
#include "lockstep/files.hpp"
#include "src/support/temporary_directory.hpp"
#include "tests/fuzz/targets.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

/// Any bytes survive as a value, and so do those that a config gives.
bool config(ByteView input) {
  const auto survives = [](const std::vector<std::string>& values, bool is_list) {
    const auto again = cli::parse_config(cli::to_yaml({{"key", values, is_list}}), "written");
    promise(again.size() == 1 && again[0].values == values && again[0].is_list == is_list);
  };
  const std::string contents(text_of(input));
  survives({contents}, false);
  survives({contents, contents}, true);
  std::vector<cli::Setting> settings;
  try {
    settings = cli::parse_config(contents, "input");
  } catch (const UsageError& error) {
    const std::string message = text::abridged(error.what());
    promise(message.size() <= 1000 && text::printable(message) == message);
    return false;
  }
  for (const cli::Setting& setting : settings) survives(setting.values, setting.is_list);
  return true;
}

std::vector<Bytes> config_seeds() {
  return {copy_of("---\n# A run.\nsource: &all [a.en, \"b\\n.en\"]\ntarget: *all\nlr: 1e-3\n"),
          copy_of("out: &run !!binary \"YSL/\"\ntsv:\n  - *run\n  - 'é: #'\nspm_model: ~\n"),
          copy_of("{arch: tiny, init-from: null}")};
}

constexpr std::array model_files{"config.json", "tokenizer_config.json", "vocab.json"};
constexpr const char* released_model = FIXTURES "/format-1/model";

/// The input is the three files, with a NUL after each.
bool model(ByteView input) try {
  static const TemporaryDirectory folder;
  static const fs::path directory = [] {
    fs::create_directory(folder / "model");
    for (const char* name : {"source.spm", "target.spm"}) {
      fs::copy(fs::path(released_model) / name, folder / "model");
    }
    return folder / "model";
  }();
  std::istringstream parts{std::string(text_of(input))};
  for (const char* name : model_files) {
    std::string part;
    std::getline(parts, part, '\0');
    std::ofstream(directory / name) << part;
  }
  const auto [shape, vocabulary] = nmt::read_blueprint(directory);
  promise(vocabulary.size() == shape.vocabulary && shape.width % shape.encoder.heads == 0);
  for (const nmt::Token token : vocabulary.encode(nmt::Side::source, "The dog ☃")) {
    promise(token >= 0 && token < shape.vocabulary);
  }
  return true;
} catch (const UsageError&) {
  return false;
}

std::vector<Bytes> model_seeds() {
  std::string all;
  for (const char* name : model_files) {
    all.append(text_of(read_file(fs::path(released_model) / name))).push_back('\0');
  }
  return {copy_of(all)};
}

/// Torn lines are passed over, so a log counts as taken if it tells of an update.
bool metrics(ByteView input) try {
  static const TemporaryDirectory run;
  std::ofstream(run / "metrics.jsonl") << text_of(input);
  const watch::RunHistory history = watch::RunHistory::read(run / "");
  for (const auto& [name, series] : history.training) {
    promise(std::ranges::is_sorted(series, {}, &watch::Point::update));
  }
  const std::string page = watch::report_page({&history, 1});
  promise(page.find("<script") == std::string::npos && text::clean(page).has_value());
  return history.last_update() > 0;
} catch (const UsageError&) {
  return false;
}

std::vector<Bytes> metrics_seeds() {
  return {copy_of(R"({"event":"update","update":2,"loss":3.5,"lr":1e-3,"tokens":90,"seconds":0.5}
{"event":"validation","update":2,"loss":3.1,"bleu":20.5,"chrf":null}
{"event":"sample","update":2,"source":"<script>","reference":"\"é[","translation":""}
{"event":"time","update":2,"rank":0,"forward":0.4,"<script>":0.1}
{"event":"recovery","update":3,"rank":1,"cause":"killed","from_update":2}
{"event":"resume","update":2,"platform_change":""}
{"event":"upd)")};
}

/// A tokenizer only moves spaces, but for the entities that 13a replaces.
bool tokenizers(ByteView input) {
  using enum text::Tokenizer;
  const std::optional<std::string> line = text::clean(text_of(input));
  if (!line) return false;
  const std::u32string characters = text::decode(*line);
  std::u32string expected = characters;
  std::erase(expected, U' ');
  for (const text::Tokenizer tokenizer : {v13a, intl, zh, character, none}) {
    std::u32string joined;
    for (const std::u32string& word : text::tokenize(characters, tokenizer)) {
      promise(!word.empty() && (tokenizer != character || word.size() == 1));
      joined += word;
    }
    promise(joined == expected ||
            (tokenizer == v13a && expected.find_first_of(U"&<") != std::u32string::npos));
    promise(text::better_tokenizer({&*line, 1}, tokenizer) != tokenizer);
  }
  return true;
}

std::vector<Bytes> tokenizers_seeds() {
  return {copy_of("It's 3.14, &quot;1,5-2&quot; <skipped> «٣٫٥» €5…"),
          copy_of("今天，我们跑了 5.5 km。かな ไทย 𠀀")};
}

}  // namespace

const FuzzTarget config_target{config, config_seeds};
const FuzzTarget model_target{model, model_seeds};
const FuzzTarget metrics_target{metrics, metrics_seeds};
const FuzzTarget tokenizers_target{tokenizers, tokenizers_seeds};

}  // namespace lockstep::test
