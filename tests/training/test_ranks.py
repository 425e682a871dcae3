"""Two real processes train one model. They meet through a file and talk over loopback."""

import json
import signal
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from processes import flags, started, train_command
from runs import (
    CORPUS_FILE,
    FIXED,
    KOREAN,
    MODEL,
    NAMES,
    RESUME,
    Run,
    assert_same_weights,
    files,
    first_step,
    saved_step,
)

import charlm
from charlm import CharlmError
from charlm.training import distributed
from charlm.training.loop import Loop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

OPTIONS = FIXED | {"steps": 120, "carry": True}


@contextmanager
def pair(store, *arguments):
    common = {"WORLD_SIZE": "2", "CHARLM_RENDEZVOUS": store.as_uri(), "GLOO_SOCKET_IFNAME": "lo"}
    with (
        started(*arguments, env=common | {"RANK": "0"}) as leader,
        started(*arguments, env=common | {"RANK": "1"}) as follower,
    ):
        yield leader, follower


def record_runs(folder):
    with distributed.join("cpu") as group:
        np.savez(folder / f"step{group.rank}", **first_step(group, layers=2))
        runs = {
            "whole": Run(output=folder / "whole", **OPTIONS),
            "pieces": Run(KOREAN, tokenizer="sentencepiece", steps=3, **FIXED),
            "signalled": Run(output=folder / "signalled", stop_at=9 if group.rank else None, **OPTIONS),
            "timed": Run(output=folder / "timed", stop_at=1, time="2s", **FIXED),
        }
        with pytest.MonkeyPatch.context() as patch:
            # Only the leader has the resume file, which says that this run is the CPU's.
            patch.setattr(torch.cuda, "is_available", lambda: True)
            patch.setattr(distributed, "_gpu_fault", lambda: None)
            runs["timed_resumed"] = Run(output=folder / "timed", resume=True)
        record = {
            name: {"steps": list(run.losses), "interrupted": run.interrupted, "score": run.model.score("a").log_prob}
            for name, run in runs.items()
        }
        texts, labels = ["sun", "sun rain", "rain", "fog"] * 8, [["hot"], ["hot", "wet"], ["wet"], []] * 8
        several = charlm.train(texts=texts, labels=labels, task="classifier", steps=5, hidden=4, seed=1, device="cpu")
        record["multi_label"] = several.classify("sun rain").probs
        with pytest.raises(CharlmError, match="--batch-size 15 cannot be shared evenly by 2"):
            Run(steps=1, **FIXED | {"batch_size": 15})
        print(json.dumps(record))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The folder that the pair wrote to, and each rank's record."""
    folder = tmp_path_factory.mktemp("pair")
    with pair(folder / "store", record_runs, folder) as processes:
        return folder, *(json.loads(process.finish()[0]) for process in processes)


def test_the_averaged_gradient_is_that_of_one_process_on_the_joined_batch(recorded):
    alone = first_step(distributed.Ranks(torch.device("cpu")), layers=2)
    halves = [dict(np.load(recorded[0] / f"step{rank}.npz")) for rank in range(2)]
    losses = [float(half.pop("loss")) for half in halves]
    assert losses[0] != losses[1], "the ranks read different rows"
    assert np.mean(losses) == pytest.approx(alone.pop("loss"), rel=1e-5)
    for name, expected in alone.items():
        assert expected.any()
        np.testing.assert_array_equal(halves[0][name], halves[1][name])
        np.testing.assert_allclose(halves[0][name], expected, atol=1e-4 * abs(expected).max(), err_msg=name)


def test_at_equal_steps_the_model_is_as_good(recorded):
    together = charlm.load(recorded[0] / "whole").info()["training"]["valid"]["bits_per_char"]
    assert together == pytest.approx(Run(**OPTIONS).training["valid"]["bits_per_char"], rel=0.005)


def test_the_ranks_take_the_same_steps_and_end_with_the_same_model(recorded):
    _, leader, follower = recorded
    assert leader == follower


def test_ctrl_c_in_one_rank_stops_both_and_one_process_can_go_on(recorded):
    folder, leader, _ = recorded
    assert leader["signalled"]["interrupted"]
    assert saved_step(folder / "signalled.resume") == 9
    alone = Run(output=folder / "signalled", resume=True)
    assert alone.model.score("a").log_prob == pytest.approx(leader["whole"]["score"], abs=0.02)


def test_a_timed_run_ends_and_resumes(recorded):
    folder, leader, _ = recorded
    steps = leader["timed"]["steps"] + leader["timed_resumed"]["steps"]
    assert steps == list(range(1, charlm.load(folder / "timed").info()["training"]["steps"] + 1))
    assert not (folder / "timed.resume").exists()


def test_when_a_rank_dies_the_other_stops_and_the_checkpoint_resumes(recorded, tmp_path_factory):
    stores = tmp_path_factory.mktemp("stores")
    command = [train_command, NAMES, "-o", MODEL]
    options = [*flags(**FIXED, steps=OPTIONS["steps"], checkpoint_every=0.001), "--carry"]
    with pair(stores / "first", *command, *options) as (leader, follower):
        leader.wait_for_step(5)
        follower.kill()
        assert follower.finish(-signal.SIGKILL) == ("", "")
        assert "Error: Another training process has stopped" in leader.finish(1)[1]
    assert files() == [RESUME.name]
    with pair(stores / "second", *command, "--resume") as (leader, follower):
        output, errors = leader.finish()
        assert follower.finish() == ("", "")
    assert output == f"{MODEL}\n"
    assert "in each of 2 processes" in errors
    assert files() == [MODEL.name, CORPUS_FILE.name]
    assert_same_weights(MODEL, recorded[0] / "whole")


@pytest.mark.parametrize(
    ("rank", "corpus", "message"), [("", NAMES, "RANK is ''. Start with torchrun"), ("0", "-", "cannot share stdin")]
)
def test_what_several_processes_cannot_do_is_refused_before_they_meet(cli, rank, corpus, message):
    assert message in cli("train", corpus, env={"WORLD_SIZE": "2", "RANK": rank}, status=1).stderr


def test_a_run_is_saved_before_each_validation_which_torchrun_may_cut_short(tmp_path):
    with pair(tmp_path / "store", die_in_validation) as (leader, follower):
        leader.finish(-signal.SIGKILL)
        follower.finish(1)
    assert saved_step() == 2


def die_in_validation():
    Loop._keep_if_best = lambda loop: signal.raise_signal(signal.SIGKILL)
    train_command(NAMES, "-o", MODEL, *flags(**FIXED, steps=16))


def test_a_refusal_by_the_first_rank_stops_the_other(tmp_path):
    MODEL.touch()
    with pair(tmp_path / "store", train_command, NAMES, "-o", MODEL, "--device=cpu") as (leader, follower):
        assert "--overwrite" in leader.finish(1)[1]
        assert "training process" in follower.finish(1)[1]  # which stopped, or left before they had met
