"""The options of `fit`, its callbacks, and stopping and resuming."""

import os
import signal
from pathlib import Path

import pytest
import tasks
import torch
from tasks import After, events, experiment

import lockstep


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return lockstep.fit(**experiment(), out=tmp_path_factory.mktemp("unbroken"))


def test_warns_if_the_run_is_past_its_limit_already(tmp_path, capsys):
    longer = lockstep.fit(**experiment(), out=tmp_path)
    assert "warning" not in capsys.readouterr().err
    shorter = lockstep.fit(**experiment() | {"max_updates": 2}, out=tmp_path)
    assert shorter.fingerprint == longer.fingerprint
    assert "already had 6 updates" in capsys.readouterr().err


def test_ctrl_c_saves_and_returns_and_the_same_call_resumes(unbroken, tmp_path, capsys):
    class Counter(lockstep.Callback):
        seen = ()

        def on_update(self, report):
            self.seen = [*self.seen, report.update]
            if report.update == 2:
                signal.raise_signal(signal.SIGINT)

        def state_dict(self):
            return {"seen": self.seen}

        def load_state_dict(self, state):
            self.seen = state["seen"]

    first = lockstep.fit(**experiment(), out=tmp_path, callbacks=[Counter()])
    assert (first.reason, first.updates) == ("interrupted", 2)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    counter = Counter()
    second = lockstep.fit(**experiment(), out=tmp_path, callbacks=[counter], log_interval=3)
    assert (second.reason, second.fingerprint) == ("max_updates", unbroken.fingerprint)
    assert counter.seen == [1, 2, 3, 4, 5, 6]
    assert "epoch 2 | update 6 | loss " in capsys.readouterr().err
    kept = sorted(path.name for path in (tmp_path / "checkpoints").iterdir())
    assert kept == ["update-00000002", "update-00000003", "update-00000006"]
    with pytest.raises(lockstep.UsageError, match="closed"):
        counter.coordinator.state_dict()
    with pytest.raises(lockstep.UsageError, match="run is over"):
        counter.trainer.log("late", {})

    changes = {"schedule": lockstep.schedule.constant(3), "callbacks": [Counter()]}
    with pytest.raises(
        lockstep.UsageError, match=r"schedule was 'not set' and is now 'constant\(3"
    ):
        lockstep.fit(**experiment(**changes), out=tmp_path)


def test_workers_load_the_same_batches_and_may_be_killed(unbroken, tmp_path):
    def kill_the_worker(callback):
        pid = callback.coordinator.replicas[0].pid
        [worker] = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        os.kill(int(worker), signal.SIGKILL)

    result = lockstep.fit(
        **experiment(), out=tmp_path, num_workers=1, callbacks=[After(2, kill_the_worker)]
    )
    assert result.fingerprint == unbroken.fingerprint
    assert len(events(tmp_path, "recovery")) == 1


def test_another_seed_gives_other_weights_and_the_callers_generators_stay(unbroken, tmp_path):
    before = torch.get_rng_state()
    assert lockstep.fit(**experiment(), out=tmp_path, seed=2).fingerprint != unbroken.fingerprint
    assert torch.equal(torch.get_rng_state(), before)


def test_validation_can_monitor_a_callbacks_metric_and_keep_the_best(tmp_path):
    class Scores(lockstep.Callback):
        def on_validation_metrics(self, update, metrics):
            metrics["score"] = {1: 1, 2: 5, 3: 2, 4: 3}[update]
            if update == 2:
                self.best = self.coordinator.model()
                self.trainer.log("mine", {"update": update, "note": "the best"})

    inputs = torch.randn(14, 3, 8)
    validation = [{"input": each, "label": i % 2} for i, each in enumerate(inputs)]
    scores = Scores()
    result = lockstep.fit(
        **experiment(max_updates=None, replicas=2),
        out=tmp_path,
        validation=validation,
        valid_interval_updates=1,
        monitor=lockstep.Monitor("score", maximize=True),
        reducers={"accuracy": "mean"},
        patience=2,
        keep_best=1,
        callbacks=[scores],
    )
    assert (result.reason, result.updates) == ("patience", 4)
    total, size, metrics = tasks.loss(result.model, torch.utils.data.default_collate(validation))
    last = events(tmp_path, "validation")[-1]
    assert last["loss"] == pytest.approx(total.item() / size)
    assert last["accuracy"] == pytest.approx(metrics["accuracy"].item())
    assert events(tmp_path, "mine") == [{"event": "mine", "update": 2, "note": "the best"}]
    assert {event["rank"] for event in events(tmp_path, "time")} == {0, 1}

    lockstep.load_weights(result.model, result.best_checkpoints[0])
    assert lockstep.fingerprint(result.model) == lockstep.fingerprint(scores.best)
    with pytest.raises(lockstep.UsageError, match="the stored weights lack 'weight'"):
        lockstep.load_weights(torch.nn.Linear(2, 2), result.best_checkpoints[0])


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = (torch.nn.Parameter(torch.zeros(())) for _ in range(2))


def test_groups_steps_and_schedules_give_the_closed_form(tmp_path):
    """Each gradient is 1, so a parameter ends at minus the sum of its learning rates."""
    result = lockstep.fit(
        Pair,
        lambda model, batch: (model.a + model.b, 1),
        range(100),
        out=tmp_path,
        objectives={"other": lambda model, batch: (model.a + model.b, 1)},
        optimizer=lockstep.SGD(lr=1),
        groups=[lockstep.ParameterGroup("second", ["b"], lockstep.SGD(lr=8))],
        steps=[lockstep.Step(groups=["default"]), lockstep.Step("other", ["second"], every=2)],
        schedule=lambda step: 2.0**-step,
        group_schedules={"second": lockstep.schedule.constant(warmup=4)},
        max_updates=4,
        replicas=1,
        devices="cpu",
    )
    assert (result.model.a.item(), result.model.b.item()) == (-15 / 16, -8 * (1 / 4 + 2 / 4))


@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "bf16", "threads": 2},
        {"precision": "fp16", "loss_scaling": lockstep.LossScaling(initial=64)},
        {"sync": lockstep.LocalSGD(period=2), "replicas": 2},
    ],
    ids=["bf16", "fp16", "local_sgd"],
)
def test_other_numerics_end_near_the_default(unbroken, tmp_path, changes):
    result = lockstep.fit(**experiment(**changes), out=tmp_path)
    assert result.fingerprint != unbroken.fingerprint
    ours, usual = (
        torch.nn.utils.parameters_to_vector(r.model.parameters()) for r in [result, unbroken]
    )
    # Six updates move a weight by up to 0.06.
    assert (ours - usual).abs().mean() < (0.02 if "sync" in changes else 0.001)


def test_a_batch_that_runs_out_of_memory_once_changes_nothing(unbroken, tmp_path):
    def greedy(model, batch):
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            torch.empty(1 << 50)
        return tasks.loss(model, batch)

    result = lockstep.fit(**experiment(loss=greedy), out=tmp_path / "run")
    assert result.fingerprint == unbroken.fingerprint
    assert [event["action"] for event in events(tmp_path / "run", "out_of_memory")] == ["retry"]
