#include "apps/nmt/data/corpus.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "apps/nmt/model_config.hpp"
#include "lockstep/random.hpp"

namespace lockstep::nmt {

std::optional<Corpus> Corpus::parse(ByteView bytes, std::shared_ptr<const void> owner,
                                    std::uint64_t key, int vocabulary_size) {
  std::uint64_t checksum = 0;
  if (bytes.size() < sizeof(Skipped) + sizeof checksum || bytes.size() % sizeof(Token) != 0) {
    return std::nullopt;
  }
  std::memcpy(&checksum, bytes.last(sizeof checksum).data(), sizeof checksum);
  bytes = bytes.first(bytes.size() - sizeof checksum);
  if (checksum != XXH3_64bits_withSeed(bytes.data(), bytes.size(), key)) return std::nullopt;

  Corpus corpus;
  corpus.owner_ = std::move(owner);
  std::memcpy(&corpus.skipped_, bytes.last(sizeof(Skipped)).data(), sizeof(Skipped));
  corpus.words_ = {reinterpret_cast<const Token*>(bytes.data()),
                   (bytes.size() - sizeof(Skipped)) / sizeof(Token)};

  const auto is_length = [](Token word) { return word >= 1 && word <= max_positions; };
  const auto is_token = [&](Token word) { return word >= 0 && word < vocabulary_size; };
  for (std::span rest = corpus.words_; !rest.empty();) {
    if (rest.size() < 2 || !is_length(rest[0]) || !is_length(rest[1])) return std::nullopt;
    const std::size_t source = rest[0];
    const std::size_t target = rest[1];
    rest = rest.subspan(2);
    if (source + target > rest.size() ||
        !std::ranges::all_of(rest.first(source + target), is_token)) {
      return std::nullopt;
    }
    const std::size_t first_word = corpus.words_.size() - rest.size();
    corpus.index_.push_back({first_word & ((1ULL << 42) - 1), source & 0x7ff, target & 0x7ff});
    rest = rest.subspan(source + target);
  }
  corpus.index_.shrink_to_fit();
  return corpus;
}

Corpus::Pair Corpus::operator[](std::size_t index) const {
  const Entry entry = index_[index];
  const std::span rest = words_.subspan(entry.first_word);
  return {rest.first(entry.source_length), rest.subspan(entry.source_length, entry.target_length)};
}

std::size_t Corpus::remove_if(const std::function<bool(std::size_t)>& is_unwanted) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < index_.size(); ++i) {
    if (is_unwanted(i)) {
      removals_ = RandomKey{removals_}.child(index_[i].first_word).bits;
    } else {
      index_[kept++] = index_[i];
    }
  }
  const std::size_t removed = index_.size() - kept;
  index_.resize(kept);
  return removed;
}

std::string Corpus::fingerprint() const {
  return fmt::format("{:016x}", XXH3_64bits(words_.data(), words_.size_bytes()) ^ removals_);
}

CorpusWriter::CorpusWriter(std::ostream& out, std::uint64_t key)
    : out_(out), hash_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset_withSeed(hash_.get(), key);
}

void CorpusWriter::add(const Corpus::Pair& pair) {
  const std::array lengths{static_cast<Token>(pair.source.size()),
                           static_cast<Token>(pair.target.size())};
  write(std::as_bytes(std::span(lengths)));
  write(std::as_bytes(pair.source));
  write(std::as_bytes(pair.target));
}

void CorpusWriter::finish(const Skipped& skipped) {
  write(std::as_bytes(std::span(&skipped, 1)));
  const std::uint64_t checksum = XXH3_64bits_digest(hash_.get());
  write(std::as_bytes(std::span(&checksum, 1)));
}

void CorpusWriter::write(ByteView bytes) {
  XXH3_64bits_update(hash_.get(), bytes.data(), bytes.size());
  out_ << text_of(bytes);
}

}  // namespace lockstep::nmt
