#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

/// Work on SentencePiece's model files, for which its library has no functions.
namespace lockstep::nmt {

using Pieces = std::set<std::string, std::less<>>;

/// With SentencePiece's numbers. A symbol is never split, and is never part of a longer piece.
enum class PieceKind : std::uint8_t { plain = 1, symbol = 4 };

/// What decides how a model splits text.
struct PieceList {
  struct Entry {
    std::string text;
    float score = 0;
    PieceKind kind = PieceKind::plain;  ///< It may be another of SentencePiece's.
  };

  std::vector<Entry> entries;
  bool is_bpe = false;
};

PieceList list_pieces(const std::string& model);

/// Adds them after the model's own, which must not include any of them.
void add_pieces(std::string& model, const Pieces& pieces, PieceKind kind, float score);

/// A model remembers the files that its rules came from, and would differ with their names.
std::string without_paths(const std::string& model);

}  // namespace lockstep::nmt
