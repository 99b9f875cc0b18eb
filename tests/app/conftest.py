import csv
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress

import pytest

from tests.app import quick_stoker
from tests.commands import PYTHONPATH


@pytest.fixture(scope="session")
def job_server():
    # Not under pytest's folders, whose paths can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/jobs")
        listener.listen()
        server = multiprocessing.get_context("forkserver").Process(target=quick_stoker.serve, args=(listener,))
        server.start()
        yield f"{folder}/jobs"
        server.kill()


class Sweeps:
    """Runs sweeps in `cwd`. With `quick=False`, each job imports Lightning for itself, as a user's does."""

    def __init__(self, cwd, server):
        self.cwd = cwd
        self.folder = cwd / "my sweep, é"
        self.environment = {**os.environ, "QUICK_STOKER": server, "PYTHONPATH": PYTHONPATH}
        self.started = []

    def start(self, *arguments, quick=True, **environment):
        program = [quick_stoker.__file__] if quick else ["-m", "stoker"]
        process = subprocess.Popen(
            [sys.executable, *program, *map(str, arguments)],
            cwd=self.cwd,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
        )
        self.started.append(process)
        return process

    def __call__(self, *arguments, status=0, **options):
        process = self.start("-m", *arguments, f"hydra.sweep.dir={self.folder}", **options)
        output, _ = process.communicate(timeout=400)
        assert process.returncode == status, output
        return output

    @property
    def rows(self):
        with (self.folder / "summary.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def column(self, name):
        return [row[name] for row in self.rows]


@pytest.fixture
def sweep(tmp_path, job_server):
    sweeps = Sweeps(tmp_path, job_server)
    yield sweeps
    for process in sweeps.started:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
