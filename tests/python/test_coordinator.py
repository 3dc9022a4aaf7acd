"""A training loop of the user's own."""

import asyncio
import collections
import dataclasses
import gc
import os
import random
import signal
import threading
import time

import numpy
import pytest
import schedulefree
import tasks
import torch
from tasks import batches

import lockstep
import replay


def start(replicas, **options):
    return lockstep.Coordinator(
        tasks.small, tasks.loss, replicas=replicas, devices="cpu", **options
    )


@pytest.fixture(scope="module")
def pool():
    reducers = {"accuracy": lambda values, weights: len(values) + sum(weights)}
    with start(2, reducers=reducers) as coordinator:
        yield coordinator


def test_schedule_free_adamw_has_the_two_points_of_its_authors_package():
    options = dict(lr=0.02, betas=(0.8, 0.95), weight_decay=0.1, warmup_steps=4)
    loss = tasks.plain_loss
    optimizer = lockstep.ScheduleFreeAdamW(**options)
    with lockstep.Coordinator(
        tasks.plain, loss, replicas=2, devices="cpu", optimizer=optimizer
    ) as coordinator:
        model = coordinator.model()
        theirs = schedulefree.AdamWScheduleFree(model.parameters(), **options)
        theirs.train()
        for update in range(12):
            coordinator.forward(batches(update))
            coordinator.update()
            theirs.zero_grad()
            (sum(loss(model, batch)[0] for batch in batches(update)) / 12).backward()
            theirs.step()
        torch.testing.assert_close(coordinator.state_dict(), model.state_dict())
        theirs.eval()
        torch.testing.assert_close(coordinator.state_dict("averaged"), model.state_dict())
    with pytest.raises(lockstep.UsageError, match="default sync strategy"):
        start(2, optimizer=optimizer, sync=lockstep.LocalSGD())


def test_waiting_awaiting_and_restarting_give_the_same_bits(pool, tmp_path):
    pool.save_checkpoint(tmp_path / "start", loop={"next": [0, 1.5]})
    ahead = pool.prepare_batch(batches(0))
    for update in range(4):
        forward, stepped = pool.forward(ahead), pool.update(lr_scale=0.5)
        ahead = pool.prepare_batch(batches(update + 1))
        assert (forward.result().sample_size, forward.result().metrics) == (12, {"accuracy": 15})
        assert (stepped.result().outcome, stepped.result().lr) == ("applied", 5e-4)
    expected = lockstep.fingerprint(pool.model())

    async def train(other):
        for update in range(4):
            results = await asyncio.gather(*(other.forward([each]) for each in batches(update)))
            assert len(results) == 3
            assert (await other.update(lr_scale=0.5)).applied == update + 1

    with start(1) as other:
        os.kill(other.replicas[0].pid, signal.SIGKILL)
        with pytest.raises(lockstep.ReplicaLost, match="SIGKILL"):
            other.forward(batches(0)).result()
        assert other.restart(tmp_path / "start") == {"next": [0, 1.5]}
        asyncio.run(train(other))
        assert lockstep.fingerprint(other.model()) == expected
    with pytest.raises(lockstep.UsageError, match="closed"):
        other.update()


def test_calls_see_the_weights_that_were_set(pool):
    local = tasks.small().eval()
    pool.load_state_dict(local.state_dict())
    torch.testing.assert_close(pool.state_dict(), dict(local.state_dict()), atol=0, rtol=0)
    inputs = [batch["input"] for batch in batches(0)]
    expected = [local(each).detach() for each in inputs]
    torch.testing.assert_close(pool.map(lambda model, x: model(x), inputs), expected)
    torch.testing.assert_close(
        pool.call(1, lambda model, x: model(x), x=inputs[0]).result(), expected[0]
    )
    assert pool.call_all(lambda model: os.getpid()).result() == [each.pid for each in pool.replicas]
    with pytest.raises(lockstep.UsageError, match="lacks '1.bias'|lacks '1.weight'"):
        pool.load_state_dict({})


Point = collections.namedtuple("Point", ["x", "y"])


@dataclasses.dataclass(frozen=True)
class Box:
    content: torch.Tensor


def test_tensors_of_any_kind_arrive_as_they_were_sent(pool):
    whole = torch.arange(24.0).view(2, 3, 4)
    sent = [
        whole[1, ::2].T,
        whole.bfloat16(),
        whole > 3,
        whole[0, 0, 1],
        whole[:0],
        whole[0, 0, ::2],
    ]
    sent += [
        (1j * whole).conj(),
        torch.ones(1).expand(5),
        whole.to_sparse(),
        Point(whole, {"a": [whole]}),
    ]
    received, box = pool.call(0, lambda model, *given: given, sent, Box(whole)).result()
    torch.testing.assert_close(received, sent, atol=0, rtol=0)
    assert (type(received[-1]), type(box)) == (Point, Box)

    # A slice does not take the rest of its storage along.
    size = pool.call(0, lambda model, x: x.untyped_storage().nbytes(), torch.zeros(1000)[:2])
    assert size.result() == 8
    windows = torch.arange(1000)[1:].unfold(0, 100, 1)
    kept = pool.call(0, lambda model: (windows[7, 3], windows.untyped_storage().nbytes()))
    assert kept.result() == (11, 8000)


def test_a_generators_method_that_goes_by_value_is_still_seeded(pool):
    methods = [
        random.random,
        random.choice,
        numpy.random.rand,
        torch.default_generator.initial_seed,
    ]
    drawn = pool.call(
        0, lambda model: [methods[0](), methods[1](range(10**9)), methods[2](), methods[3]()]
    )
    seed = drawn.result()[-1]
    replay.seed_all(seed)
    assert drawn.result() == [
        random.random(),
        random.choice(range(10**9)),
        numpy.random.rand(),
        seed,
    ]


def test_a_wait_can_time_out_and_be_interrupted(pool, tmp_path):
    def wait_for_the_file(model):
        deadline = time.monotonic() + 60
        while not (tmp_path / "go").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return "done"

    gc.collect()  # Python drops an exception that is raised within a finalizer.
    future = pool.call(0, wait_for_the_file)
    with pytest.raises(TimeoutError):
        future.result(timeout=0.05)
    for wait in [future.result, lambda: pool.evaluate(batches(0))]:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            wait()
    assert not future.done()
    (tmp_path / "go").touch()
    assert future.result() == "done"
    assert pool.evaluate(batches(0)).sample_size == 12


def test_one_batch_in_place_of_a_list_is_refused(pool):
    with pytest.raises(lockstep.UsageError, match="list of batches"):
        pool.forward(batches(0)[0])
