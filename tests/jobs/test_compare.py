"""`compare`: equal terms, its figures against `train` and `perplexity`, and its refusals."""

import json
import statistics
import sys
from pathlib import Path

import pytest
from conftest import CORPORA

import charlm
from charlm.cli import train as command
from charlm.jobs.comparing import CompareOptions, Run, compare, contest, is_tie, summarize, train_all
from charlm.kinds.language.config import Architecture
from charlm.layers import CELLS

NAMES = CORPORA / "names.txt"
QUICK = {"params": 6000, "embedding": 16, "layers": 1, "batch_size": 8, "bptt": 16, "steps": 20, "threads": 1}


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("parameters", [8000, 20_000, 1_000_000])
def test_sizes_are_within_five_percent(layers, parameters):
    base = Architecture(cell="gru", layers=layers, hidden=9, embedding=64, vocabulary=30, tied=False)
    sized = contest.matched_sizes(base, list(CELLS), parameters, fixed_embedding=False)
    counts = [parameters, *(each.recurrent_parameters for each in sized)]
    assert max(counts) <= 1.05 * min(counts)
    assert len({each.embedding for each in sized}) == 1
    rnn = sized[list(CELLS).index("rnn")]
    assert rnn.recurrent_parameters == rnn.hidden * (rnn.embedding + (2 * layers - 1) * rnn.hidden + layers)


def test_each_run_is_that_of_train_whether_or_not_it_is_kept():
    Path("valid.txt").write_text("emmaq\nnoahz\nzeldax\n")
    terms = {"valid": "valid.txt", "steps": 20, "threads": 1}
    contest = {"cells": "rnn,gru", "params": 6000, "seeds": 1, **terms}
    results = compare(NAMES, keep="kept", **contest)
    assert [each.bits_per_char for each in compare(NAMES, **contest)] == [each.bits_per_char for each in results]
    usual = charlm.train(NAMES, **terms).stored.architecture
    counts = {"ngrams": usual.matches_recent, "recall": usual.holds_phrases}
    assert counts["recall"]
    for result in results:
        kept = charlm.load(f"kept/{result.cell}.safetensors")
        assert result.bits_per_char == pytest.approx(kept.perplexity("valid.txt").bits_per_char)
        assert result.spread is None
        sizes = {"cell": result.cell, "hidden": result.hidden, "embedding": kept.stored.architecture.embedding}
        assert charlm.train(NAMES, seed=1, **sizes, **counts, **terms).score("emma") == kept.score("emma")


def test_a_cell_does_as_it_would_alone_and_seeds_give_the_spread():
    alone = [compare(NAMES, cells="lstm", seeds=1, seed=seed, **QUICK)[0].bits_per_char for seed in (5, 6)]
    _, together = compare(NAMES, cells=["rnn", "lstm"], seeds=2, seed=5, **QUICK)
    assert together.bits_per_char == pytest.approx(statistics.fmean(alone))
    assert together.spread == pytest.approx(statistics.stdev(alone)) and together.spread > 0
    assert not list(Path().iterdir())


def test_each_clock_starts_after_every_warm_up(monkeypatch):
    now, calls, real_loop = [0.0], [], contest.Loop

    def loop(task, start, *rest):
        calls.append((start.best.architecture.cell, start.plan.seconds, now[0] - rest[-1]))
        now[0] += 100
        return real_loop(task, start, *rest[:-1], real_time.monotonic())

    real_time = contest.time
    monkeypatch.setattr(contest, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(contest, "Loop", loop)
    compare(NAMES, cells="rnn,gru", seeds=1, plot="plot.png", **QUICK | {"steps": None, "time": 0.1})
    assert calls == [("rnn", None, 0), ("gru", None, 0), ("rnn", 0.1, 0), ("gru", 0.1, 0)]
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("seeds", "critical"), [(2, 4.303), (3, 2.776), (6, 2.228)])
def test_noise_follows_the_table_of_students_t(seeds, critical):
    error = statistics.stdev(range(seeds)) * (2 / seeds) ** 0.5
    for share, tie in ((0.999, True), (1.001, False)):
        offsets = {"gru": 0, "rnn": share * critical * error}
        runs = [Run(cell, 1, 1, seed + offset, 1, ()) for seed in range(seeds) for cell, offset in offsets.items()]
        assert is_tie(*summarize(runs)) is tie


def test_the_command_reads_a_pipe(cli):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    flags += ["--cells", "rnn, gru", "--seeds", 2, "--json", "--plot", "plots/cells.svg"]
    done = cli("compare", "-", *flags, stdin=NAMES.read_bytes())
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row["cell"] for row in rows] == ["rnn", "gru"]
    assert list(rows[0]) == ["cell", "hidden", "recurrent_parameters", "bits_per_char", "spread", "tokens_per_second"]
    assert "the noise" in done.stderr
    plot = Path("plots/cells.svg").read_text(encoding="utf-8")
    assert all(f">{label}<" in plot for label in ("rnn", "gru", "updates", "seconds"))
    assert [path.name for path in Path().iterdir()] == ["plots"]


def test_an_interruption_shows_the_seeds_that_every_cell_finished(monkeypatch, capsys):
    def interrupted(*arguments):
        yield from (Run(cell, 1, 1, bits, 1, ()) for cell, bits in (("rnn", 3), ("gru", 2), ("rnn", 9)))
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "train_all", interrupted)
    with pytest.raises(KeyboardInterrupt):
        command.compare_command.__wrapped__(corpus=[], options=CompareOptions(cells="rnn,gru"))
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()[1:]]
    assert [(row[0], row[3], row[-1]) for row in rows] == [("rnn", "3.0000", "+1.0000"), ("gru", "2.0000", "best")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cells": "gru,gru"}, "each once"),
        ({"cells": "gru,tcn"}, "lstm-peephole"),
        ({"hidden": 8}, "no option"),
        ({"params": 10}, "larger --params"),
        ({"plot": "plot.txt"}, r"\.png"),
        ({"plot": "gru.safetensors/plot.png"}, "Cannot write"),
        ({"keep": "."}, "--overwrite"),
    ],
)
def test_refusals_come_before_any_training(monkeypatch, options, message):
    monkeypatch.setattr(contest, "Loop", None)
    Path("gru.safetensors").write_text("mine")
    with pytest.raises(charlm.CharlmError, match=message):
        compare(NAMES, **QUICK | options)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_a_missing_matplotlib_and_a_corpus_with_nothing_held_out_are_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(charlm.CharlmError, match="pip install matplotlib"):
        next(train_all(["never-read.txt"], None, CompareOptions(plot="plot.png")))
    with pytest.raises(charlm.CharlmError, match="--valid"):
        compare(texts=["emma", "noah"])
