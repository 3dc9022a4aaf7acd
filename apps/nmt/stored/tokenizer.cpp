#include "apps/nmt/stored/tokenizer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "apps/nmt/stored/json_files.hpp"
#include "apps/text/lines.hpp"
#include "lockstep/files.hpp"

namespace lockstep::nmt::stored {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr text::JsonLimits vocabulary_limits{.mebibytes = 64, .values = 2'000'000};
/// It lists NLLB's merges too.
constexpr text::JsonLimits whole_tokenizer_limits{.mebibytes = 64, .values = 4'000'000};
constexpr std::size_t max_unnamed_rows = 100'000;

constexpr const char* settings_file = "tokenizer_config.json";
constexpr const char* joint_model_file = "sentencepiece.bpe.model";
constexpr std::array<std::string_view, 4> marian_files{settings_file, "vocab.json", "source.spm",
                                                       "target.spm"};
constexpr std::array<std::string_view, 6> multilingual_files{
    settings_file,    joint_model_file,          "vocab.json",
    "tokenizer.json", "special_tokens_map.json", "added_tokens.json"};

/// Their tags follow the pieces in this order, which no file states.
constexpr const char* m2m100_languages =
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu "
    "ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms "
    "my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur "
    "uz vi wo xh yi yo zh zu";

/// The pieces' ids, and the file that has given them.
struct Table {
  std::string file;
  json ids;
  std::map<std::string, std::string> tags{};  ///< The piece of each language.
};

bool is_multilingual(const fs::path& directory) {
  return !fs::exists(directory / "source.spm") &&
         (fs::exists(directory / joint_model_file) || fs::exists(directory / "tokenizer.json"));
}

Table plain_table(const fs::path& directory) {
  return {"vocab.json", read_object(directory / "vocab.json", vocabulary_limits)};
}

Table m2m100_table(const fs::path& directory) {
  Table table = plain_table(directory);
  std::istringstream codes(m2m100_languages);
  std::size_t id = table.ids.size();
  for (std::string code; codes >> code;) table.ids[table.tags[code] = "__" + code + "__"] = id++;
  return table;
}

Table nllb_table(const fs::path& directory) try {
  json all = read_object(directory / "tokenizer.json", whole_tokenizer_limits);
  Table table{"tokenizer.json", std::move(all.at("model").at("vocab").get_ref<json::object_t&>())};
  for (const json& added : all.at("added_tokens")) {
    const std::string piece = added.at("content");
    table.ids[piece] = added.at("id");
    if (!piece.starts_with('<')) table.tags[piece] = piece;
  }
  return table;
} catch (const json::exception&) {
  throw UsageError("its tokenizer.json is not that of an NLLB model");
}

/// All but `<pad>`. A converted model may have rows that no piece names.
std::vector<std::string> pieces_in(const Table& table, const ModelConfig& config) {
  const int last = config.vocabulary;
  const int pad = Numbering(config).pad;
  if (static_cast<std::size_t>(last) >= table.ids.size() + max_unnamed_rows) {
    throw UsageError(fmt::format("its vocab_size is {}, but its {} has only {} pieces",
                                 text::with_commas(last + 1), table.file,
                                 text::with_commas(table.ids.size())));
  }
  std::vector<std::string> pieces(last + 1);
  for (const auto& [piece, id] : table.ids.items()) {
    if (!id.is_number_integer() || id < 0 || id > last || (id == pad) != (piece == "<pad>")) {
      throw UsageError(fmt::format(
          "its {} gives '{}' the id {}, but by its vocab_size the last is {}, and <pad> must be {}",
          table.file, piece, id.dump(), last, pad));
    }
    pieces[id] = piece;
  }
  pieces.erase(pieces.begin() + pad);
  for (std::size_t token = 0; token < pieces.size(); ++token) {
    if (pieces[token].empty()) pieces[token] = fmt::format("<unused {}>", token);
  }
  return pieces;
}

void refuse_setting(const json& settings, const char* name, const json& supported) {
  if (!settings.contains(name) || settings[name].is_null() || settings[name] == supported) return;
  throw UsageError(fmt::format("its {} has {} = {}, which is not supported", settings_file, name,
                               settings[name].dump()));
}

Vocabulary read_multilingual(const fs::path& directory, const Config& config, json settings) {
  refuse_setting(settings, "legacy_behaviour", false);
  refuse_setting(settings, "language_codes", "m2m100");
  const fs::path model = directory / joint_model_file;
  if (!fs::exists(model)) {
    throw UsageError(fmt::format("it has no {}; copy that from the model that it was made from",
                                 joint_model_file));
  }
  Multilingual more;
  for (const std::string_view name : multilingual_files) {
    if (!fs::exists(directory / name)) continue;
    text::require_regular_file(directory / name, vocabulary_limits.mebibytes);
    more.files[std::string(name)] = text_of(read_file(directory / name));
  }
  const Table table =
      more.files.contains("vocab.json") ? m2m100_table(directory) : nllb_table(directory);
  const Vocabulary plain =
      Vocabulary::load(model, model, pieces_in(table, config.model), config.eos);
  for (const auto& [code, piece] : table.tags) more.tags[code] = plain.find(piece);

  const auto is_known = [&](const json& code) {
    return code.is_string() && table.tags.contains(code);
  };
  Vocabulary tagged = plain.with(std::move(more));
  if (!is_known(settings["src_lang"]) || !is_known(settings["tgt_lang"])) return tagged;
  return tagged.in_languages(settings["src_lang"], settings["tgt_lang"]);
}

}  // namespace

Vocabulary read_tokenizer(const fs::path& directory, const Config& config) {
  const json settings = fs::exists(directory / settings_file)
                            ? read_object(directory / settings_file)
                            : json::object();
  if (config.model.norm == Norm::pre && is_multilingual(directory))
    return read_multilingual(directory, config, settings);
  refuse_setting(settings, "separate_vocabs", false);
  for (const char* name : {"source.spm", "target.spm"}) {
    text::require_regular_file(directory / name, vocabulary_limits.mebibytes);
  }
  return Vocabulary::load(directory / "source.spm", directory / "target.spm",
                          pieces_in(plain_table(directory), config.model), config.eos);
}

std::map<std::string, std::string> tokenizer_files(const Vocabulary& vocabulary,
                                                   const ModelConfig& config) {
  if (const Multilingual* more = vocabulary.multilingual()) {
    std::map<std::string, std::string> files = more->files;
    if (vocabulary.tag(Side::target) == no_token) return files;
    json settings = files.contains(settings_file) ? json::parse(files[settings_file]) : json();
    settings["src_lang"] = vocabulary.language(Side::source);
    settings["tgt_lang"] = vocabulary.language(Side::target);
    files[settings_file] = settings.dump(2) + "\n";
    return files;
  }
  const Numbering numbering(config);
  json ids = {{"<pad>", numbering.pad}};
  for (Token token = 0; token < vocabulary.size(); ++token) {
    ids[vocabulary.piece(token)] = numbering.id_of(token);
  }
  json settings = {{"tokenizer_class", "MarianTokenizer"},
                   {"model_max_length", max_positions},
                   {"split_special_tokens", true},
                   {"eos_token", vocabulary.piece(vocabulary.eos())},
                   {"unk_token", vocabulary.piece(vocabulary.unknown())}};
  // The tokenizer never adds it, but CTranslate2 cannot load an M2M100 model that names none.
  if (config.norm == Norm::pre) settings["bos_token"] = settings["eos_token"];
  return {{settings_file, settings.dump(2) + "\n"},
          {"vocab.json", ids.dump(0) + "\n"},
          {"source.spm", vocabulary.serialized(Side::source)},
          {"target.spm", vocabulary.serialized(Side::target)}};
}

bool is_tokenizer_file(const fs::path& path) {
  const std::string name = path.filename();
  return is_multilingual(path.parent_path()) ? std::ranges::count(multilingual_files, name) > 0
                                             : std::ranges::count(marian_files, name) > 0;
}

}  // namespace lockstep::nmt::stored
