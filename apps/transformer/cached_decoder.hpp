#pragma once

#include <memory>

#include "apps/nmt/decoder.hpp"
#include "apps/transformer/ensemble.hpp"

namespace lockstep::transformer {

/// The models must outlive it, and be in evaluation mode.
std::unique_ptr<nmt::Decoder> cached_decoder(const Ensemble& models);

}  // namespace lockstep::transformer
