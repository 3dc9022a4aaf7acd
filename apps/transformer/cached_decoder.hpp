#pragma once

#include <memory>

#include "apps/nmt/decoder.hpp"
#include "apps/transformer/ensemble.hpp"

namespace lockstep::transformer {

/// The models must outlive it, and be in evaluation mode. Given a `shortlist`, it
/// computes the logits of those tokens alone, and their probabilities add up to 1.
std::unique_ptr<nmt::Decoder> cached_decoder(const Ensemble& models, nmt::Tokens shortlist = {});

}  // namespace lockstep::transformer
