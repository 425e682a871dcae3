"""Real processes for tests to signal and kill. They fork from one that has imported torch, which saves seconds each."""

import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from multiprocessing import reduction
from operator import methodcaller
from pathlib import Path

from runs import RESUME, saved_step

from charlm.cli.main import main
from charlm.options import flag_of

PATIENCE = 300


class Process:
    def __init__(self, folder, function, arguments, env):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["charlm.cli.main", "charlm.training.loop", "charlm.cli.score", "pytest"])
        self._logs = folder / "stdout", folder / "stderr"
        self._process = context.Process(target=_enter, args=(self._logs, env, function, arguments))
        self._process.start()
        self.pid = self._process.pid

    def send(self, signal_number):
        os.kill(self.pid, signal_number)

    def kill(self):
        self._process.kill()
        self._process.join()

    def finish(self, status=0):
        """Its stdout and stderr."""
        self._process.join(PATIENCE)
        output, errors = (log.read_text("utf-8") for log in self._logs)
        assert self._process.exitcode == status, errors
        assert "Traceback" not in errors
        return output, errors

    def wait_for_step(self, step, path=RESUME):
        """Each look reads the whole file, so this also checks that it is never seen half written."""
        deadline = time.monotonic() + PATIENCE
        while saved_step(path) < step:
            assert self._process.is_alive(), self.finish()
            assert time.monotonic() < deadline
            time.sleep(0.05)


@contextmanager
def started(function, *arguments, env=None):
    """A process that cannot outlive its test."""
    with tempfile.TemporaryDirectory() as folder:
        process = Process(Path(folder), function, arguments, env or {})
        try:
            yield process
        finally:
            process.kill()


def train_command(*arguments):
    sys.argv = ["charlm", "train", *map(str, arguments)]
    main()


class Descriptor:
    """An open file to hand to a process as it starts."""

    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return methodcaller("detach"), (reduction.DupFd(self.number),)


def command_on_terminal(arguments, terminal):
    os.environ.pop("NO_COLOR", None)
    for descriptor in range(3):
        os.dup2(terminal, descriptor)
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(number, mode, closefd=False) for number, mode in enumerate("rww"))
    sys.argv = ["charlm", *map(str, arguments)]
    main()


def flags(**options):
    return [flag_of(f"no_{name}") if value is False else f"{flag_of(name)}={value}" for name, value in options.items()]


def _enter(logs, env, function, arguments):
    os.environ.update(env)
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), descriptor)
    function(*arguments)
