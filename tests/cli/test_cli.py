"""The commands as scripts see them: stdout, stderr, JSON keys, file names and exit statuses."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import CORPORA
from runs import RECORD, files
from typer.testing import CliRunner

import charlm
from charlm.cli.app import COMMANDS, build_app

SCORE_KEYS = {"log_prob", "unknown_log_prob", "tokens", "characters", "unknown", "perplexity", "bits_per_char"}
QUICK = ["--steps", "3", "--hidden", "16", "--threads", "1"]
NAMES = CORPORA / "names.txt"


@pytest.fixture
def train(cli):
    return lambda *arguments, **keywords: cli("train", *arguments, *QUICK, **keywords)


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_train_from_a_pipe_then_use_the_model(cli):
    done = cli("train", "-", *QUICK, stdin=NAMES.read_bytes())
    assert Path(done.stdout.strip()) == Path("checkpoints/stdin.safetensors")
    assert files("checkpoints") == [RECORD.name, "stdin.safetensors", "stdin.safetensors.corpus"]
    assert "\x1b" not in done.stderr
    for part in ("unit line", "parameters", "tokens/s", "bits/char", "Next: charlm sample -m"):
        assert part in done.stderr
    assert len(cli("sample").stdout.splitlines()) == 10


def test_train_names_its_output_after_the_corpus(train):
    Path("my names.v2.txt").write_text("emma\nava\n")
    paths = [train("my names.v2.txt", NAMES).stdout.strip() for _ in range(3)]
    assert [Path(path).name for path in paths] == [f"my names.v2{end}.safetensors" for end in ("", "-2", "-3")]


def test_an_existing_output_needs_overwrite(cli, train):
    Path("model").write_text("precious")
    assert "--overwrite" in cli("train", NAMES, "-o", "model", status=1).stderr
    assert Path("model").read_text() == "precious"
    train(NAMES, "-o", "model", "--overwrite")
    assert charlm.load("model").info()["training"]["steps"] == 3


def test_train_json(train):
    [result] = objects(train(NAMES, "--json", "--cell", "gru"))
    assert result.keys() == {"model", "cell", "parameters", "steps", "seconds", "valid"}
    assert (result["cell"], result["steps"], result["valid"].keys()) == ("gru", 3, SCORE_KEYS)
    assert result["parameters"] == charlm.load(result["model"]).info()["parameters"]
    small = train("-", "--json", stdin="emma\n")
    assert objects(small)[0]["valid"] is None
    assert "Nothing could be held out" in small.stderr


def test_the_default_model(cli, trained, monkeypatch):
    assert "charlm train" in cli("score", "emma", status=1).stderr
    Path("checkpoints").mkdir()
    for name, modified in {"a": 1, "b": 3, "c": 2}.items():
        os.utime(shutil.copy(trained("names"), f"checkpoints/{name}.safetensors"), (modified, modified))
    assert "b.safetensors" in cli("score", "emma").stderr
    monkeypatch.setenv("CHARLM_MODEL", "checkpoints/a.safetensors")
    assert "a.safetensors" in cli("score", "emma").stderr
    assert objects(cli("info", "--json", "-m", trained("names")))[0]["model"] == str(trained("names"))


def test_the_default_model_is_the_last_trained_of_a_fitting_kind(cli, train):
    def used(*command, status=0):
        return Path(cli(*command, status=status).stderr.splitlines()[0].removeprefix("Using ")).stem

    Path("words.txt").write_text("emma\nava\n")
    Path("pets.csv").write_text("text,pet\n" + "woof,dog\nmiaow,cat\n" * 3)
    pets = ["pets.csv", "--column=text", "--label-column=pet"]
    train("words.txt", "-o", "first.safetensors")
    assert not Path("checkpoints").exists()
    train(*pets, "--task=classifier")
    assert "charlm classify" in cli("sample", status=1).stderr
    train("words.txt")
    train("words.txt", "-o", "else where/new.safetensors")
    os.utime("checkpoints/words.safetensors", (2**32, 2**32))
    cli("train", NAMES, "--lr=1e38", "--steps=99", "--hidden=8", status=1)
    assert Path("checkpoints/names.safetensors").exists()
    with RECORD.open("a") as record:
        record.write('{"model": "cut sho\n')
    assert [used("sample"), used("info"), used("classify", "woof"), used("evaluate", *pets)] == ["new"] * 2 + [
        "pets"
    ] * 2

    train(*pets, "-o", "labelled.safetensors")
    assert used("classify", "woof") == "labelled"
    train(*pets, "--task=classifier")
    assert [used("info"), used("export", "-o", "pets.js"), used("score", "a")] == ["pets-2", "pets-2", "labelled"]
    Path("labelled.safetensors").write_text("damaged")
    assert used("sample", status=1) == "labelled"
    Path("labelled.safetensors").unlink()
    assert used("sample") == "new"


def test_no_other_output_replaces_a_model_or_its_files(cli, train, trained):
    Path("notes").mkdir()
    Path("notes/words.txt").write_text("emma\nava\n")
    train("notes", "-o", "own")
    for name in ("other.safetensors", "own.resume", "own.svg", "own.d.ts"):
        shutil.copy("own", name)
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for name in ("other.safetensors", "new.safetensors", "own", "own.corpus", "own.resume", "own.js"):
        for command in (["export"], ["inspect", "emma"])[: 1 if name == "own.js" else 2]:
            assert "names a model" in cli(*command, "-m", trained("names"), "-o", name, "--overwrite", status=1).stderr
    assert "names a model" in cli("compare", NAMES, "--plot", "own.svg", status=1).stderr
    for name in ("own.corpus", "own.resume", "notes/words.txt"):
        assert "Choose another -o" in train("notes", "-o", name, "--overwrite", status=1).stderr
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_score_answers_each_line_in_order(cli, trained):
    path, texts = trained("names"), ["zoe", "", "a", "zoe"]
    expected = [score.log_prob for score in charlm.load(path).score(texts)]
    rows = [line.split("\t") for line in cli("score", "-m", path, stdin="\n".join(texts)).stdout.splitlines()]
    assert [text for _, text in rows] == texts
    assert [float(figure) for figure, _ in rows] == pytest.approx(expected, abs=1e-5)


def test_score_json(cli, trained):
    [plain] = objects(cli("score", "-m", trained("names"), "--json", "ava"))
    assert plain.keys() == {"text", *SCORE_KEYS}
    assert plain == {key: getattr(charlm.load(trained("names")).score("ava"), key) for key in plain}
    empty, ava = objects(cli("score", "-m", trained("names"), "--json", "--tokens", "--no-eos", "", "ava"))
    assert (empty["tokens"], empty["perplexity"], empty["steps"]) == (0, None, [])
    assert [step["token"] for step in ava["steps"]] == list("ava")
    assert ava["log_prob"] == pytest.approx(sum(step["log_prob"] for step in ava["steps"]))


def test_score_paragraphs(cli, trained):
    done = cli("score", "-m", trained("names"), "--unit", "paragraph", "--json", stdin="a\nb\n\n\nc\n")
    assert [result["text"] for result in objects(done)] == ["a\nb", "c"]


def test_score_notes_unknown_text_once_and_refuses_a_file_as_text(cli, trained):
    done = cli("score", "-m", trained("names"), stdin="Emma\n" * 60_000)
    assert done.stderr.count("\n") == done.stderr.count("'E'") == 1
    Path("notes").write_text("emma\nava\n")
    assert "-f notes" in cli("score", "-m", trained("names"), "notes", status=1).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory use from /proc")
def test_score_is_a_coprocess_in_constant_memory(trained):
    command = [sys.executable, "-m", "charlm", "score", "-m", trained("names"), "--threads", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def peak_kib_after(rounds, lines):
            for number in range(rounds):
                process.stdin.write(f"emma{'abcdefghij'[number % 10]}\n".encode() * lines)
                process.stdin.flush()
                assert all(b"\temma" in process.stdout.readline() for _ in range(lines))
            return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])

        peak_kib_after(3, lines=1)
        # Keeping just the text of these lines would take 10 MiB.
        assert -peak_kib_after(10, lines=2000) + peak_kib_after(80, lines=2000) < 4096
    assert process.returncode == 0


def test_perplexity_gives_one_result_for_each_file(cli, trained):
    Path("empty.txt").touch()
    paths = [str(NAMES), "-", "empty.txt"]
    done = cli("perplexity", "-m", trained("names"), "--json", *paths, stdin="emma\n\nava")
    assert "empty.txt is empty" in done.stderr
    whole, piped, empty = objects(done)
    assert whole.keys() == {"file", "sequences", *SCORE_KEYS}
    assert [whole["file"], piped["file"], empty["file"]] == paths
    assert whole["log_prob"] == pytest.approx(charlm.load(trained("names")).perplexity(NAMES).log_prob)
    assert (piped["sequences"], piped["tokens"], empty["tokens"], empty["bits_per_char"]) == (2, 9, 0, None)
    done = cli("perplexity", "-m", trained("names"), NAMES, "missing.txt", status=1)
    assert f"\tsequences={whole['sequences']}\t" in done.stdout


def test_info(cli, trained):
    [info] = objects(cli("info", "-m", trained("names"), "--json"))
    assert info == {"model": str(trained("names")), **charlm.load(trained("names")).info()}
    assert (info["format_version"], info["architecture"]["hidden"], info["tokenizer"]["kind"]) == (3, 32, "char")
    shown = cli("info", "-m", trained("names")).stdout
    assert "hidden=32" in shown and "slots" not in shown
    assert info["curve"][-1]["step"] == info["training"]["steps"] == 150


@pytest.mark.parametrize(
    "arguments", [["train"], ["train", NAMES, "--lr", "nan"], ["score", "--colour"], ["perplexity"], ["dance"]]
)
def test_wrong_usage_exits_2(cli, arguments):
    done = cli(*arguments, status=2)
    assert (done.stdout, done.stderr.count("Error"), list(Path().iterdir())) == ("", 1, [])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_one_message(trained):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "charlm", "score", "-m", trained("names"), "emma"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: Cannot write the output: No space left on device.\n")


def test_version_and_help(cli):
    assert cli("--version").stdout.startswith(f"charlm {charlm.__version__} ")
    app = build_app()
    for name in COMMANDS:
        assert f"charlm {name}" in CliRunner().invoke(app, [name, "--help"]).stdout.partition("Example:")[2]


@pytest.mark.parametrize("kind", ["char", "word", "sentencepiece"])
def test_only_training_imports_torch(kind, trained):
    script = """
import sys
from charlm.cli.app import build_app
for arguments in (["sample"], ["score", "emma"], ["perplexity", "-"], ["info"], ["train", "--help"]):
    assert not build_app()(arguments, standalone_mode=False)
assert "torch" not in sys.modules
"""
    env = os.environ | {"CHARLM_MODEL": str(trained("korean", tokenizer=kind, steps=60)), "PYTHONUTF8": "1"}
    done = subprocess.run([sys.executable, "-c", script], input=b"emma", capture_output=True, env=env)
    assert done.returncode == 0, done.stderr
