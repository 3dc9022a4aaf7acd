"""That `assert_reproducible` passes a sound model, and finds each kind of unsound one."""

import os

import pytest
import tasks
from tasks import experiment

import lockstep
from lockstep.testing import assert_reproducible


def test_a_sound_model_passes_after_a_resume_and_a_kill(tmp_path):
    class Watcher(lockstep.Callback):
        seen = []

        def on_replicas_started(self, replicas):
            self.seen.append(len(replicas))

        def on_resume(self, report):
            self.seen.append(f"resumed at {report.update}")

        def on_recovery(self, report):
            self.seen.append(f"back to {report.from_update}")

    arguments = experiment(max_updates=None, replicas=2, callbacks=[Watcher()])
    assert_reproducible(**arguments, out=tmp_path / "run")
    assert Watcher.seen == [1, 2, 1, "resumed at 2", 1, 1, "back to 2", 1]
    assert not (tmp_path / "run").exists()


def test_a_generator_that_is_not_seeded_is_found():
    def noisy(model, batch):
        total, size, _ = tasks.loss(model, batch)
        return total + model[3].bias.sum() * (os.getpid() / 1e3), size

    expected = "on 2 replicas first differs from the reference in '3.bias', after update 1"
    with pytest.raises(AssertionError, match=expected):
        assert_reproducible(**experiment(loss=noisy, optimizer=lockstep.SGD(), replicas=[1, 2]))


def test_state_outside_the_buffers_is_found():
    def counting(model, batch):
        model.passes = getattr(model, "passes", 0) + 1
        total, size, _ = tasks.loss(model, batch)
        return total * model.passes, size

    with pytest.raises(AssertionError, match="restarted after update 3 .* after update 4"):
        assert_reproducible(**experiment(loss=counting, replicas=[1]))
