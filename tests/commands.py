"""Running the command line in real processes.

Importing torch and Lightning takes longer than most runs, so commands are forked from a server that has imported
them once. That costs about as much as calling `main` in the test's own process, and leaves no state behind.
"""

import copy
import json
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
INSTALLED = REPOSITORY / "tests/installed"
PYTHONPATH = os.pathsep.join(map(str, (REPOSITORY, INSTALLED)))
SHORT_RUN = (
    "trainer.max_steps=2",
    "trainer.limit_val_batches=1",
    "trainer.log_every_n_steps=1",
    "loader.num_workers=0",
)
DATASETS = ("images", "ucf101", "sequential", "visdial", "siftflow", "detection")

sys.path.append(str(INSTALLED))
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.preload"])


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def _command(arguments, folder, output, environment):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with output.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if limit := environment.get("TEST_FILE_SIZE_LIMIT"):  # writes past it fail, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method("fork", force=True)
    # As under `python -m stoker`, which is what Lightning starts again for the other ranks.
    import stoker.__main__
    from stoker.app.cli import main

    sys.modules["__main__"] = stoker.__main__
    sys.argv = ["stoker", *arguments]
    main()


class Command:
    """A started `stoker` command. Unless the arguments say otherwise, its run folder is `self.folder`."""

    def __init__(self, arguments, cwd, name, environment=None):
        arguments = [str(argument) for argument in arguments]
        self.folder = cwd / name
        given = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
        if "hydra.run.dir" in given:
            self.folder = cwd / given["hydra.run.dir"]
        elif "resume" in given and given.get("task", "train") == "train":
            self.folder = Path(given["resume"])
        else:
            arguments.append(f"hydra.run.dir={self.folder}")
        self._output = cwd / f"{name}.out"
        self._output.touch()
        environment = {**os.environ, "PYTHONPATH": PYTHONPATH, **(environment or {})}
        self.process = _context.Process(target=_command, args=(arguments, cwd, self._output, environment))
        self.process.start()

    @property
    def output(self):
        return self._output.read_text()

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def metrics(self):
        return self.result["metrics"]

    def wait(self, timeout=600):
        self.process.join(timeout)
        assert self.process.exitcode is not None, f"still running after {timeout} s:\n{self.output}"
        return self.process.exitcode

    def wait_until(self, condition, timeout=300):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.process.is_alive() and time.monotonic() < deadline, self.output
            time.sleep(0.01)

    def kill_session(self):
        try:
            os.killpg(self.process.pid, signal.SIGKILL)
        except ProcessLookupError:
            self.process.kill()


class Cli:
    def __init__(self, cwd):
        self.cwd = cwd
        self.started = []
        self.defaults = []  # overrides that come before each command's own

    def start(self, *arguments, environment=None):
        self.started.append(Command([*self.defaults, *arguments], self.cwd, f"run{len(self.started)}", environment))
        return self.started[-1]

    def __call__(self, *arguments, environment=None):
        """Run a command that must succeed."""
        command = self.start(*arguments, environment=environment)
        assert command.wait() == 0, command.output
        return command

    def error(self, *arguments, environment=None):
        """Run a command that must end in a message without a traceback, and return its output."""
        command = self.start(*arguments, environment=environment)
        assert command.wait() != 0, command.output
        assert "Traceback" not in command.output, command.output
        return command.output

    def copy(self, run):
        """A finished command whose folder is a copy in this test's own, so that it can be resumed or changed."""
        own = copy.copy(run)
        own.folder = shutil.copytree(run.folder, self.cwd / f"copy{len(list(self.cwd.glob('copy*')))}")
        return own
