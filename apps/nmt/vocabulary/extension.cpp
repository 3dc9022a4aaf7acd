#include "apps/nmt/vocabulary/extension.hpp"

#include "apps/nmt/mean_row.hpp"

namespace lockstep::nmt {
namespace {

void fill_with_mean_rows(HostTensor& table, std::int64_t rows) {
  const Bytes mean = mean_row(table);
  for (; table.shape[0] < rows; ++table.shape[0])
    table.data.insert(table.data.end(), mean.begin(), mean.end());
}

}  // namespace

void extend_vocabulary(TrainedModel& model, const std::vector<text::ParallelText>& corpora,
                       const Pieces& symbols) {
  // The symbols come first, since a character that occurs only in them needs no piece.
  const Vocabulary vocabulary = model.vocabulary.extended(symbols, PieceKind::symbol);
  Pieces missing;
  for (const text::ParallelText& text : corpora) {
    text.for_each_pair([&](const std::string& source, const std::string& target) {
      vocabulary.find_missing(Side::source, source, missing);
      vocabulary.find_missing(Side::target, target, missing);
    });
  }
  model.vocabulary = vocabulary.extended(missing, PieceKind::plain);
  model.config.vocabulary = model.vocabulary.size();
  for (const char* name : {tensor::embedding, tensor::logit_bias}) {
    if (model.weights.contains(name))
      fill_with_mean_rows(model.weights[name], model.vocabulary.size());
  }
}

}  // namespace lockstep::nmt
