#include "apps/nmt/vocabulary/model_file.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace lockstep::nmt {
namespace {

// The numbers of sentencepiece_model.proto.
namespace model_field {
constexpr protozero::pbf_tag_type pieces = 1, trainer = 2, normalizer = 3, denormalizer = 5;
}
namespace piece_field {
constexpr protozero::pbf_tag_type text = 1, score = 2, type = 3;
}
constexpr protozero::pbf_tag_type rule_path_field = 6;
constexpr protozero::pbf_tag_type model_type_field = 3;
constexpr int bpe_model_type = 2;

PieceList::Entry entry_in(protozero::pbf_reader piece) {
  PieceList::Entry entry;
  while (piece.next()) {
    if (piece.tag() == piece_field::text) {
      entry.text = piece.get_string();
    } else if (piece.tag() == piece_field::score) {
      entry.score = piece.get_float();
    } else if (piece.tag() == piece_field::type) {
      entry.kind = static_cast<PieceKind>(piece.get_enum());
    } else {
      piece.skip();
    }
  }
  return entry;
}

std::string without_rule_path(protozero::pbf_reader normalizer) {
  std::string kept;
  for (auto rest = normalizer.data(); normalizer.next(); rest = normalizer.data()) {
    const bool keep = normalizer.tag() != rule_path_field;
    normalizer.skip();
    if (keep) kept.append(rest.data(), rest.size() - normalizer.length());
  }
  return kept;
}

}  // namespace

PieceList list_pieces(const std::string& model) {
  PieceList list;
  for (protozero::pbf_reader reader(model); reader.next(model_field::pieces);) {
    list.entries.push_back(entry_in(reader.get_message()));
  }
  for (protozero::pbf_reader reader(model); reader.next(model_field::trainer);) {
    protozero::pbf_reader trainer = reader.get_message();
    list.is_bpe = trainer.next(model_type_field) && trainer.get_enum() == bpe_model_type;
  }
  return list;
}

/// A repeated field can go on at the end of its message.
void add_pieces(std::string& model, const Pieces& pieces, PieceKind kind, float score) {
  protozero::pbf_writer writer(model);
  for (const std::string& text : pieces) {
    protozero::pbf_writer piece(writer, model_field::pieces);
    piece.add_string(piece_field::text, text);
    piece.add_float(piece_field::score, score);
    piece.add_enum(piece_field::type, static_cast<int>(kind));
  }
}

std::string without_paths(const std::string& model) {
  std::string copy;
  protozero::pbf_writer writer(copy);
  for (protozero::pbf_reader reader(model); reader.next();) {
    const protozero::pbf_tag_type field = reader.tag();
    const bool has_rules = field == model_field::normalizer || field == model_field::denormalizer;
    writer.add_message(field,
                       has_rules ? without_rule_path(reader.get_message()) : reader.get_bytes());
  }
  return copy;
}

}  // namespace lockstep::nmt
