"""Past a limit, input is refused early. Below it, memory and validation do not grow with the text."""

import contextlib
import gzip
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import KOREAN, NAMES, Run, files

import charlm
from charlm import CharlmError, limits
from charlm.cli.app import build_app
from charlm.kinds.language import split
from charlm.kinds.language.dataset import LanguageDataset
from charlm.training.events import Preparing, ignore
from charlm.training.nn.recurrent import RecurrentStack
from charlm.training.options import TrainOptions
from charlm.training.task import Sources


def peak_mib(function, *arguments, **keywords):
    """The most that Python and NumPy hold at once during a call."""
    tracemalloc.start()
    try:
        function(*arguments, **keywords)
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def refused(message, function, *arguments, **keywords):
    with pytest.raises(CharlmError, match=message):
        function(*arguments, **keywords)


@pytest.fixture
def short_look_ahead(monkeypatch):
    """The reader holds a file's opening and a fixed number of blocks. Shrink both, so small files suffice."""
    monkeypatch.setattr("charlm.text.formats._OPENING_CHARACTERS", 2**12)
    monkeypatch.setattr("charlm.text.files._READ_BYTES", 2**12)


def repeated(corpus, copies):
    """Each copy's lines are numbered, so that they differ."""
    lines = corpus.read_text("utf-8").splitlines()
    path = Path(f"{copies}.txt")
    path.write_text("".join(f"{line} {copy}\n" for copy in range(copies) for line in lines), "utf-8")
    return path


def prepared(corpus, report=ignore, **keywords):
    return LanguageDataset.read(Sources([corpus]), TrainOptions.from_keywords(keywords), None, report)


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/zero")
def test_endless_zero_bytes_are_refused(cli, trained):
    model = ["-m", trained("names")]
    for command in (["train"], ["perplexity", *model], ["score", *model, "-f"]):
        assert "binary file" in cli(*command, "/dev/zero", status=1).stderr
    assert "not a regular file" in cli("info", "-m", "/dev/zero", status=1).stderr
    assert files() == []


def test_a_gz_of_one_endless_line_is_refused_at_the_limit():
    Path("line.gz").write_bytes(gzip.compress(b"a" * 2**20) * 8192)
    peak = peak_mib(refused, f"line 1: .* limit of {limits.SEQUENCE_CHARACTERS:,}", charlm.train, "line.gz")
    assert peak < 1.1 * limits.SEQUENCE_CHARACTERS / 2**20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": limits.VOCABULARY + 1}, "vocab.size"),
        ({"hidden": limits.HIDDEN + 1}, "hidden"),
        ({"layers": limits.LAYERS + 1}, "layers"),
        ({"hidden": limits.HIDDEN, "layers": limits.LAYERS}, f"limit of {limits.PARAMETERS:,}"),
        ({"hidden": 1024, "layers": 1, "batch_size": 65536, "bptt": 65536}, "GiB of memory"),
    ],
)
def test_a_model_past_a_limit_is_refused_before_memory_is_taken(options, message):
    assert peak_mib(refused, message, charlm.train, NAMES, steps=1, **options) < 50


def test_a_prompt_past_the_limit_is_refused(trained):
    model = charlm.load(trained("names"))
    refused(f"limit of {limits.PROMPT_CHARACTERS:,}", model.sample, prompt="a" * (limits.PROMPT_CHARACTERS + 1))


def test_without_torch_training_says_what_to_install(cli, trained, monkeypatch):
    model = trained("names")
    monkeypatch.setitem(sys.modules, "torch", None)
    for command in (["train"], ["compare"], ["gradients", "-m", model]):
        assert "pip install torch" in cli(*command, NAMES, status=1).stderr
    refused("pip install torch", charlm.train, NAMES)
    assert files() == []


def test_the_docs_state_every_limit():
    page = (Path(__file__).parent.parent / "docs" / "limits.md").read_text("utf-8")
    assert not [name for name, value in vars(limits).items() if name.isupper() and f" {value:,} " not in page]


def test_preparation_streams_to_a_mapped_file_that_has_no_name(monkeypatch, tmp_path, short_look_ahead):
    small, large = repeated(KOREAN, 8), repeated(KOREAN, 40)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    growth = peak_mib(prepared, large) - peak_mib(prepared, small)
    assert growth < large.stat().st_size / 2**20 / 2
    events = []
    assert isinstance(prepared(small, events.append).tokens.base, np.memmap)
    assert len([event for event in events if isinstance(event, Preparing) and event.stage == "tokenizing"]) > 1
    assert files(scratch) == []


def test_validation_text_is_bounded():
    assert split.target_size(500_000_000) < 1_000_000
    run = Run(valid=repeated(NAMES, 50), steps=0, hidden=8, embedding=4, threads=1)
    assert "sample of 50.txt" in run.notes
    assert run.training["valid"]["characters"] < Path("50.txt").stat().st_size * 0.65


def test_perplexity_streams(trained, short_look_ahead):
    model = charlm.load(trained("korean"))
    small, large = repeated(KOREAN, 10), repeated(KOREAN, 20)
    growth = peak_mib(model.perplexity, large, threads=1) - peak_mib(model.perplexity, small, threads=1)
    assert growth < small.stat().st_size / 2**20 / 2


def test_a_long_line_takes_little_more_memory_to_classify_or_to_list_than_to_score(trained):
    paths = {"names": trained("names"), "korean": trained("korean")}
    Path("line.txt").write_text("marisol ☃ " * 6000, "utf-8")

    def peak(*arguments):
        with Path(os.devnull).open("w", encoding="utf-8") as nowhere, contextlib.redirect_stdout(nowhere):
            return peak_mib(build_app(), [*map(str, arguments), "-f", "line.txt"], standalone_mode=False)

    score = ["score", "-m", paths["names"]]
    least = peak(*score)
    assert peak(*score, "--tokens", "--json") < least + 3
    assert peak("classify", "-m", paths["names"], "-m", paths["korean"]) < least + 6


def test_memory_that_runs_out_inside_torch_is_a_refusal(monkeypatch):
    monkeypatch.setattr(RecurrentStack, "forward", lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    refused("ran out of memory.*--hidden", charlm.train, NAMES, steps=1, device="cpu", output="model")
    assert "model" not in files()
