"""That includes point one way, and that no folder outgrows its subject."""

import re
from collections import defaultdict
from pathlib import Path, PurePath

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = {".hpp", ".cpp", ".cuh", ".cu"}
KERNELS = "apps/transformer/kernels"

# Within a list, a folder may include those before it. The first item is what all of it may use.
ORDERS = [
    ([], ["futures"]),
    (
        ["futures"],
        [
            f"replica/{name}"
            for name in ["backend", "state", "gradient", "optimizer", "sync", "calls"]
        ],
    ),
    (["futures", "replica/backend"], ["replica/backend/cpu"]),
    (["futures", "replica/backend"], ["replica/backend/cuda"]),
    (["replica/backend"], ["replica/backend/no_cuda"]),
    (
        ["futures", "replica/calls/protocol.hpp"],
        [
            *["src/support", "src/checkpoint", "src/coordinator", "src/scaling"],
            *["src/reporting", "src/trainer", "src/verify"],
        ],
    ),
    ([], ["src/torch"]),
    ([], [KERNELS]),
    ([KERNELS], [f"{KERNELS}/reference"]),
    ([KERNELS], [f"{KERNELS}/cpu/simd", f"{KERNELS}/cpu/products", f"{KERNELS}/cpu"]),
    ([KERNELS], [f"{KERNELS}/cuda/device", f"{KERNELS}/cuda"]),
    ([KERNELS], [f"{KERNELS}/no_cuda"]),
    ([KERNELS], ["apps/text", "apps/nmt", "apps/transformer", "apps/replica"]),
    (
        ["apps/text", "apps/nmt"],
        [
            *["apps/watch", "apps/cli/flags", "apps/cli/translate", "apps/cli/train"],
            *["apps/cli/commands", "apps/cli"],
        ],
    ),
    ([], ["apps/examples"]),
    ([], ["python/binding", "python/binding/cuda"]),
    ([], ["include/lockstep"]),
]
ALLOWED = {
    folder: {"include/lockstep", *common, *order[: place + 1]}
    for common, order in ORDERS
    for place, folder in enumerate(order)
}
# Every replica has a CPU, whatever its device is.
for above in ["replica/sync", "replica/calls"]:
    ALLOWED[above].add("replica/backend/cpu/kernels.hpp")
# The benchmark that counts launches drives a replica without a coordinator.
UNCHECKED = "apps/benchmarks"


def layer_of(path):
    return next((str(folder) for folder in PurePath(path).parents if str(folder) in ALLOWED), None)


def wrong_includes(path, text):
    allowed = ALLOWED[layer_of(path)]
    for name in re.findall(r'^\s*#\s*include "(.*)"', text, re.MULTILINE):
        target = f"include/{name}" if name.startswith("lockstep/") else name
        beside = "/" not in name and layer_of(path) == "apps/examples"
        if not (beside or target in allowed or layer_of(target) in allowed):
            yield f"{path} includes {name}"


def files_in(*folders):
    return [path.relative_to(ROOT) for folder in folders for path in (ROOT / folder).rglob("*.*")]


def test_includes_point_one_way():
    paths = files_in("include", "futures", "replica", "src", "apps", "python")
    paths = [p for p in paths if p.suffix in SOURCES and not p.is_relative_to(UNCHECKED)]
    assert len(paths) > 200
    assert [each for p in paths for each in wrong_includes(p, (ROOT / p).read_text())] == []


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("replica/state/layout.cpp", "replica/calls/protocol.hpp"),
        ("replica/gradient/summation.hpp", "replica/backend/cuda/runtime.hpp"),
        ("src/coordinator/sync/driver.cpp", "replica/sync/strategy.hpp"),
        ("src/scaling/scaling.cpp", "src/trainer/run.hpp"),
        ("apps/cli/main.cpp", "src/support/json.hpp"),
        ("include/lockstep/model.hpp", "futures/wire.hpp"),
        ("futures/wire.hpp", "../src/support/json.hpp"),
    ],
)
def test_finds_an_include_that_points_the_wrong_way(path, name):
    assert list(wrong_includes(path, f'#include "{name}"')) == [f"{path} includes {name}"]


def test_a_folder_holds_about_a_dozen_units():
    """A unit is a header with its source file. The public headers and the benchmarks' scripts stay
    side by side, since users name them."""
    units = defaultdict(set)
    for path in files_in("futures", "replica", "src", "apps", "python", "tests"):
        if path.suffix in {*SOURCES, ".py"} and str(path.parent) != UNCHECKED:
            units[str(path.parent)].add(path.stem)
    assert {folder: len(names) for folder, names in units.items() if len(names) > 13} == {}
