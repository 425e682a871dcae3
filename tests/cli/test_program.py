"""What every command does alike: its help, its flags, its streams and its progress."""

import errno
import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

import charlm
from charlm.cli import console, meter
from charlm.cli.app import COMMANDS, build_app
from charlm.errors import OptionError
from charlm.text import files, progress

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell and signals")


def invoke(*arguments, stdin=None):
    """A command in this process."""
    app = build_app([name for name in arguments[:1] if name in COMMANDS] or COMMANDS)
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_help_lists_each_command_once_and_cuts_nothing():
    listing = invoke("--help").stdout.partition("Make a model:")[2]
    assert [line.split()[0] for line in listing.splitlines() if line[:2] == "  " and line[2] != " "] == list(COMMANDS)
    assert "..." not in listing


@pytest.mark.parametrize(
    "name", [name for name in COMMANDS if name not in ("train", "audit", "compare", "classify", "gradients")]
)
def test_a_second_model_is_refused_where_one_is_taken(name):
    with pytest.raises(OptionError, match="--model is given 2 times"):
        invoke(name, "-m", "a", "--model=b")


@pytest.mark.parametrize(
    "usage",
    ["train --init", "train --valid", "compare --valid", "filter --against", "score -f", "tag -f", "classify -f"],
)
def test_a_second_file_is_refused_where_one_is_taken(usage):
    name, flag = usage.split()
    with pytest.raises(OptionError, match="given 2 times"):
        invoke(name, flag, "a", flag, "b")


@pytest.mark.parametrize(("name", "text"), [("classify", "emma"), ("gradients", "-")])
def test_a_second_model_is_used_where_several_are_taken(name, text, cli, trained):
    models = ["-m", trained("names"), "-m", trained("korean")]
    printed = cli(name, text, *models, "--json", stdin="emma and ava\n" * 200).stdout
    assert "names" in printed and "korean" in printed


def test_a_closed_pipe_on_windows_is_quiet(cli, trained, monkeypatch):
    def write(*arguments, **keywords):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(console, "write", write)
    assert "Invalid argument" in cli("sample", "-m", trained("names"), status=1).stderr
    monkeypatch.setattr(console, "ON_WINDOWS", True)
    assert cli("sample", "-m", trained("names"), status=1).stderr == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sample", "-n", -1], "^-n must be at least 0"),
        (["next", "-k", -1], "^-k must be at least 0"),
        (["sample", "-t", -1], "^--temperature must"),
        (["sample", "-n", "9" * 400], "^-n cannot be a number of over 60 digits"),
        (["train", "x", "--steps", "9" * 400], "^--steps .* over 60 digits"),
        (["train", "x", "--time", "9" * 400], "^--time "),
        (["filter", "--keep", "0." + "0" * 5000 + "1%"], "^--keep cannot be"),
    ],
    ids=range(7),
)
def test_a_wrong_number_is_refused_under_its_real_flag(arguments, message):
    with pytest.raises(OptionError, match=message) as refusal:
        invoke(*arguments)
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize("keyword", ["n", "top_k", "temperature", "seed"])
def test_a_huge_number_is_refused_in_python(keyword, trained):
    with pytest.raises(OptionError, match="over 60 digits"):
        charlm.load(trained("names")).sample(**{keyword: 10**5000})


def test_on_windows_only_paths_are_expanded(trained, monkeypatch):
    monkeypatch.setattr(console, "ON_WINDOWS", True)
    monkeypatch.setenv("MODELS", str(trained("names").parent))
    for name in ("b.txt", "a.txt", "[a].md"):
        Path(name).write_text("emma\n")
    model = "$MODELS/*.safetensors"
    measured = objects(invoke("perplexity", "*.txt", "[a].m?", "-m", model, "--json"))
    assert [each["file"] for each in measured] == ["a.txt", "b.txt", "[a].md"]
    texts = ["*.txt", "$MODELS", "100%%", "~"]
    assert [each["text"] for each in objects(invoke("score", *texts, "-m", model, "--json"))] == texts
    with pytest.raises(OptionError, match="matches 2 files"):
        invoke("score", "-f", "*.txt", "-m", model)


@POSIX
def test_a_path_is_quoted_for_the_shell():
    path = "내 글/it's $HOME"
    echoed = subprocess.run(["sh", "-c", f"printf %s {console.shell_quoted(path)}"], capture_output=True, check=True)
    assert echoed.stdout.decode() == path
    assert console.shell_quoted(r"checkpoints\names.safetensors", windows=True) == r"checkpoints\names.safetensors"
    assert console.shell_quoted(r"C:\My files\a", windows=True) == r'"C:\My files\a"'


@POSIX
def test_closed_streams_give_no_traceback_and_no_note_on_stdout(trained):
    def run(closing):
        command = [sys.executable, "-m", "charlm", "score", "-m", trained("names"), "Ω"]
        return subprocess.run(["sh", "-c", f'"$@" {closing}', "sh", *command], capture_output=True, encoding="utf-8")

    done = run("2>&- <&-")
    assert (done.returncode, done.stdout.count("\n"), done.stdout[-3:]) == (0, 1, "\tΩ\n")
    done = run(">&-")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "stdout is closed" in done.stderr


@POSIX
def test_ctrl_c_inside_the_first_heavy_import_exits_quietly():
    Path("numpy.py").write_text(f"import os, time\nos.kill(os.getpid(), {signal.SIGINT.value})\ntime.sleep(60)\n")
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import charlm.__main__"
    done = subprocess.run([sys.executable, "-c", start, "sample"], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")


def test_a_score_carries_the_other_fields_of_its_row(trained):
    flags = ["score", "-m", trained("names"), "--column", "name", "--json"]
    results = objects(invoke(*flags, stdin='id,name,text\n007,emma,"a, b"\n8,\n'))
    assert [(each["text"], each["record"]) for each in results] == [
        ("emma", {"id": "007", "text": "a, b"}),
        ("", {"id": "8", "text": ""}),
    ]
    line = '{"name": "ava", "tags": [1, {"a": null}], "x": NaN, "half": "\\ud83d"}'
    [result] = objects(invoke(*flags, "--tokens", stdin=line))
    assert result["record"] == {"tags": [1, {"a": None}], "x": None, "half": "\ud83d"}
    assert "record" not in objects(invoke("score", "-m", trained("names"), "--json", "emma"))[0]


@pytest.mark.parametrize(
    "command", [["score", "-f"], ["perplexity"], ["filter", "--keep=100%"], ["filter", "--max-bits=99"]]
)
def test_skipped_records_are_counted_and_change_no_other_result(command, trained):
    arguments = [*command, "names.jsonl", "-m", trained("names"), "--column=name"]
    Path("names.jsonl").write_text('{"name": "emma"}\n{"name": "ava"}\n')
    expected = invoke(*arguments).stdout
    Path("names.jsonl").write_text('{"name": "emma"}\n{"name": "ol\n{"id": 3}\n{"name": "ava"}\n')
    done = invoke(*arguments, "--skip-bad")
    assert done.stdout == expected
    assert done.stderr.count("Skipped 2 records that cannot be read. The first: names.jsonl, line 2") == 1


class Screen(io.StringIO):
    def isatty(self):
        return True

    def lines(self):
        """What is left on each line, after carriage returns have drawn over it."""
        shown = []
        for written in self.getvalue().split("\n"):
            line = ""
            for part in written.split("\r"):
                line = part + line[len(part) :]
            shown.append(line.rstrip())
        return shown


def test_progress_comes_after_a_delay_and_leaves_no_trace(monkeypatch):
    screen = Screen()
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(files, "_READ_BYTES", 2**16)
    Path("names.txt").write_bytes(b"ava\n" * 2**16)
    with progress.watched() as reading:
        monkeypatch.setattr(meter, "DELAY_SECONDS", 600)
        with meter.shown(reading):
            console.write("quick\n")
        assert screen.getvalue() == "quick\n"

        monkeypatch.setattr(meter, "DELAY_SECONDS", 0)
        with meter.shown(reading):
            batches = files.read_lines("names.txt", files.Reading())
            for expected in ("reading names.txt", *[r"\d%  [\d,]+ lines  reading names.txt"] * 2):
                next(batches)
                deadline = time.monotonic() + 60
                while not re.search(expected, screen.lines()[-1]) and time.monotonic() < deadline:
                    time.sleep(0.01)
                assert re.search(expected, screen.lines()[-1])
                console.write("ava\n")
    assert screen.lines() == ["quick", "ava", "ava", "ava", ""]
