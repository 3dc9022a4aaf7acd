#include "apps/cli/translate/languages.hpp"

#include <fmt/format.h>

#include "apps/cli/flags/suggestion.hpp"

namespace lockstep::cli {
namespace {

std::string language_from(const Flag<std::string>& flag, const std::string& stored,
                          const nmt::Multilingual& model) {
  const std::string& code = flag.given() ? *flag : stored;
  if (model.tags.contains(code)) return code;
  Words codes;
  for (const auto& [known, tag] : model.tags) {
    if (in_lower_case(known) == in_lower_case(code)) return known;
    codes.push_back(known);
  }
  const std::string hint = code.empty() ? "" : suggestion(code, codes);
  throw UsageError(fmt::format(
      "{}{}",
      code.empty() ? fmt::format("this model has several languages, so it needs --{}", flag.name())
                   : fmt::format("--{}: the model has no language '{}'", flag.name(), code),
      hint.empty() ? fmt::format("; its codes are {}", fmt::join(codes, " ")) : hint));
}

}  // namespace

nmt::Vocabulary LanguageFlags::applied_to(const nmt::Vocabulary& vocabulary) const {
  if (const nmt::Multilingual* model = vocabulary.multilingual()) {
    std::string from = language_from(source, vocabulary.language(nmt::Side::source), *model);
    return vocabulary.in_languages(
        std::move(from), language_from(target, vocabulary.language(nmt::Side::target), *model));
  }
  if (!source.given() && !target.given()) return vocabulary;
  throw UsageError(
      "--source-lang and --target-lang are for the tags of M2M100 and NLLB; with this model, begin "
      "each source line with a tag such as >>deu<< if it has several languages");
}

}  // namespace lockstep::cli
