"""The commands as a person sees them, on a pseudo-terminal of 80 columns."""

import contextlib
import os
import re
from pathlib import Path

import pytest
from conftest import CORPORA
from processes import Descriptor, command_on_terminal, started
from rich.cells import cell_len

import charlm

pty = pytest.importorskip("pty")
STYLE = re.compile(r"\x1b\[[\d;?]*[a-zA-Z]")


def on_terminal(*arguments, typed=""):
    """All that the command wrote, styles included."""
    ours, theirs = pty.openpty()
    with started(command_on_terminal, arguments, Descriptor(theirs), env={"TERM": "xterm", "COLUMNS": "80"}) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 2**16):
                shown += data
        process.finish()
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def widest(shown):
    return max(map(cell_len, re.split("[\r\n]", STYLE.sub("", shown))))


def test_train_shows_a_plan_a_bar_samples_and_the_next_command():
    settings = "--steps 60 --hidden 32 --threads 1 --seed 1 --tokenizer sentencepiece".split()  # noqa: SIM905
    shown = STYLE.sub("", on_terminal("train", CORPORA / "korean.txt", *settings))
    plan, _, rest = shown.partition("Budget")
    assert "unit line" in plan
    assert re.search(r"━.* \d+% \d+:\d\d left  [\d,]+ tokens/s  train [\d.]+  valid [\d.]+", rest)
    assert re.search(r"step +\d+  ", rest)
    assert re.search(
        r"bits/char.*\n\n(  .*\n){5}\nShare .* Keep .*\.corpus private.*\nNext: charlm sample -m checkpoints/korean\.",
        rest,
    )
    assert widest(shown.partition("Trained")[0]) <= 80


def test_info_draws_the_learning_curve(trained):
    shown = on_terminal("info", "-m", trained("names"))
    rows = [line.split("┤") for line in shown.splitlines() if "┤" in line]
    curve = charlm.load(trained("names")).info()["curve"]
    losses = [point[key] for point in curve for key in ("train_loss", "valid_loss")]
    assert [float(rows[0][0]), float(rows[-1][0])] == pytest.approx([max(losses), min(losses)], abs=1e-3)
    assert rows[0][1][0] != " "
    assert len(rows[-1][1]) > 40
    assert widest(shown) <= 80


def test_tokens_are_coloured_by_surprise():
    charlm.train(texts=["ab"] * 9, steps=60, hidden=16, lr=0.02, seed=1, threads=1, output="model")
    shown = on_terminal("score", "-m", "model", "--tokens", "aΩ")
    assert "\x1b[32ma" in shown
    assert "\x1b[1;37;41mΩ" in shown


@pytest.mark.parametrize("flags", [[], ["--tokens"], ["--json"]])
def test_markup_and_escapes_are_shown_not_obeyed(flags, trained):
    model = trained("korean", tokenizer="sentencepiece", steps=60)
    shown = on_terminal("score", "-m", model, *flags, "[/b][red]:cat: 뷁\x1b]0;title\x07\x9b")
    assert "[/b][red]:cat: 뷁\\" in STYLE.sub("", shown)
    assert not re.search("\x1b]|\x07|\x9b", shown)


def test_perplexity_keeps_a_long_name_whole(trained):
    path = Path("[red] a name that is long enough to squeeze the figures beside it.txt")
    path.write_text("emma\n" * 1000)
    shown = on_terminal("perplexity", "-m", trained("names"), path)
    assert path.name in shown
    assert re.search(r"1,000 +5,000", shown)
    assert widest(shown) <= 80


def test_score_says_that_it_waits_for_the_keyboard(trained):
    shown = on_terminal("score", "-m", trained("names"), typed="emma\n\x04")
    assert "Waiting for lines" in shown
    assert re.search(r"-\d+\.\d+ .* emma", STYLE.sub("", shown))
