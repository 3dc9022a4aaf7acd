"""`--init-from` with fewer layers than its model has."""

import pytest
import torch
from conftest import SOURCES, TARGETS, events, fine_tuning, lockstep, training_on_six_pairs, weights
from peers import load, losses_of


@pytest.mark.parametrize("norm", ["post", "pre"])
def test_keeps_the_layers_that_transformers_would_be_left_with(tmp_path, norm):
    shape = ["--encoder-layers", 5, "--decoder-layers", 2, "--width", 16, "--heads", 2]
    steps = ["--max-updates", 2, "--warmup-updates", 0, "--lr-scheduler", "constant", "--lr", 0.1]
    lockstep(*training_on_six_pairs(tmp_path / "whole", *shape, *steps, "--norm", norm))
    whole = tmp_path / "whole/model"
    tokenizer, model = load(whole)
    for stack, kept in [(model.model.encoder, [0, 2, 4]), (model.model.decoder, [0])]:
        stack.layers = torch.nn.ModuleList(stack.layers[layer] for layer in kept)
    losses, count = losses_of(tokenizer, model, SOURCES, TARGETS, smoothing=0.1)

    def arguments(run, updates, *flags):
        flags = ["--encoder-layers", 3, "--decoder-layers", 1, "--max-updates", updates, *flags]
        return fine_tuning(tmp_path / run, "--dropout", 0, "--valid-beam", 0, *flags, model=whole)

    assert "keeping 3+1 of its 5+2 layers" in lockstep(*arguments("run", 1))[1]
    first_loss = events(tmp_path / "run", "update")[0]["loss"]
    assert first_loss == pytest.approx((losses.sum() / count).item(), rel=1e-5)
    config = load(tmp_path / "run/model")[1].config
    assert (config.encoder_layers, config.decoder_layers) == (3, 1)

    lockstep(*arguments("run", 2, "--replicas", 2))
    lockstep(*arguments("unbroken", 2))
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")
    refusal = lockstep(*arguments("more", 1, "--decoder-layers", 3), code=2)[1]
    assert "--decoder-layers 3 is more than the 2 that the model of --init-from has" in refusal
