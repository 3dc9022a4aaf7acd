"""Seeing a run: the bar, TensorBoard and the report."""

import json
import os
import re
import shutil
import signal
import subprocess
from html.parser import HTMLParser

import pytest
from chaos import wait_for
from conftest import (
    RELEASED,
    at_a_terminal,
    command,
    events,
    fine_tuning,
    lines_of,
    lockstep,
    read_until,
)
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

MARKUP = """<script>alert("x")</script> &amp; <img src='y'> {0}"""


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    """A run that loses a replica, is stopped, loses its last checkpoint, and is resumed."""
    folder = tmp_path_factory.mktemp("eventful")
    run = folder / "<b>run"
    (folder / "valid").write_text("\n".join([MARKUP, *lines_of(RELEASED / "source.txt")[1:]]))
    flags = ["--valid-source", folder / "valid", "--replicas", 2, "--batches-per-update", 1]
    # No epoch ends, so the recovery goes back to the start.
    flags += ["--weights", 10_000, "--snapshot-interval", 1000, "--save-interval-updates", 0]
    arguments = fine_tuning(run, *flags, "--valid-interval-updates", 2)

    with subprocess.Popen(command(*arguments)) as process:
        try:
            wait_for(lambda: events(run, "validation"))
            os.kill(events(run, "replica_started")[1]["pid"], signal.SIGKILL)
            wait_for(lambda: events(run, "recovery"))
        finally:
            process.terminate()
    assert process.returncode == 143
    stopped = last_saved(run)
    lockstep(*arguments, "--max-updates", stopped + 4)
    shutil.rmtree(max((run / "checkpoints").iterdir()))
    lockstep(*arguments, "--max-updates", stopped + 1)
    return run


def last_saved(run):
    return int(max((run / "checkpoints").iterdir()).name.removeprefix("update-"))


def test_tensorboard_reads_each_update_once_after_a_recovery_and_a_resume(eventful):
    last = last_saved(eventful)
    made = [event["update"] for event in events(eventful, "update")]
    assert (made.count(1), made.count(last), max(made)) == (2, 2, last + 3)
    board = event_accumulator.EventAccumulator(str(eventful / "tensorboard")).Reload()
    server = plugin_event_accumulator.EventAccumulator(str(eventful / "tensorboard")).Reload()
    for tag, kind, name in [
        ("train/loss", "update", "loss"),
        ("train/lr", "update", "lr"),
        ("valid/loss", "validation", "loss"),
        ("valid/bleu", "validation", "bleu"),
    ]:
        logged = {e["update"]: e[name] for e in events(eventful, kind) if e["update"] <= last}
        assert [event.step for event in board.Scalars(tag)] == sorted(logged)
        assert [event.step for event in server.Tensors(tag)] == sorted(logged)
        assert {event.step: event.value for event in board.Scalars(tag)} == pytest.approx(logged)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


def test_the_report_lays_runs_over_each_other_and_keeps_text_as_text(eventful, tmp_path):
    torn = tmp_path / "torn"
    torn.mkdir()
    (torn / "metrics.jsonl").write_bytes(
        (eventful / "metrics.jsonl").read_bytes() + b'{"event": "upd'
    )
    lockstep("report", eventful, torn, "--out", tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())

    assert not {"script", "img", "link", "b"} & {tag for tag, _ in page.elements}
    assert not any("src" in each or "href" in each for _, each in page.elements)
    assert MARKUP in page.text
    assert str(eventful) in page.text
    assert events(eventful, "sample")[-1]["translation"] in page.text
    assert (page.text.count("recovery"), page.text.count("resume")) == (2, 4)

    charts = [chart["aria-label"] for chart in page.all("svg")]
    assert {"Training loss", "BLEU", "Learning rate", "Tokens or samples a second"} <= set(charts)
    curves = page.all("polyline")
    assert len(curves) == 2 * len(charts)
    assert len({curve["stroke"] for curve in curves}) == 2
    places = [float(corner.split(",")[0]) for corner in curves[0]["points"].split()]
    assert places == sorted(set(places))
    last = last_saved(eventful)
    assert f"{last:,}" in page.text
    best = min(e["loss"] for e in events(eventful, "validation") if e["update"] <= last)
    assert f"{best:.3f} " in page.text

    shares = [span["title"] for span in page.all("span") if "title" in span]
    assert sum(title.startswith("optimizer: ") for title in shares) == 4
    assert sum(float(title.split()[-1][:-1]) for title in shares) == pytest.approx(400, abs=2)


def test_the_report_charts_a_models_own_metrics_and_leaves_out_translation(tmp_path):
    fields = {"event": "validation", "loss": 1, "tokens": 8, MARKUP: 2, "accuracy": 0.5}
    lines = [fields | {"update": 1}, fields | {"update": 2} | {f"m{i}": i for i in range(99)}]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    page = Page(lockstep("report", tmp_path, "--out", "-")[0])
    charts = [chart["aria-label"].removeprefix("Validation ") for chart in page.all("svg")]
    assert charts[:3] == ["loss", MARKUP, "accuracy"]
    assert len(charts) == 30
    assert not page.all("script")
    assert not re.search("BLEU|translations", "".join(page.text))


def test_the_report_takes_a_run_that_has_not_begun_and_nothing_else(tmp_path):
    assert "is no run" in lockstep("report", tmp_path, "--out", "-", code=2)[1]
    (tmp_path / "metrics.jsonl").touch()
    assert not Page(lockstep("report", tmp_path, "--out", "-")[0]).all("svg")
    (tmp_path / "notes").write_text("mine")
    assert "is no HTML page" in lockstep("report", tmp_path, "--out", tmp_path / "notes", code=2)[1]


def test_a_terminal_gets_a_bar_that_fits_and_a_log_gets_plain_lines(tmp_path):
    flags = ["--max-updates", 4, "--log-interval", 2, "--replicas", 1]
    process, terminal = at_a_terminal(*fine_tuning(tmp_path / "live", *flags), columns=60)
    with process:
        seen = read_until(terminal, "the model is in")
    os.close(terminal)
    bars = re.findall(r"\r\x1b\[K(\[#* *\] +(\d+)%[^\r]*)", seen)
    assert [percent for _, percent in bars] == ["25", "50", "75", "100"]
    assert all(len(bar) < 60 and re.search(r"loss \d+\.\d{3}$", bar) for bar, _ in bars[1:])
    assert "\x1b[Kvalidation | update 4" in seen
    assert "\r\ndone after update 4" in seen

    log = lockstep(*fine_tuning(tmp_path / "logged", *flags))[1]
    assert not {"\r", "\x1b"} & set(log)
    assert len(re.findall(r"^epoch \d \| update [24] \|", log, re.M)) == 2
