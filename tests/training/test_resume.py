"""Whatever stops a run, it goes on to the weights that it would have reached."""

import errno
import os
import random
import re
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import flags, started, train_command
from runs import CORPUS_FILE, FIXED, KOREAN, MODEL, NAMES, RECORD, RESUME, Run, assert_same_weights, files, saved_step

import charlm
from charlm import CharlmError
from charlm.kinds.language import planner
from charlm.training import checkpoints
from charlm.training.options import TrainOptions
from charlm.training.output import claim
from charlm.training.weights import Weights

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

OPTIONS = FIXED | {"steps": 400}
# A save after every step makes a kill likely to land inside one.
COMMAND = [NAMES, *flags(**OPTIONS, checkpoint_every=0.001)]


@pytest.fixture(autouse=True)
def hang_ups_are_heard():
    """Under nohup the tests inherit an ignored SIGHUP, which training rightly leaves ignored."""
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, inherited)


@pytest.fixture
def left_alone(trained):
    return trained("names", **OPTIONS)


def test_a_run_killed_several_times_ends_with_the_same_weights(left_alone):
    delays = random.Random(0)
    for again in ([], *[["--resume"]] * 4):
        with started(train_command, *COMMAND, "-o", MODEL, *again) as process:
            process.wait_for_step(saved_step() + 10)
            time.sleep(delays.uniform(0, 0.02))
            process.kill()
            process.finish(-signal.SIGKILL)
        assert not MODEL.exists()
        assert charlm.load(RESUME).score("emma").log_prob < 0
    Path(f".{RESUME}.0123abcd.tmp").write_bytes(b"what a kill inside a save leaves")
    step = saved_step()
    assert min(Run(output=MODEL, resume=True).losses) == step + 1
    assert_same_weights(MODEL, left_alone)
    assert files() == [MODEL.name, CORPUS_FILE.name]


def test_ctrl_c_and_sigterm_save_the_model_and_the_command_goes_on(cli, left_alone):
    model = Path("checkpoints/names.safetensors")
    checkpoint = Path(f"{model}.resume")
    for number, again in [(signal.SIGINT, []), (signal.SIGTERM, ["--resume"])]:
        with started(train_command, *COMMAND, *again) as process:
            process.wait_for_step(saved_step(checkpoint) + 20, checkpoint)
            process.send(number)
            output, errors = process.finish(130)
        assert output == f"{model}\n"
        assert "--resume" in errors
        assert charlm.load(model).info()["training"]["steps"] == saved_step(checkpoint)
    assert "Going on from step" in cli("train", NAMES, "--resume").stderr
    assert_same_weights(model, left_alone)
    assert files("checkpoints") == [RECORD.name, model.name, f"{model.name}.corpus"]


@pytest.mark.parametrize(
    "options",
    [
        {"cell": "gru", "layers": 2, "carry": True, "ngrams": True},
        {"cell": "lstm-peephole", "tokenizer": "word", "valid": NAMES},
        {"cell": "gru-original", "tokenizer": "sentencepiece", "ngrams": False},
    ],
    ids=lambda options: options["cell"],
)
def test_every_step_after_a_resume_has_the_same_loss(options):
    options = FIXED | {"steps": 40} | options
    whole = Run(KOREAN, output="whole", **options)
    first = Run(KOREAN, stop_at=13, stop_by=signal.SIGHUP, output=MODEL, **options)
    second = Run(KOREAN, output=MODEL, resume=True)
    assert first.interrupted
    assert first.losses | second.losses == whole.losses
    assert second.training["valid"] == whole.training["valid"]
    assert_same_weights(MODEL, "whole")


def test_validating_and_saving_more_often_changes_no_step(monkeypatch):
    choose, runs = planner.Planner.choose, []
    for validations, checkpoint_every in [(1, "1h"), (15, 0.001)]:

        def with_validations(*arguments, validations=validations):
            plan, *rest = choose(*arguments)
            return replace(plan, validations=validations), *rest

        monkeypatch.setattr(planner.Planner, "choose", with_validations)
        runs.append(Run(**FIXED, steps=30, output=MODEL, overwrite=True, checkpoint_every=checkpoint_every))
    assert [len(each.model.info()["curve"]) for each in runs] == [1, 15]
    assert runs[0].losses == runs[1].losses


def test_a_timed_run_goes_on_with_the_time_that_it_had_left(monkeypatch):
    # On this clock each step takes a second, and nothing else takes any time.
    clock, update = SimpleNamespace(now=1000.0), Weights.update

    def slow_update(*arguments):
        clock.now += 1
        update(*arguments)

    monkeypatch.setattr(Weights, "update", slow_update)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    Run(stop_at=25, output=MODEL, time="60s", **FIXED)
    clock.now += 8 * 3600
    second = Run(output=MODEL, resume=True)
    assert "with 35 s left" in second.notes
    assert (min(second.losses), max(second.losses)) == (26, 60)
    assert second.training["seconds"] == 60


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_write_that_fails_costs_neither_the_run_nor_the_checkpoint(left_alone):
    import resource

    with started(train_command, *COMMAND, "-o", MODEL) as process:
        process.wait_for_step(20)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2**14, 2**14))
        _, errors = process.finish(1)
    assert errors.count("Training goes on") == 1
    assert re.search(rf"Error: Cannot write .*{MODEL}.*: File too large.*--resume", errors)
    assert files() == [RESUME.name]
    Run(output=MODEL, resume=True)
    assert_same_weights(MODEL, left_alone)


def test_a_model_that_cannot_be_written_goes_to_the_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(checkpoints, "write", lambda *arguments: MODEL.mkdir(exist_ok=True))
    with pytest.raises(CharlmError, match=r"saved as (.*) instead") as refusal:
        Run(output=MODEL, steps=5, **FIXED)
    (rescued,) = tmp_path.glob("charlm-*")
    assert str(rescued) in str(refusal.value)
    assert charlm.load(rescued).info()["training"]["steps"] == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"corpus": KOREAN}, "corpus's text differs"),
        ({"hidden": 48}, "--hidden 48 contradicts .* --hidden 32"),
        ({"cell": "gru"}, "--cell gru contradicts .* --cell lstm"),
        ({"tokenizer": "word"}, "--tokenizer word contradicts .* --tokenizer char"),
        ({"carry": True}, "--carry contradicts .* --no-carry"),
        ({"recall": False}, "--no-recall contradicts .* started without it"),
        ({"fingerprints": False}, "--no-fingerprints contradicts"),
        ({"valid": KOREAN}, "--valid .*korean.txt contradicts"),
        ({"init": KOREAN}, "--init .*korean.txt contradicts"),
        ({"drop_labels": True}, "--drop-labels contradicts"),
        ({"strip": "zzz"}, "--strip zzz contradicts"),
        ({"vocab_size": 9}, "--vocab-size 9 contradicts"),
        ({"lr": 0.5}, "--lr 0.5 contradicts .* --lr 0.01"),
        ({"seed": 0}, "--seed 0 contradicts .* --seed 1"),
        ({"steps": 500}, "--steps 500 contradicts .* --steps 400.*--init"),
        ({"time": "5s"}, "--time 5.0 contradicts"),
        ({"resume": False}, "unfinished run. Add --resume"),
        ({"output": "other"}, "There is no other.resume"),
    ],
)
def test_resuming_another_run_is_refused_and_changes_nothing(change, message):
    Run(stop_at=1, output=MODEL, **OPTIONS)
    before = {name: Path(name).read_bytes() for name in files()}
    with pytest.raises(CharlmError, match=message):
        Run(**{"output": MODEL, "resume": True} | change)
    assert {name: Path(name).read_bytes() for name in files()} == before


def test_the_first_command_can_be_repeated_with_resume(left_alone):
    options = FIXED | {"steps": 5, "output": MODEL, "valid": KOREAN, "init": left_alone, "fingerprints": False}
    Run(stop_at=2, **options)
    assert list(Run(resume=True, **options | {"threads": 2, "checkpoint_every": 5}).losses) == [3, 4, 5]


def test_resume_remembers_a_second_file_of_the_corpus():
    Path("sources").write_text("a\nb\n")
    Path("targets").write_text("x\ny\n")
    Run("sources", stop_at=1, task="translator", target_file="targets", hidden=8, steps=2, output=MODEL)
    assert list(Run("sources", resume=True, output=MODEL).losses) == [2]


def test_only_a_finished_run_replaces_a_model(cli):
    """The two runs have the same flags, so the old model looks like one that the new run wrote."""
    options = FIXED | {"steps": 9, "output": MODEL}
    Run(**options)
    before = MODEL.read_bytes(), CORPUS_FILE.read_bytes()
    for step, again in [(1, {"overwrite": True}), (4, {"resume": True})]:
        assert Run(stop_at=step, **options, **again).interrupted
        assert (MODEL.read_bytes(), CORPUS_FILE.read_bytes()) == before
        assert charlm.load(RESUME).info()["training"]["steps"] == step
    cli("train", NAMES, "-o", MODEL, "--resume")
    assert MODEL.read_bytes() != before[0]
    assert files() == [MODEL.name, CORPUS_FILE.name]


def test_ctrl_break_on_windows_saves_as_ctrl_c_does(monkeypatch):
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGWINCH, raising=False)
    assert Run(stop_at=2, stop_by=signal.SIGBREAK, output=MODEL, steps=5, **FIXED).interrupted
    assert saved_step() == 2


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_flock(code, monkeypatch):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    with claim([NAMES], TrainOptions(), True) as first, claim([NAMES], TrainOptions(), True) as second:
        assert first != second
    Run(stop_at=1, output=MODEL, steps=2, **FIXED)
    (left_by_a_kill := Path(f".{MODEL}.lock")).touch()
    with pytest.raises(CharlmError, match=f"Another run .* delete {left_by_a_kill}"):
        Run(output=MODEL, overwrite=True)
    assert list(Run(output=MODEL, resume=True).losses) == [2]
    assert files() == [MODEL.name, CORPUS_FILE.name]


def test_resume_replaces_only_its_own_model(left_alone):
    Run(stop_at=2, output=MODEL, steps=5, **FIXED)
    MODEL.write_bytes(left_alone.read_bytes())
    with pytest.raises(CharlmError, match="not the model of the run"):
        Run(output=MODEL, resume=True)
    assert Run(output=MODEL, resume=True, overwrite=True).training["steps"] == 5


def test_two_runs_at_once_make_two_models(cli, left_alone):
    model = Path("checkpoints/names.safetensors")
    with started(train_command, NAMES, *flags(**OPTIONS, checkpoint_every=0.02)) as first:
        first.wait_for_step(0, Path(f"{model}.resume"))
        first.send(signal.SIGSTOP)
        assert "Another run is writing" in cli("train", NAMES, "--resume", status=1).stderr
        with started(train_command, NAMES, *flags(**FIXED, steps=7)) as second:
            other = second.finish()[0].strip()
        first.send(signal.SIGCONT)
        assert first.finish()[0] == f"{model}\n"
    assert charlm.load(other).info()["training"]["steps"] == 7
    assert_same_weights(model, left_alone)
    assert files("checkpoints")[1::2] == ["names-2.safetensors", model.name]


def test_a_run_that_has_written_nothing_yet_still_holds_its_name():
    with claim([NAMES], TrainOptions(), True) as first, claim([NAMES], TrainOptions(), True) as second:
        assert (first.name, second.name) == ("names.safetensors", "names-2.safetensors")
    assert files() == []


def test_a_run_on_its_own_folder_does_not_read_its_checkpoint():
    Path("names.txt").write_bytes(NAMES.read_bytes())
    assert Run(".", stop_at=5, steps=10, output=MODEL, **FIXED).interrupted
    assert Run(".", output=MODEL, resume=True).training["steps"] == 10


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_a_private_model_stays_private_when_it_is_replaced():
    MODEL.touch(0o600)
    Run(steps=1, output=MODEL, overwrite=True, **FIXED).model.save(MODEL)
    assert MODEL.stat().st_mode & 0o777 == 0o600
