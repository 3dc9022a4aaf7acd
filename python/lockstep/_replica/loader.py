"""Loads a replica's batches in processes of their own, while the replica computes.

Threads will not do, since the generators that a dataset draws from are global.
"""

import itertools
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from typing import Any

from lockstep import _core, _job
from lockstep._data import Samples
from lockstep._job import pickling
from lockstep._job.launch import python_arguments
from lockstep._replica.failures import WorkerError, explain


class Workers:
    def __init__(self, context: _core.ModelContext, count: int) -> None:
        self._turns = itertools.cycle([_Worker(context) for _ in range(count)])

    def load(self, samples: Samples) -> Future[Any]:
        worker = next(self._turns)
        return worker.thread.submit(worker.exchange, samples)


class _Worker:
    def __init__(self, context: _core.ModelContext) -> None:
        self._connection, theirs = Pipe()
        command = [sys.executable, *python_arguments(__name__)]
        command += [str(theirs.fileno()), str(os.getpid())]
        with theirs:
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self.thread = ThreadPoolExecutor(1)
        self.thread.submit(self._connection.send, (context.job, context.key))

    def exchange(self, samples: Samples) -> Any:
        try:
            self._connection.send(samples)
            reply = self._connection.recv_bytes()
        except (EOFError, OSError):
            # The run recovers from a lost replica, and the new one starts new workers.
            print(f"a data worker has ended with status {self._process.wait()}", file=sys.stderr)
            os._exit(1)
        batch, failure = pickle.loads(reply)
        if failure:
            raise WorkerError(*failure)
        return batch


def main(descriptor: str, replica: str) -> None:
    """Of a worker. It inherits the replica's disregard of SIGINT and SIGTERM."""
    connection = Connection(int(descriptor))
    threading.Thread(target=_die_with, args=[int(replica)], daemon=True).start()
    _job.in_a_replica = True
    try:
        job = _job.read_job(*connection.recv())
        while True:
            connection.send_bytes(_reply_to(connection.recv(), job))
    except (EOFError, ConnectionError):
        os._exit(0)


def _reply_to(samples: Samples, job: _job.Job) -> bytes:
    try:
        batch = samples.load(job)
        return pickling.dumps((batch, None), {"the batch": batch})
    except Exception as error:
        return pickle.dumps((None, explain(error)))


def _die_with(replica: int) -> None:
    """A worker that hangs in the dataset's code would never see its connection close."""
    while os.getppid() == replica:
        time.sleep(0.5)
    os._exit(0)
