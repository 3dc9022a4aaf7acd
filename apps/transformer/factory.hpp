#pragma once

#include "lockstep/model.hpp"

namespace lockstep::torch {
struct Trainable;
}

namespace lockstep::transformer {

/// The Transformer for `serve_if_replica`, in a header without LibTorch. Its config is
/// `Networks::to_json`, its batches are those of `nmt::CorpusBatches`, and its metrics are "nll"
/// and "sentences". It also has the calls of apps/nmt/jobs.hpp.
ModelFactory translation_model();

/// What that is made from, without the check of a GPU's kernels.
torch::Trainable trainable(const std::string& config);

}  // namespace lockstep::transformer
