#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "apps/nmt/stored/layout.hpp"

/// A vocabulary as the files of Transformers' `MarianTokenizer`, `M2M100Tokenizer` or
/// `NllbTokenizer`.
namespace lockstep::nmt::stored {

/// Throws `UsageError` if the files are missing, or do not fit the config.
Vocabulary read_tokenizer(const std::filesystem::path& directory, const Config& config);

/// By name. They are Marian's, unless the vocabulary came from one of the other two.
std::map<std::string, std::string> tokenizer_files(const Vocabulary& vocabulary,
                                                   const ModelConfig& config);

/// Whether it is one that `tokenizer_files` gives for the kind of model that it lies in.
bool is_tokenizer_file(const std::filesystem::path& path);

}  // namespace lockstep::nmt::stored
