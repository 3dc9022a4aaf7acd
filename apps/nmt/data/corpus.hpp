#pragma once

#include <xxhash.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "apps/nmt/vocabulary/vocabulary.hpp"
#include "lockstep/bytes.hpp"

namespace lockstep::nmt {

/// The pairs that a corpus leaves out.
struct Skipped {
  std::uint64_t empty = 0;  ///< With a side that has no tokens.
  std::uint64_t overlong = 0;
  std::uint64_t first_overlong_line = 0;  ///< Counted from 1.
};

/// Tokenized sentence pairs. The tokens stay where they are, in a mapped file say, and the heap
/// holds 8 bytes a pair.
///
/// The bytes are 32-bit words: for each pair the two lengths and then the tokens. `Skipped`
/// follows, and last the XXH3 of all that, seeded with a key that says what it was made from.
class Corpus {
 public:
  /// Each side ends in `eos`.
  struct Pair {
    std::span<const Token> source;
    std::span<const Token> target;
  };

  /// None unless a `CorpusWriter` with this key wrote `bytes`, with tokens below `vocabulary_size`.
  /// They are aligned for a token, and `owner` keeps them alive.
  static std::optional<Corpus> parse(ByteView bytes, std::shared_ptr<const void> owner,
                                     std::uint64_t key, int vocabulary_size);

  [[nodiscard]] std::size_t size() const { return index_.size(); }
  /// It reads no token, so planning an epoch touches no page of the file.
  [[nodiscard]] Pair operator[](std::size_t index) const;
  [[nodiscard]] const Skipped& skipped() const { return skipped_; }

  /// Leaves out the pairs for which `is_unwanted(index)` holds, and returns how many those are.
  std::size_t remove_if(const std::function<bool(std::size_t)>& is_unwanted);

  /// A hash of the pairs' tokens alone, to tell whether a run resumes on the same data.
  [[nodiscard]] std::string fingerprint() const;

 private:
  struct Entry {
    std::uint64_t first_word : 42;
    std::uint64_t source_length : 11;
    std::uint64_t target_length : 11;
  };

  std::shared_ptr<const void> owner_;
  std::span<const Token> words_;
  std::vector<Entry> index_;
  Skipped skipped_;
  std::uint64_t removals_ = 0;  ///< A hash of their places, or 0 if there were none.
};

class CorpusWriter {
 public:
  /// `out` must outlive the writer.
  CorpusWriter(std::ostream& out, std::uint64_t key);

  /// Each side has from 1 to `max_positions` tokens.
  void add(const Corpus::Pair& pair);
  void finish(const Skipped& skipped);

 private:
  void write(ByteView bytes);

  std::ostream& out_;
  std::shared_ptr<XXH3_state_t> hash_;
};

}  // namespace lockstep::nmt
