"""The checks that train on the bundle's text. Each returns what it has seen, or fails."""

import hashlib
import os
import re
import secrets
import signal
import socket
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from commands import BUNDLE, Runner, require
from runs import events

HELD_OUT = 500
LEAST_BLEU = 20


@dataclass
class Training:
    """Without a GPU the same steps are rehearsed, briefly, on the CPU."""

    run: Runner
    folder: Path
    on_gpu: bool
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        for side in ["source", "target"]:
            lines = (BUNDLE / f"data/{side}.txt").read_bytes().splitlines(keepends=True)
            (self.folder / f"train.{side}").write_bytes(b"".join(lines[:-HELD_OUT]))
            held_out = lines[-HELD_OUT:] if self.on_gpu else lines[-5:]
            (self.folder / f"test.{side}").write_bytes(b"".join(held_out))

    def machine(self, replicas: int) -> list[object]:
        if self.on_gpu:
            return ["--precision", "bf16", "--devices", ",".join("0" * replicas)]
        return ["--devices", "cpu", "--replicas", replicas]

    def command(self, name: str, replicas: int, flags: str) -> list[object]:
        words: list[object] = [self.run.lockstep, "train", "--out", self.folder / name]
        for side in ["source", "target"]:
            words += [f"--{side}", self.folder / f"train.{side}"]
        words += ["--spm-model", BUNDLE / "data/vocabulary.spm", *self.machine(replicas)]
        rehearsal = "" if self.on_gpu else "--arch tiny --max-tokens 256 --max-updates 20"
        return [*words, *flags.split(), *rehearsal.split()]

    def main_job(self) -> str:
        """Trains `tiny` as the Multi30k recipe does, and translates text that it has not seen."""
        flags = "--arch tiny --dropout 0.3 --max-tokens 8192 --batches-per-update 1 --lr 0.005"
        flags += " --warmup-updates 2000 --clip-norm 0 --max-updates 4000"
        self.run("main train", *self.command("main", 1, flags))
        updates = events(self.folder / "main", "update")
        text = self.folder / "test.out"
        translate = ["translate", "--model", self.folder / "main/model", *self.machine(1)]
        translate += ["--input", self.folder / "test.source"]
        self.run("main translate", self.run.lockstep, *translate, output=text)
        score = ["score", "--reference", self.folder / "test.target", "--input", text]
        scores = self.run("main score", self.run.lockstep, *score)
        bleu = float(re.findall(r"BLEU\D+([\d.]+)", scores)[0])
        seen = (
            f"loss {updates[0]['loss']:.2f} to {updates[-1]['loss']:.2f} in {len(updates)} updates"
        )
        seen += f", BLEU {bleu} on {len(text.read_bytes().splitlines())} held-out lines"
        require(bleu >= LEAST_BLEU or not self.on_gpu, f"{seen}, which is below {LEAST_BLEU}")
        return seen

    def short_run(self, name: str, replicas: int) -> list[object]:
        flags = "--arch base --dropout 0.1 --attention-dropout 0.1 --max-tokens 4096"
        flags += " --batches-per-update 3 --max-updates 20 --save-interval-updates 8"
        return self.command(name, replicas, flags)

    def hash_of(self, name: str) -> str:
        weights = self.folder / name / "model/model.safetensors"
        return hashlib.sha256(weights.read_bytes()).hexdigest()[:16]

    def same_as_undisturbed(self, name: str) -> str:
        with self.lock:  # Checks that run side by side share this run.
            if not (self.folder / "one").exists():
                self.run("one replica", *self.short_run("one", 1))
        found, expected = self.hash_of(name), self.hash_of("one")
        require(found == expected, f"the weights are {found}, and not {expected}")
        return f"the weights of one replica, {found}"

    def two_replicas(self) -> str:
        self.run("two replicas", *self.short_run("two", 2))
        return self.same_as_undisturbed("two")

    def student(self) -> str:
        """A pre-norm model with each option that has its own kernels, and samples from it."""
        small = "--arch tiny --max-tokens 2048 --batches-per-update 2 --max-updates 20"
        self.run("teacher", *self.command("teacher", 1, small))
        teacher = self.folder / "teacher/model"
        small += " --norm pre --decoder-layers 1 --rdrop-alpha 3 --optimizer schedule_free"
        seen = set()
        for replicas in [1, 2]:
            name, text = f"student-{replicas}", self.folder / f"samples-{replicas}"
            self.run(name, *self.command(name, replicas, small), "--teacher", teacher)
            words = ["translate", "--ensemble", teacher, self.folder / name / "model", "--sampling"]
            words += ["--top-p", "0.9", "--max-length", "9", "--input", self.folder / "test.source"]
            words += ["--shortlist", self.folder / "test.target"]
            self.run(
                f"{name} samples", self.run.lockstep, *words, *self.machine(replicas), output=text
            )
            seen.add((self.hash_of(name), text.read_bytes()))
        require(len(seen) == 1, "one replica and two give other weights or other samples")
        return f"the weights {self.hash_of(name)}, and the same samples, on one replica and on two"

    def two_machines(self) -> str:
        """Each has two replicas, and those of the first add up their batches before they send."""
        secret = self.folder / "secret"
        secret.write_text(secrets.token_hex(32))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        devices = ["0,0"] if self.on_gpu else ["cpu", "--replicas", "2"]
        join = [self.run.lockstep, "join", address, "--secret-file", secret, "--devices", *devices]
        flags = ["--nodes", 2, "--listen", address, "--secret-file", secret]
        with self.run.start("second machine", *join) as agent:
            self.run("first machine", *self.short_run("machines", 2), *flags)
            agent.output()
        machines = {each["machine"] for each in events(self.folder / "machines", "replica_started")}
        require(len(machines) == 2, f"the replicas were on {machines}")
        return self.same_as_undisturbed("machines")

    def disturbed(self, name: str, after: int, fault: signal.Signals, *flags: object) -> str:
        """Sends the signal to the second of two replicas, once so many updates are done."""
        run = self.folder / name
        with self.run.start(name, *self.short_run(name, 2), *flags) as command:
            while len(events(run, "replica_started")) < 2 or len(events(run, "update")) < after:
                if command.process.poll() is not None or time.monotonic() > command.deadline:
                    command.output()
                    require(False, "the run was over before the signal")
                time.sleep(0.005)
            os.kill(events(run, "replica_started")[1]["pid"], fault)
            losses = re.findall(r"replica 1 .*restarting.*", command.output())
        require(losses, "the run has not named replica 1 as lost")
        return f"{losses[0]}; {self.same_as_undisturbed(name)}"

    def killed_replica(self) -> str:
        return self.disturbed("killed", 10, signal.SIGKILL)

    def frozen_replica(self) -> str:
        """It stops before the first exchange, which the timeout must bound too."""
        return self.disturbed("frozen", 0, signal.SIGSTOP, "--timeout", 30 if self.on_gpu else 10)
