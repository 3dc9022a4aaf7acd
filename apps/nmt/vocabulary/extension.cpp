#include "apps/nmt/vocabulary/extension.hpp"

#include <algorithm>

namespace lockstep::nmt {
namespace {

void fill_with_mean_rows(HostTensor& table, std::int64_t rows) {
  const std::span old = table.values<float>();
  const std::size_t width = old.size() / table.shape[0];
  std::vector<double> sums(width);
  for (std::size_t i = 0; i < old.size(); ++i) sums[i % width] += old[i];

  std::vector<float> values(old.begin(), old.end());
  while (values.size() < rows * width) {
    const double sum = sums[values.size() % width];
    values.push_back(static_cast<float>(sum / static_cast<double>(table.shape[0])));
  }
  table.data = HostTensor::of(values).data;
  table.shape[0] = rows;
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
