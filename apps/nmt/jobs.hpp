#pragma once

#include <span>
#include <vector>

#include "apps/nmt/data/corpus.hpp"
#include "apps/nmt/search.hpp"
#include "lockstep/model.hpp"
#include "lockstep/tensor.hpp"

/// The batches that the model takes. Besides its loss it has two calls for `Coordinator::map`.
namespace lockstep::nmt {

/// For the loss and for scoring: the tensors "source" and "target", with the sentences back to
/// back in integers of 16 or 32 bits, and "source_lengths" and "target_lengths".
Batch pack_pairs(std::span<const Corpus::Pair> pairs);

/// It answers with the tensor "log_probabilities", which has one for each target token.
inline constexpr const char* scoring_job = "score";

struct SearchJob {
  static constexpr const char* name = "search";

  [[nodiscard]] Batch pack() const;
  static SearchJob unpack(const TensorMap& tensors);

  [[nodiscard]] std::vector<NBest> run(Decoder& decoder) const;

  static TensorMap pack_answer(std::span<const NBest> lists);
  static std::vector<NBest> unpack_answer(ByteView answer);

  std::vector<Tokens> sources;
  Token eos = 0;
  SearchOptions options;
  std::vector<RandomKey> keys{};  ///< For each source, if it samples.
  Tokens shortlist{};  ///< Unless it is empty, the only tokens that the decoder may predict.
};

}  // namespace lockstep::nmt
