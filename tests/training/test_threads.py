"""Threads change how soon a model comes, never the model. A forked child trains too."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from processes import started
from runs import KOREAN, NAMES, Run, assert_same_weights

import charlm
from charlm import cores
from charlm.layers import scan_path
from charlm.options import ThreadOptions
from charlm.training import hardware

# Large enough for every kernel to share out its work. One size is left open, so that the counts are on.
WORTH_THREADS = {"hidden": 64, "batch_size": 16, "bptt": 24, "steps": 12, "seed": 1, "dropout": 0.1, "device": "cpu"}


def train_then_fork_and_train():
    def train():
        return charlm.train(NAMES, hidden=64, embedding=16, batch_size=32, steps=3, threads=2, device="cpu")

    scan_path.cache_clear()
    train()
    if not os.fork():
        signal.alarm(100)
        os._exit(train().info()["training"]["steps"])
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))


@contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "import time\nwhile time.process_time() < 60: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.skipif(scan_path() == "numpy", reason="torch's sums depend on its threads")
@pytest.mark.parametrize("tokenizer", ["char", "word"])
def test_neither_threads_nor_a_busy_core_change_the_weights(tokenizer, request):
    options = WORTH_THREADS | {"tokenizer": tokenizer}
    Run(KOREAN, output="one.safetensors", threads=1, **options)
    with busy_core():
        Run(KOREAN, output="busy.safetensors", threads=2, **options)
    request.getfixturevalue("every_thread")
    Run(KOREAN, output="three.safetensors", threads=3, **options)
    assert_same_weights("one.safetensors", "busy.safetensors")
    assert_same_weights("one.safetensors", "three.safetensors")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("scan", dict.fromkeys([scan_path(), "numpy"]))
def test_a_forked_child_trains_after_its_parent_has_on_two_threads(scan):
    with started(train_then_fork_and_train, env={"CHARLM_SCAN": scan}) as process:
        process.finish(3)


@pytest.mark.parametrize(("variable", "asked", "expected"), [(None, None, 4), ("3", None, 3), ("1", 2, 2)])
def test_training_takes_the_cores_unless_told_otherwise(variable, asked, expected, monkeypatch):
    monkeypatch.setattr(cores, "_cores", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", variable or "")
    before = torch.get_num_threads()
    with hardware.computing(ThreadOptions(threads=asked)) as threads:
        assert threads == expected
    assert torch.get_num_threads() == before
