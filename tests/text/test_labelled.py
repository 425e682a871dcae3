import gzip
import json
import shlex
import unicodedata

import numpy as np
import pytest

from charlm.errors import CharlmError, OptionError
from charlm.text.labelled import LabelledReading, labelled_lists, read_labelled
from charlm.text.labels import JOINT, LabelCounts, labels_in

ROWS = [("so good, really", "좋음"), ("fine", "좋음"), ('a "dud"', "bad")]
COLUMNS = {"column": "text", "label_column": "mood"}


def rows_of(*paths, unit="line", **options):
    batches = read_labelled(paths, LabelledReading(**options), unit)
    return [row for batch in batches for row in zip(batch.texts, batch.labels, strict=True)]


def notes_on(path, known=(), **options):
    counts = LabelCounts()
    for batch in read_labelled([path], LabelledReading(**options)):
        counts.add(batch)
    return counts.finish(known)


@pytest.fixture
def written(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


def test_every_form_gives_the_same_rows(written):
    table = written(
        "a.csv", '\ufeffmood,id,text\r\n좋음,1,"so good,\r\nreally"\r\n좋음,2,fine\r\n,,\r\nbad,3,"a ""dud"""'
    )
    records = written("a.jsonl", "".join(json.dumps({"text": text, "mood": label}) + "\n" for text, label in ROWS))
    fasttext = written(
        "a.txt", '__label__좋음 so good, really\n\nfine __label__좋음\n__label__bad\ta "dud"\n__label__x\n'
    )
    good = written(unicodedata.normalize("NFD", "좋음.txt.gz"), gzip.compress(b"so good, really\n\nfine\n"))
    bad = written("bad.txt", 'a "dud"')
    assert rows_of(table, **COLUMNS) == rows_of(records, **COLUMNS) == rows_of(fasttext) == ROWS
    assert rows_of(good, bad, label_by_file=True) == ROWS
    [batch] = labelled_lists(*zip(*ROWS, (" ", ""), strict=True))
    assert list(zip(batch.texts, batch.labels, strict=True)) == ROWS


def test_a_folder_of_folders_is_labelled_by_subfolder(written, tmp_path):
    written("nested/v1.0/deep/1.txt", "one\ntwo\n\nthree")
    written("nested/v2/1.txt", "four")
    written("flat/elves.txt", "five")
    paragraphs = rows_of(tmp_path / "nested", tmp_path / "flat", label_by_file=True, unit="paragraph")
    assert paragraphs == [("one\ntwo", "v1.0"), ("three", "v1.0"), ("four", "v2"), ("five", "elves")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("text,mood\na,x\nb, \n", COLUMNS, "line 3: the row has text but no label"),
        ('{"text": "a", "mood": null}\n', COLUMNS, "line 1: the row has text but no label"),
        ("text,mood\na,x\nb,x\n", COLUMNS, "line 2: every text from here on has the one label 'x'"),
        ("text,mood\n" + "".join(f"a,{n}\n" for n in [*range(30), 0]), COLUMNS, "line 2: 31 texts .* look like ids"),
        ("".join(f"__label__{n // 2} a\n" for n in range(20_002)), {}, "line 20001: .* limit of 10,000 labels"),
        ("__label__x a\n__label__x __label__y b\n", {}, "line 2: several labels"),
        ("__label__x a\nb\n", {}, "line 2: text with no label. Start each line"),
        ("text,mood\na,x\n", {}, "line 1: text with no label.* for a table, add --column"),
        ("\n", {}, "empty"),
        ("text,mood\na,x\nb,#N/A\n", COLUMNS, "line 3: .* missing value '#N/A'"),
        ("text,mood\na,1\nb,2\nc,NA\n", COLUMNS, "line 4: .* missing value 'NA'"),
        ('{"text": "a", "mood": NaN}\n', COLUMNS, "line 1: .* missing value 'NaN'"),
        ('{"text": "a", "mood": ["x", "y"]}\n', COLUMNS, "line 1: several labels"),
        ("__label__x,__label__y,b\n", {}, "line 1: several labels"),
        ('version: "3.1"\nnlu:\n- intent: greet\n', {}, "Rasa's YAML"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals_name_the_line(written, text, options, message):
    with pytest.raises(CharlmError, match=message):
        notes_on(written("corpus", text), **options)


@pytest.mark.parametrize(
    "options",
    [{"column": "text"}, {"label_column": "mood"}, {"label_by_file": True, **COLUMNS}, COLUMNS | {"column": "mood"}],
)
def test_flags_that_name_no_one_form_are_refused(written, options):
    with pytest.raises(OptionError, match="--label-column"):
        rows_of(written("a.csv", "text,mood\na,x\n"), **options)


@pytest.mark.parametrize(
    ("labels", "message"), [(["x"], "labels ends first"), (["x", float("nan")], r"labels\[1\] is nan"), (7, "a list")]
)
def test_python_labels_are_strings_one_for_each_text(labels, message):
    with pytest.raises(CharlmError, match=message):
        list(labelled_lists(["a", "b"], labels))


def test_labels_are_kept_as_written_and_near_twins_get_a_note(written):
    table = written("a.csv", "text,mood\na,pos\nb,Pos\nc,pos \nd,007\n")
    assert [label for _, label in rows_of(table, **COLUMNS)] == ["pos", "Pos", "pos", "007"]
    [note] = notes_on(table, **COLUMNS)
    assert "'pos', 'Pos' differ only by letter case" in note


def test_one_label_is_enough_beside_a_models_own(written):
    assert notes_on(written("orcs.txt", "grish\n"), known=["elves"], label_by_file=True) == []


def test_equal_numbers_and_spaced_forms_are_one_label_and_a_repeated_header_is_none(written):
    table = written("a.csv", "text,mood\na,1.0\nb,1\nText,mood\nc,not\xa0bad\u200b\nd, not  bad\ne,3.10\nf,['x']\n")
    assert [label for _, label in rows_of(table, **COLUMNS)] == ["1", "1", "not bad", "not bad", "3.10", "x"]
    assert rows_of(written("a.jsonl", '{"text": "a", "mood": ["billing"]}'), **COLUMNS) == [("a", "billing")]
    [batch] = labelled_lists(["a", "b", "c", "d"], [1, np.int64(1), 2.0, True])
    assert batch.labels == ["1", "1", "2", "True"]


@pytest.mark.parametrize(
    "line",
    ["__label__x,so, so", '__label__x,"so, so"', "so, so,__label__x", '"__label__x","so, so"', "__label__x|so, so"],
)
def test_a_separator_ends_a_fasttext_label(written, line):
    assert rows_of(written("a.txt", line)) == [("so, so", "x")]


@pytest.mark.parametrize(
    "form",
    [
        lambda rows: [f"{label},{text}" for text, label in rows],
        lambda rows: ["id\tbody\tkind", *(f"{n}\t{text}\t{label}" for n, (text, label) in enumerate(rows))],
        lambda rows: ["sentence,intent", *map(",".join, rows)],
        lambda rows: [json.dumps({"the kind": label, "body": text}) for text, label in rows],
    ],
)
def test_the_flags_advised_for_a_table_read_all_of_it(written, form):
    rows = [(f"the door of flat {n} is jammed", ["keys", "noise"][n % 2]) for n in range(8)]
    table = written("table", "\n".join(form(rows)))
    with pytest.raises(CharlmError, match="looks like a table") as refusal:
        rows_of(table)
    _, text, _, label = shlex.split(str(refusal.value).rpartition(": ")[2])
    assert rows_of(table, column=text, label_column=label) == rows


def test_a_readme_is_no_label_and_a_split_tree_is_refused_with_its_command(written, tmp_path):
    for name in ("README.md", "train/README", "train/LICENSE", "train/pos/1", "train/neg/1", "test/pos/1"):
        written(f"my set/{name}", "text")
    with pytest.raises(CharlmError, match="not labels") as refusal:
        rows_of(tmp_path / "my set", label_by_file=True)
    advised = shlex.split(str(refusal.value).split("`")[1])[2]
    assert rows_of(advised, label_by_file=True) == [("text", "neg"), ("text", "pos")]
    written("my set/train/urls.txt", "text")
    with pytest.raises(CharlmError, match=r"urls\.txt is in none"):
        rows_of(advised, label_by_file=True)


def sets_of(path, **options):
    batches = read_labelled([path], LabelledReading(**options), may_be_several=True)
    return [labels_in(answer) for batch in batches for answer in batch.labels]


def test_every_form_gives_the_same_sets_of_labels(written):
    sets = [[], ["b"], ["1", "a b"]]
    records = "".join(json.dumps({"text": "t", "mood": each}) + "\n" for each in ([], "b", ["a  b", 1, 1.0]))
    assert sets_of(written("a.jsonl", records), **COLUMNS) == sets
    assert sets_of(written("a.csv", "text,mood\nt,[]\nt,['b']\nt,\"['a b', '1']\""), **COLUMNS) == sets
    assert sets_of(written("b.csv", "text,mood\nt,\nt,b|\nt,a b | 1"), label_separator="|", **COLUMNS) == sets
    assert sets_of(written("a.txt", "t\n__label__b t\n__label__c t __label__1")) == [[], ["b"], ["1", "c"]]
    [batch] = labelled_lists(["t"] * 3, [(), "b", {"a b", 1}], may_be_several=True)
    assert list(map(labels_in, batch.labels)) == sets


def test_text_needs_a_label_unless_some_text_however_late_has_several(written, monkeypatch):
    monkeypatch.setattr("charlm.text.files._READ_BYTES", 32)
    lines = "__label__a t\nbare\n" + "__label__b t\n" * 20
    assert sets_of(written("a.txt", lines + "__label__a __label__b t")) == [["a"], [], *[["b"]] * 20, ["a", "b"]]
    with pytest.raises(CharlmError, match="line 2: text with no label"):
        sets_of(written("a.txt", lines))
    with pytest.warns(UserWarning, match="Skipped 1 record"):
        assert sets_of(written("a.txt", lines), skip_bad=True) == [["a"], *[["b"]] * 20]
    with pytest.raises(CharlmError, match="line 1: text with no label"):
        sets_of(written("a.txt", "text,mood\nt,a\n"), label_separator=JOINT)


def test_one_hot_rows_are_refused_and_joined_labels_get_advice(written):
    with pytest.raises(CharlmError, match=r"line 1: .*one-hot"):
        sets_of(written("a.jsonl", '{"text": "t", "mood": [0, 1, 0]}'), **COLUMNS)
    for labels, advice in ((["a", "b", "a;b", "b;c"], "--label-separator ';'"), (["not bad", "very bad", "bad"], "")):
        counts = LabelCounts()
        counts.add(next(labelled_lists(labels, labels)))
        assert advice in counts.separator_advice() and bool(advice) == bool(counts.separator_advice())


@pytest.mark.parametrize(("unit", "expected"), [("line", [2, 3, 6]), ("paragraph", [2, 6])])
def test_a_labelled_file_knows_the_line_of_each_text(written, unit, expected):
    batches = read_labelled([written("a.txt", "\none\ntwo\n \n\nthree")], LabelledReading(label_by_file=True), unit)
    assert [line for batch in batches for line in batch.lines] == expected
