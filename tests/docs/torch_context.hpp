// What the snippets that use LibTorch take for granted, in addition to context.hpp.

#pragma once

#include <torch/types.h>

#include "lockstep/torch.hpp"

struct Net : torch::nn::Module {
  torch::Tensor score(const torch::Tensor& samples);
};

extern lockstep::torch::Trainable trainable;
