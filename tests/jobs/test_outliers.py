"""outliers: that p is calibrated, that the odd part is found in the line as written, and how input is read."""

import json
import os
import random
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from conftest import CORPORA, TINY

import charlm
from charlm.cli import console
from charlm.jobs.outliers import outliers
from charlm.kinds.language.calibration import Calibration, Surprisals
from charlm.storage import container

FORMATS = Path(__file__).parent.parent / "formats"
NAMES = (CORPORA / "names.txt").read_text("utf-8").split()
JUNK = ["xqzzkt", "<td>anna</td>", "qwrtpsdf", "zzzzxxq"]
LOG = TINY | {"steps": 250, "lr": 0.02, "recall": True, "unit": "line", "strip": r"^\S+ "}
ODD = "03-09 job 512 was burnt by rule 4"


def log(count, seed, month="03"):
    number = random.Random(seed).randint
    events = (
        lambda: f"job {number(100, 999)} was moved by rule {number(1, 9)}",
        lambda: f"café {number(10, 99)} took {number(100, 999)} ms to open",
    )
    return [f"{month}-{number(10, 28)} {events[number(0, 1)]()}" for _ in range(count)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.safetensors"
    charlm.train(texts=log(1500, 1), **LOG).save(path)
    return path


@pytest.fixture(scope="module")
def names_model():
    return charlm.train(texts=NAMES + JUNK * 2, recall=True, steps=200, **TINY)


def marked(outlier):
    return outlier.text[outlier.start : outlier.end]


def synthetic(lines, seed, scale=1.0):
    """Lines whose surprisals are exponential, as if a model had read them."""
    draw = np.random.default_rng(seed)
    return [
        Surprisals("a" * length, draw.exponential(1.4 * scale, length), np.full(length, 2.0), False)
        for length in draw.integers(5, 120, lines)
    ]


def p_values(calibration, lines):
    return np.array([calibration.p_value(calibration.judge(line)[0]) for line in lines])


@pytest.mark.parametrize("learnt", [1.0, 0.8], ids=["as new", "overfitted"])
def test_p_is_uniform_for_short_lines_and_long(learnt):
    calibration, new = Calibration.fit(synthetic(2000, 1, learnt), synthetic(300, 3)), synthetic(4000, 2)
    p, is_short = p_values(calibration, new), np.array([len(line.text) < 60 for line in new])
    assert [(p <= rate).mean() / rate for rate in (0.5, 0.1)] == pytest.approx([1, 1], abs=0.35)
    assert all(0.003 < (p[half] <= 0.01).mean() < 0.02 for half in (is_short, ~is_short))


def test_junk_in_the_sample_ranks_first_whatever_its_length():
    ordinary, junk = synthetic(950, 1), synthetic(50, 2, scale=3)
    calibration = Calibration.fit(ordinary + junk, [])
    assert (p_values(calibration, junk + ordinary).argsort()[:50] < 50).mean() > 0.85


def test_a_new_hash_is_ordinary_where_the_corpus_hashes_were_learnt_by_heart():
    def line(*hash_surprisals):
        surprisal = np.array([0.01] * 30 + [*hash_surprisals])
        return Surprisals("a" * len(surprisal), surprisal, np.where(surprisal > 0.01, 2.9, 0.05), False)

    assert p_values(Calibration.fit([line(2, 3, 2, 1)] * 100, []), [line(3, 6, 5, 3)]) > 0.5


def test_a_rare_symbol_is_odd_though_the_model_foresaw_it():
    ordinary = [line._replace(text=line.text[1:] + ",") for line in synthetic(500, 1)]
    texts = "<b>" * 6 + "ab", "a," * 10, "कि" * 10
    lines = [Surprisals(text, np.full(20, 0.5), np.full(20, 2.0), False) for text in texts]
    markup, commas, vowel_signs = p_values(Calibration.fit(ordinary, []), lines)
    assert markup < 0.001 and commas == vowel_signs > 0.5


@pytest.mark.parametrize("tokenizer", ["char", "word", "sentencepiece"])
def test_a_wrong_word_comes_first_and_is_marked(model, tokenizer):
    if tokenizer != "char":
        model = charlm.train(texts=log(1500, 1), tokenizer=tokenizer, **LOG | {"steps": 120})
    lines = [*log(200, 2), ODD, "03-09 café 12 took 100 ms to 닫기", *log(200, 3)]
    first, second = sorted(outliers(model, lines, k=2), key=lambda each: each.line)
    assert (first.line, first.text, second.line) == (201, ODD, 202)
    assert marked(first) == "burnt" and marked(second) == "닫기"
    assert max(first.p, second.p) < 0.01


def test_no_result_depends_on_the_stripped_part_or_on_other_lines(model):
    march, april = (list(outliers(model, [*log(50, 2, month), ODD], rate=1)) for month in ("03", "04"))
    assert [(each.p, marked(each)) for each in march] == [(each.p, marked(each)) for each in april]
    assert [next(outliers(model, [each.text], rate=1)).p for each in march] == [each.p for each in march]


@pytest.mark.parametrize(
    "written",
    ["03-09 café 12 took 100 ms to burn", "\ufeffburn café 12 took 100 ms to burn  ", "ms café 12 took 100 ms to burn"],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_the_part_counts_code_points_of_the_line_as_written(model, written, form):
    written = unicodedata.normalize(form, written)
    (found,) = outliers(model, [written])
    assert (found.text, found.start, found.end) == (written, written.rindex("burn"), written.rindex("burn") + 4)


def test_a_line_of_the_corpus_is_judged_as_if_new(names_model):
    assert {each.text for each in outliers(names_model, NAMES + JUNK, k=6)} >= set(JUNK)


def test_odd_spaces_at_the_start_are_marked(names_model):
    assert marked(next(outliers(names_model, ["  anna"], k=1))) == "  "


def test_the_command_lists_or_drops_lines_as_they_were_written(cli, model):
    lines = [f"{line}\r\n" for line in log(4, 2)]
    text = "".join([*lines[:2], "\n", ODD + "\r\n", *lines[2:]])
    for limit in ([], ["-k", 1]):
        assert cli("outliers", "-m", model, *limit, stdin=text).stdout == ODD + "\r\n"
        assert cli("outliers", "-m", model, *limit, "--drop", stdin=text).stdout == text.replace(ODD + "\r\n", "")
    rows = cli("outliers", "-m", model, "-k", 9, "--json", "--skip-bad", stdin=b"\xff\n" + text.encode()).stdout
    first, *others = map(json.loads, rows.splitlines())
    assert list(first) == ["line", "text", "start", "end", "p"] and (first["line"], first["text"]) == (5, ODD)
    assert sorted(each["line"] for each in others) == [2, 3, 6, 7]
    assert [each["p"] for each in others] == sorted(each["p"] for each in others)


def test_a_pipe_is_answered_before_it_ends(model):
    reading, writing = os.pipe()
    os.write(writing, f"{ODD}\n".encode())
    with os.fdopen(reading) as stdin, os.fdopen(writing), pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdin", stdin)
        assert next(outliers(model, "-")).text == ODD


def test_tables_keep_their_header_and_folders_name_the_file(cli, model):
    Path("logs").mkdir()
    Path("logs/1.csv").write_text(f'id,message\n1,{log(1, 2)[0]}\n"burnt\n2",{ODD}\n')
    Path("logs/2.csv").write_text(f"id,message\n3,{log(1, 3)[0]}\n")
    (found,) = outliers(model, "logs", column="message")
    assert (Path(found.file).name, found.line, found.start) == ("1.csv", 3, found.text.rindex("burnt"))
    kept = cli("outliers", "logs", "-m", model, "--column", "message", "--drop").stdout
    assert kept == f"id,message\n1,{log(1, 2)[0]}\n3,{log(1, 3)[0]}\n"


def test_the_part_of_a_json_record_takes_in_its_escapes(model):
    Path("log.jsonl").write_text(json.dumps({"at": "café", "text": "03-09 café 12 took 100 ms to 닫기"}))
    assert marked(next(outliers(model, "log.jsonl", column="text"))) == r"\ub2eb\uae30"


def test_a_terminal_highlights_the_part_and_obeys_nothing(cli, model, monkeypatch):
    monkeypatch.setattr(console, "on_terminal", lambda: True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = cli("outliers", "-m", model, stdin=ODD.replace("03-09", "\x1b[2J[b]")).stdout
    assert "\\x1b[2J[b] job 512 was \x1b[1;7" in shown and "\x1b[2J" not in shown


@pytest.mark.parametrize("options", [{"unit": "paragraph"}, {"unwrap": True}], ids=str)
def test_a_model_of_paragraphs_takes_any_of_their_lines_as_ordinary(options):
    def paragraphs(count, seed):
        return [f"BEGIN {number}\n{line[6:]}\nall done" for number, line in enumerate(log(count, seed), 100)]

    model = charlm.train(texts=paragraphs(600, 1), **LOG | {"strip": None, "unit": None} | options)
    Path("new.txt").write_text(text := "\n\n".join(paragraphs(30, 2)) + f"\n\nBEGIN 200\n{ODD[6:]}\nall done\n")
    *_, found = listed = list(outliers(model, "new.txt", rate=0.003))
    assert len(listed) < 3 and "burnt" in marked(found)
    assert found.line == (121 if "unwrap" in options else 122) and found.text in text


def test_labels_and_the_model_alone_have_their_own_figures():
    lines = log(1000, 1)
    charlm.train(texts=lines, labels=[line.split()[1] for line in lines], output="m", **LOG)
    alone = charlm.load(shutil.copy("m", "alone"))
    assert alone.stored.calibrations["alone"] != alone.stored.calibrations["with_corpus"]
    for model in ("m", alone):
        assert [each.text for each in outliers(model, [*log(100, 2), ODD], rate=0.0003)] == [ODD]


def test_an_older_model_is_calibrated_from_its_index_or_says_what_to_run(model, names_model):
    for name, source in {"old names": names_model, "old log": charlm.load(model)}.items():
        source.save(name, with_corpus=True)
        del (contents := container.read(Path(name))).sections["outliers"]
        container.write(Path(name), contents)
    assert [each.text for each in outliers("old names", ["marisol", "x0q_z9#kt", "elowen"])] == ["x0q_z9#kt"]
    for old in ("old log", FORMATS / "2" / "sentencepiece.safetensors"):
        with pytest.raises(charlm.CharlmError, match="--init MODEL --epochs 1"):
            outliers(old, ["a"])
    tuned = charlm.train(FORMATS / "2" / "corpus.txt", init=old, epochs=1, threads=1)
    assert next(outliers(tuned, ["the cat", "☃☃☃"], k=1)).line == 2


def test_a_corpus_that_holds_nothing_out_serves_only_if_its_lines_recur():
    with pytest.raises(charlm.CharlmError, match="too small"):
        outliers(charlm.train(texts=NAMES[:50], steps=5, **TINY), ["anna"])
    lines = ["service started", "service stopped", "disk checked"]
    model = charlm.train(texts=lines * 100, steps=60, lr=0.02, **TINY)
    assert model.info()["training"]["valid"] is None
    assert [each.line for each in outliers(model, [*lines, "disk started"], rate=0.01)] == [4]


@pytest.mark.parametrize(
    "change", [{"baselines": []}, {"quantiles": []}, {"overfit": "a"}, {"common_symbols": 1}], ids=str
)
def test_damaged_figures_are_refused(model, change):
    contents = container.read(model)
    contents.sections["outliers"]["alone"] |= change
    container.write(Path("m"), contents)
    with pytest.raises(charlm.CharlmError, match="damaged"):
        charlm.load("m")


@pytest.mark.parametrize("options", [{"k": 1, "rate": 0.1}, {"k": 0}, {"rate": 0}, {"rate": 2}, {"column": "a"}])
def test_a_wrong_option_is_refused(model, options):
    with pytest.raises(charlm.CharlmError, match=r"-k|--rate|column"):
        outliers(model, [ODD], **options)
