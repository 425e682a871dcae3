"""Text as people really save it gives the same result as a clean file, and what is not text is refused."""

import bz2
import gzip
import json
import lzma
import os
import shutil
import threading
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from conftest import CORPORA, TINY

import charlm
from charlm import limits
from charlm.text import files
from charlm.text.files import Reading

KINDS = ["char", "word", "sentencepiece"]
LINES = (CORPORA / "korean.txt").read_text(encoding="utf-8").split("\n")[:60]
CLEAN = "".join(f"{line}\n" for line in LINES)
PLAY = "".join(f"{LINES[index]}\n  {LINES[index + 1]}\n\n" for index in range(0, 60, 2))
MARKUP = ["[/b] and [red]", "<s> </s> <unk>", "%s {0} 100%", "a\ttab \u2581 mark", "\x1b[31mred\x07"]

# Each gives the bytes of a text, and the encoding to name.
SAVED_AS = {
    "BOM": lambda text: (text.encode("utf-8-sig"), "utf-8"),
    "joined files with BOMs": lambda text: (text.replace("\n", "\n\ufeff").encode(), "utf-8"),
    "CRLF": lambda text: (text.replace("\n", "\r\n").encode(), "utf-8"),
    "CR": lambda text: (text.replace("\n", "\r").encode(), "utf-8"),
    "no final newline": lambda text: (text.rstrip().encode(), "utf-8"),
    "trailing spaces": lambda text: (text.replace("\n", " \t\u00a0\n").encode(), "utf-8"),
    "empty rows": lambda text: (("\n \n" + text.replace("\n\n", "\n\n\n") + "\n\n").encode(), "utf-8"),
    "NFD": lambda text: (unicodedata.normalize("NFD", text).encode(), "utf-8"),
    "CP949": lambda text: (text.encode("cp949"), "cp949"),
    "UTF-16": lambda text: (text.replace("\n", "\r\n").encode("utf-16"), "utf-16"),
    "UTF-16 with no BOM": lambda text: (text.encode("utf-16-be"), "utf-16-be"),
}


def written(name, data):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def sequences(path, unit="line", **reading):
    return [text for batch in files.read_sequences(path, Reading(**reading), unit) for text in batch]


def outcome(path, **options):
    """The weights, corpus facts and score that a file gives."""
    model = charlm.train(path, steps=2, **TINY, **options)
    model.save("model.safetensors")
    score = model.perplexity(path, encoding=options.get("encoding", "utf-8"))
    return safetensors.numpy.load_file("model.safetensors"), model.info()["corpus"], round(score.log_prob, 6)


@pytest.mark.parametrize("read_bytes", [3, 2**18])
@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_to_save_gives_the_same_sequences(way, read_bytes, monkeypatch):
    monkeypatch.setattr(files, "_READ_BYTES", read_bytes)
    for text, unit, joint in [(CLEAN, "line", "\n"), (PLAY, "paragraph", "\n\n")]:
        data, encoding = SAVED_AS[way](text)
        assert sequences(written("saved.txt", data), unit, encoding=encoding) == text.split(joint)[:-1]


@pytest.mark.parametrize("text", [CLEAN, PLAY], ids=["list", "play"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_messy_file_gives_the_same_weights_and_scores(kind, text):
    clean = outcome(written("clean.txt", text), tokenizer=kind)
    strays = text.replace("\n", "\n\n", 3) if text is CLEAN else text
    messy = "\ufeff\r" + unicodedata.normalize("NFD", strays).replace("\n", "  \r\n").rstrip()
    np.testing.assert_equal(outcome(written("messy.txt", messy), tokenizer=kind), clean)
    np.testing.assert_equal(outcome(written("old.txt", text.encode("cp949")), tokenizer=kind, encoding="cp949"), clean)


@pytest.mark.parametrize("kind", KINDS)
def test_arguments_take_the_same_form_as_files(kind, trained):
    model = charlm.load(trained("korean", tokenizer=kind, steps=60))
    assert model.score("\ufeff" + unicodedata.normalize("NFD", LINES[0]) + " \r\n") == model.score(LINES[0])
    assert model.score(" Ab").text == " Ab"


@pytest.mark.parametrize(
    ("text", "encoding", "line"),
    [("a\nb\n한글\n", "cp949", 3), ("a\r\ncafé\r\n", "cp1252", 2), ("ab\n", "utf-16", 1), ("ab\n", "utf-16-le", 1)],
)
def test_another_encoding_is_refused_until_it_is_named(text, encoding, line):
    path = written("legacy.txt", text.encode(encoding))
    with pytest.raises(charlm.CharlmError, match=rf"legacy\.txt, line {line}: .*--encoding"):
        charlm.train(path)
    assert sequences(path, encoding=encoding) == text.split()


def test_results_before_a_bad_byte_stand(cli, trained):
    model, stream = trained("names"), b"emma\n" * 20_000 + b"ol\xffivia\nava\n"
    done = cli("score", "-m", model, stdin=stream, status=1)
    assert done.stdout.count("\temma\n") == done.stdout.count("\n") == 20_000
    assert "stdin, line 20001" in done.stderr
    done = cli("score", "-m", model, "--encoding-errors", "replace", stdin=stream[-17:])
    assert [line.split("\t")[1] for line in done.stdout.splitlines()] == ["emma", "ol\ufffdivia", "ava"]


def test_only_line_feeds_and_carriage_returns_end_a_line(cli, trained):
    line = "a\u2028b\x85c\fd\x0be\x1cf\u2029g"
    path = written("odd.txt", f"{line}\n")
    facts = charlm.train(path, steps=0, **TINY).info()["corpus"]
    assert (facts["sequences"], facts["longest"]) == (1, len(line))
    [answer] = cli("score", "-m", trained("names"), "-f", path, "--json").stdout.splitlines()
    assert json.loads(answer)["text"] == line


def test_a_folder_is_read_in_order_without_hidden_entries():
    for name, text in {"b.txt": "b", "a/2.txt": "a2", "a/1.txt": "a1", ".DS_Store": "\0", ".git/HEAD": "x"}.items():
        written(f"내 글/{name}", text)
    written("내 글/c c.txt.gz", gzip.compress("한\n글".encode()))
    assert sequences("내 글") == ["a1", "a2", "b", "한", "글"]
    assert sequences("내 글", "paragraph") == ["a1", "a2", "b", "한\n글"]


def test_a_folder_is_read_without_models_and_the_system_s_files(trained):
    for name in ("Thumbs.db", "a/desktop.ini", "__MACOSX/a.txt", "~$draft.docx", "a/m.onnx", "a/.m.safetensors.lock"):
        written(name, b"\0\1")
    for name in ("a/m.safetensors", "a/m.safetensors.resume", "my model", "my model.resume"):
        shutil.copy(trained("names"), name)
    written("a/text.txt", "emma")
    written("-", "ava")
    assert sequences(".") == ["ava", "emma"]


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text_is_read_under_any_name(suffix, library):
    data = library.compress(CLEAN.encode())
    for name in (f"text.{suffix}", "text.txt", "TEXT.GZ"):
        assert sequences(written(name, data)) == LINES
    for damaged in (data[:-30], data[:40] + data[60:]):
        with pytest.raises(charlm.CharlmError, match=r"Cannot read cut\.txt"):
            sequences(written("cut.txt", damaged), encoding_errors="replace")


@pytest.mark.parametrize(("form", "message"), [("zip", "compressed with zip"), ("gztar", "a tar archive")])
def test_an_archive_is_refused_as_one(form, message):
    written("folder/a.txt", CLEAN)
    with pytest.raises(charlm.CharlmError, match=f"{message}.*Unpack"):
        sequences(shutil.make_archive("archive", form, "folder"), encoding_errors="replace")


@pytest.mark.parametrize(("data", "encoding"), [(b"a\nb\0c\nd", "utf-8"), (b"a\nb+2AA-c\nd", "utf-7")])
def test_a_zero_byte_or_a_lone_surrogate_is_a_bad_byte(data, encoding):
    path = written("stray.txt", data)
    assert sequences(path, encoding=encoding, encoding_errors="replace") == ["a", "b\ufffdc", "d"]
    assert sequences(path, encoding=encoding, encoding_errors="ignore") == ["a", "bc", "d"]
    with pytest.raises(charlm.CharlmError, match=r"line 2: .*--encoding-errors replace"):
        sequences(path, encoding=encoding)


def test_replacing_bad_bytes_does_not_make_text_of_utf_16():
    with pytest.raises(charlm.CharlmError, match="--encoding utf-16"):
        sequences(written("wide.txt", CLEAN.encode("utf-16")), encoding_errors="replace")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("kind", KINDS)
def test_several_sources_train_as_one_file(kind):
    parts = ["\n".join(LINES[start : start + 5]) for start in range(0, 60, 5)]
    for index, part in enumerate(parts[2:]):
        written(f"내 글/part {index}.txt", part)
    os.mkfifo("pipe")
    threading.Thread(target=written, args=("pipe", parts[1]), daemon=True).start()
    sources = [written("first.txt.gz", gzip.compress(parts[0].encode())), "pipe", "내 글"]
    apart, whole = (charlm.train(paths, tokenizer=kind, steps=2, **TINY) for paths in (sources, written("all", CLEAN)))
    assert apart.info()["corpus"] == whole.info()["corpus"]
    assert apart.score(LINES) == whole.score(LINES)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("missing.txt", None, "missing.txt: No such file"),
        ("empty.txt", b"", "empty"),
        ("blank.txt", "\ufeff \r\n\t\n\u3000".encode(), "whitespace"),
        ("folder/.hidden", b"text", "empty"),
        ("array.bin", np.arange(100).tobytes(), "array.bin, line 1: .*binary"),
        ("image.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "image.png is a picture"),
        ("cut.gz", gzip.compress(CLEAN.encode())[:-30], "Cannot read cut.gz"),
        ("plain.gz", b"text", "Cannot read plain.gz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("kind", KINDS)
def test_what_is_no_corpus_is_refused(kind, name, data, message):
    if data is not None:
        written(name, data)
    with pytest.raises(charlm.CharlmError, match=message):
        charlm.train(name.split("/")[0], tokenizer=kind, output="out/model.safetensors")
    assert not Path("out").exists()


def test_a_sequence_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "SEQUENCE_CHARACTERS", 100)
    monkeypatch.setattr(files, "_READ_BYTES", 16)
    with pytest.raises(charlm.CharlmError, match=r"line 2: .*limit of 100"):
        sequences(written("long.txt", "a\n" + "b" * 101))
    with pytest.raises(charlm.CharlmError, match="--unit line"):
        sequences(written("long.txt", "a\n" * 100), "paragraph")


@pytest.mark.parametrize("kind", KINDS)
def test_markup_and_escapes_stay_text(kind, cli):
    model = charlm.train(texts=MARKUP * 2, tokenizer=kind, vocab_size=999, steps=0, output="[red].safetensors", **TINY)
    assert not any(score.unknown for score in model.score(MARKUP))
    printed = cli("score", "-m", "[red].safetensors", *MARKUP).stdout
    assert [line.split("\t", 1)[1] for line in printed.splitlines()] == MARKUP
    printed = cli("score", "-m", "[red].safetensors", "--json", *MARKUP).stdout
    assert [json.loads(line)["text"] for line in printed.splitlines()] == MARKUP


def test_markup_stays_text_in_errors(cli):
    assert "[/b]%s\\x1b" in cli("train", "[/b]%s\x1b", status=1).stderr
    assert "[/b]%s" in cli("train", "x", "--cell", "[/b]%s", status=2).stderr


@pytest.mark.parametrize(
    "env",
    [{"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "cp1252"}],
    ids=["LANG=C", "redirected on Windows"],
)
def test_korean_is_utf8_in_any_locale(env, cli, trained):
    path = trained("korean", tokenizer="char", steps=60)
    expected = f"\t{LINES[0]}\n"
    assert cli("score", "-m", path, LINES[0], env=env).stdout.endswith(expected)
    assert cli("score", "-m", path, stdin=LINES[0], env=env).stdout.endswith(expected)
    done = cli("perplexity", "-m", path, written("한글.txt", "뷁"), "--json", env=env)
    assert json.loads(done.stdout)["file"] == "한글.txt"
    assert "'뷁'" in done.stderr
