"""What a user is told when something is wrong."""

import functools
import pickle
import threading

import pytest
import tasks
import torch
from tasks import experiment
from torch import nn
from torch.utils.data import ConcatDataset, random_split

import lockstep

LOCK = threading.Lock()


class Holder(tasks.Noisy):
    def __init__(self):
        super().__init__()
        self.parts = {"rows": [1, (row for row in [])]}


class Typo(lockstep.Callback):
    def on_epoch_ended(self, epoch):
        pass


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"max_update": 3}, "no option 'max_update'; did you mean 'max_updates'"),
        ({"lr": 0.1}, r"no option 'lr'; give it to the optimizer, as in .*AdamW\(lr="),
        ({"schedule": lockstep.schedule.cosine}, "cosine makes a schedule; call it"),
        ({"max_updates": None}, "would never end"),
        ({"max_updates": 1e3}, "max_updates cannot be 1000.0; it takes int"),
        ({"seed": -1}, "seed cannot be -1, which is out of range"),
        ({"precision": "half"}, "precision cannot be 'half'; it takes Literal.'fp32', 'bf16'"),
        ({"optimizer": torch.optim.Adam}, r"it takes lockstep.SGD \| lockstep.Adam"),
        ({"optimizer": lockstep.Adam(lr=-1)}, "learning rate"),
        ({"schedule": "cosine"}, "schedule cannot be 'cosine'"),
        ({"reducers": {"a": "median"}}, "not 'median'"),
        ({"devices": [99]}, "GPU"),
        ({"batch_size": 0}, "batch_size must be a whole number from 1 on, not 0"),
        ({"max_tokens": 100}, "do not go with max_tokens"),
        ({"max_tokens": 100, "batch_size": None}, "needs both max_tokens and lengths"),
        ({"make_model": tasks.small()}, "make_model must be a function"),
        ({"loss": nn.CrossEntropyLoss()}, "a function of the model and a batch"),
        ({"dataset": []}, "dataset is empty"),
        ({"dataset": iter([1])}, "must be a map-style dataset"),
        ({"dataset": {"train": [1]}}, "with the keys 'train'"),
        ({"validation": torch.utils.data.DataLoader([1])}, "validation is a DataLoader"),
        ({"callbacks": [Typo]}, "must be an instance of lockstep.Callback"),
        ({"callbacks": [Typo()]}, "Typo.on_epoch_ended would never be called"),
        (
            {"dataset": Holder()},
            r"dataset.parts\['rows'\]\[1\] is a generator, which cannot be pickled",
        ),
        ({"loss": lambda model, batch: LOCK}, "loss uses LOCK, and LOCK is a _thread.lock"),
        (
            {"loss": functools.partial(tasks.loss, x=LOCK)},
            r"loss.keywords\['x'\] is a _thread.lock",
        ),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(tmp_path, changes, words):
    with pytest.raises(lockstep.UsageError, match=words):
        lockstep.fit(**experiment(**changes), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_datasets_exception_arrives_with_its_traceback(tmp_path, num_workers):
    class Broken(tasks.Noisy):
        def __getitem__(self, index):
            try:
                return {}["first cause"]
            except KeyError as error:
                raise ValueError("no such picture") from error

    with pytest.raises(lockstep.ReplicaError) as caught:
        lockstep.fit(**experiment(dataset=Broken()), out=tmp_path, num_workers=num_workers)
    message = str(caught.value)
    assert message.splitlines()[0].endswith("ValueError: no such picture")
    assert 'return {}["first cause"]' in message
    assert f'File "{__file__}"' in message
    assert pickle.loads(pickle.dumps(caught.value)).rank == 0


def test_a_run_does_not_resume_on_another_random_split(tmp_path):
    def split(seed):
        part, _ = random_split(tasks.Noisy(), [40, 10], torch.Generator().manual_seed(seed))
        return experiment(dataset=ConcatDataset([part]), max_updates=1)

    lockstep.fit(**split(1), out=tmp_path)
    with pytest.raises(lockstep.UsageError, match="dataset.indices"):
        lockstep.fit(**split(2), out=tmp_path)
    assert lockstep.fit(**split(1) | {"max_updates": 2}, out=tmp_path).updates == 2


def test_a_callbacks_exception_comes_out_as_it_is(tmp_path):
    with pytest.raises(ZeroDivisionError):
        lockstep.fit(**experiment(), out=tmp_path, callbacks=[tasks.After(1, lambda _: 1 / 0)])


def test_a_write_to_frozen_weights_fails_the_next_checkpoint(tmp_path):
    def with_a_teacher(model, batch):
        model.frozen.bias.data.mul_(0.9)
        return model.rare.sum(), 1

    with pytest.raises(lockstep.Error, match="has written to its frozen weights"):
        lockstep.fit(**experiment(make_model=tasks.Zoo, loss=with_a_teacher), out=tmp_path)


def sharing_memory():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight.data = model[0].weight.data
    return model


@pytest.mark.parametrize(
    ("make_model", "words"),
    [
        (lambda: nn.Linear(2, 2).bfloat16(), "'weight' is torch.bfloat16; make it float32"),
        (lambda: nn.LazyLinear(2), "'weight' is lazy"),
        (sharing_memory, "'0.weight' and '1.weight' are two tensors over the same memory"),
        (lambda: lockstep.Coordinator(tasks.small, tasks.loss), "a training of its own"),
    ],
)
def test_a_module_that_cannot_be_trained_is_named(make_model, words):
    with pytest.raises(lockstep.ReplicaError, match=words):
        lockstep.Coordinator(make_model, tasks.loss, replicas=1, devices="cpu")


@pytest.fixture(scope="module")
def obedient():
    """Its batch is the loss function."""
    with lockstep.Coordinator(
        tasks.Zoo, lambda model, run: run(model), replicas=1, devices="cpu"
    ) as pool:
        yield pool


def test_buffers_may_take_each_others_tensors(obedient):
    def shift(model):
        norm = model.norm
        norm.running_mean, norm.running_var = norm.running_var, norm.running_mean + 2
        return model.head.bias.sum(), 1

    obedient.forward([shift])
    obedient.update().result()
    state = obedient.state_dict()
    assert (state["norm.running_mean"][0], state["norm.running_var"][0]) == (1, 2)


def replace_a_parameter(model):
    model.frozen.bias.data = 0.9 * model.frozen.bias.data
    return model.rare.sum(), 1


def resize_a_buffer(model):
    model.level = torch.zeros(2)
    return model.rare.sum(), 1


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (lambda model: model.rare.sum(), r"must return \(summed loss, sample size\)"),
        (lambda model: (model.rare, 1), r"a tensor of one element.*not torch.Size\(\[8\]\)"),
        (lambda model: (model.rare.sum(), 0.5), "must be a whole number, not 0.5"),
        (lambda model: (model.rare.sum(), 1, {"a": "b"}), "the metric 'a' must be a number"),
        (lambda model: (model.unused.detach().mul_(1).sum(), 1), "wrote to its parameter 'unused'"),
        (replace_a_parameter, "wrote to its parameter 'frozen.bias'"),
        (resize_a_buffer, "the buffer 'level' has changed its shape"),
        (lambda model: exit(3), "SystemExit: 3"),
    ],
)
def test_a_wrong_loss_fails_its_own_call_and_no_more(obedient, loss, words):
    with pytest.raises(lockstep.ReplicaError, match=words):
        obedient.forward([loss]).result()
    with pytest.raises(lockstep.Error, match=f"(?s)the update was dropped.*{words}"):
        obedient.update().result()
    assert obedient.evaluate([lambda model: (model.rare.sum(), 1)]).loss == 8
