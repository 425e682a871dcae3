"""Fixtures that all tests share."""

import contextvars
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, suppress
from pathlib import Path

import pytest

import charlm
from charlm.cli import main
from charlm.layers import compiled

# Tiny models gain nothing from threads, and idle ones would spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

CORPORA = Path(__file__).parent.parent / "corpora"
TINY = {"hidden": 32, "embedding": 16, "ngrams": False, "batch_size": 16, "bptt": 16, "seed": 1, "threads": 1}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, with no default model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CHARLM_MODEL", raising=False)


@pytest.fixture(params=compiled.PATHS)
def path(request, monkeypatch):
    """The test runs once on each set of kernels that this machine has, and on NumPy."""
    monkeypatch.setenv("CHARLM_SCAN", request.param)
    compiled.scan_path.cache_clear()
    yield request.param
    compiled.scan_path.cache_clear()


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained("names", tokenizer="word")` is the path of a tiny model of a shipped corpus, trained only once."""
    folder, paths = tmp_path_factory.mktemp("models"), {}

    def path_of(corpus, **options):
        key = (corpus, *sorted(options.items()))
        if key not in paths:
            paths[key] = folder / str(len(paths)) / f"{corpus}.safetensors"
            with chdir(folder):  # or it would become the default model of whichever test asks first
                charlm.train(CORPORA / f"{corpus}.txt", output=paths[key], **TINY | {"steps": 150} | options)
        return paths[key]

    return path_of


@pytest.fixture
def cli():
    """Run `charlm` in this process. With `env`, even an empty one, it is a real process, which can take seconds."""

    def run(*arguments, stdin=b"", status=0, env=None):
        data, arguments = stdin.encode() if isinstance(stdin, str) else stdin, list(map(str, arguments))
        if env is None:
            done = _run_in_process(arguments, data)
        else:
            command = [sys.executable, "-m", "charlm", *arguments]
            done = subprocess.run(command, input=data, capture_output=True, env=os.environ | env, timeout=120)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


def _run_in_process(arguments, data):
    """The streams are as a real process has them: stdin is a pipe, and all three have file descriptors."""
    reading, writing = os.pipe()

    def feed():
        with suppress(OSError), os.fdopen(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed, daemon=True).start()
    text = {"mode": "w", "encoding": "utf-8", "newline": "\n"}
    with (
        os.fdopen(reading, encoding="utf-8") as stdin,
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "stdout").open(errors="surrogateescape", **text) as stdout,
        Path(folder, "stderr").open(errors="backslashreplace", **text) as stderr,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, stream in {"stdin": stdin, "stdout": stdout, "stderr": stderr}.items():
            patch.setattr(sys, name, stream)
        # `train` counts the thread's time so far as its own start-up.
        patch.setattr(time, "thread_time", lambda now=time.thread_time, began=time.thread_time(): now() - began)  # noqa: B008
        with pytest.raises(SystemExit) as ending:
            contextvars.copy_context().run(main.run, arguments)
        stdout.flush()
        stderr.flush()
        written = [Path(stream.name).read_bytes() for stream in (stdout, stderr)]
    return subprocess.CompletedProcess(arguments, ending.value.code, *written)


@pytest.fixture
def every_thread():
    """The kernels use as many threads as they are given, however busy the machine is."""
    share_cores = compiled.extension.share_cores if compiled.PATHS != ["numpy"] else lambda share: None
    share_cores(False)
    yield
    share_cores(True)
