"""Tagged sentences, in files as people save them."""

import gzip
import json
from pathlib import Path

import pytest

from charlm import CharlmError
from charlm.text.files import Reading
from charlm.text.tagged import paired_with_tags, read_tagged

SENTENCES = [(["#", "1", "café"], ["SYM", "NUM", "NOUN"]), (["#fun", "#", "{"], ["X", "SYM", "PUNCT"])]


def columns(row, between="\n"):
    blocks = (
        "".join(row.format(n, *pair) + "\n" for n, pair in enumerate(zip(*each, strict=True), 1)) for each in SENTENCES
    )
    return between.join(blocks)


def read(content, label_column=None, name="data", **reading):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_tagged(name, Reading(**reading), label_column))


CONLLU = "{0}\t{1}\t_\t{2}\tfine\t_\t0\troot\t_\t_"
FORMS = {
    "tabs": columns("{1}\t{2}"),
    "spaces": columns("{1} {2}"),
    "aligned": columns("{1:8} - {2}  "),
    "trailing tabs": columns("{1}\t{2}\t"),
    "a tab between sentences": columns("{1}\t{2}", between="\t\n"),
    "many empty lines": "\n \n" + columns("{1}\t{2}", between="\n\n\n") + "\n\n",
    "no last line end": columns("{1}\t{2}").rstrip(),
    "crlf and a byte order mark": "\ufeff" + columns("{1}\t{2}").replace("\n", "\r\n"),
    "decomposed": columns("{1}\t{2}").replace("é", "e\u0301"),
    "documents": "-DOCSTART- -X- O\n\n" + columns("{1} - {2}", between="\n-DOCSTART-\n\n"),
    "comments and tabs": "# a corpus\n#\n" + columns("{1}\t{2}", between="\n# text = a\tb\n#note\n"),
    "comments and spaces": "# newdoc\n" + columns("{1} {2}", between="\n# sent_id = 2\n# newpar\n"),
    "conllu": "# sent_id = 1\n1-2\t#1\t_\t_\t_\t_\t_\t_\t_\t_\n"
    + columns(CONLLU, between=CONLLU.format("3.1", "is", "AUX") + "\n\n# text = #fun\n"),
    "json": "\n".join(json.dumps({"id": 1, "tokens": tokens, "tags": tags}) for tokens, tags in [*SENTENCES, ([], [])]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_sentences(form):
    assert read(FORMS[form]) == SENTENCES


def test_columns_are_chosen_by_number_or_by_name():
    assert read(columns("{0}\t{1}\t{2}\tmore"), "3", column="2") == SENTENCES
    assert read(columns("{2} {1}"), "1", column="2") == SENTENCES
    assert read(FORMS["conllu"], "5")[0].tags == ["fine"] * 3
    assert read('{"words": ["a", "b"], "ner": [0, 3]}', "ner", column="words") == [(["a", "b"], ["0", "3"])]
    assert read(gzip.compress(FORMS["conllu"].encode()), name="data.gz") == SENTENCES


def test_tokens_may_hold_spaces_between_tabs():
    assert read("New York\tB-LOC\n\u3000\tO\n{\tO\n") == [(["New York", " ", "{"], ["B-LOC", "O", "O"])]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a\tX\n\nb\tY\nc\n", {}, "line 4: 1 column between tabs, but line 1 has 2"),
        ("a\tX\nb\t\n", {}, "line 2: 1 column"),
        ("a\tX\n\tY\n", {}, "line 2: the token or the tag is empty"),
        ("# note\na X\nNew York Y\n", {}, "line 3: 3 columns between spaces, but line 2 has 2"),
        ("a\tX\n#\n", {}, "line 2: 1 column"),
        ("\nword,tag\n", {}, "line 2: expected a token and its tag"),
        ('\n{"tokens": ["a"], "tags": []}', {}, "line 2: 1 tokens, but 0 tags"),
        ('{"tokens": ["a"], "tags": [null]}', {}, "line 1: token 1 has an empty tag"),
        ('{"tokens": ["a"], "ner": ["X"]}', {}, "no column 'tags'"),
        ("a\tX\n", {"label_column": "3"}, "--label-column cannot be '3'.* from 1 to 2"),
        ("a\tX\n", {"column": "word"}, "--column cannot be 'word'"),
        ("a\tX\n", {"column": "2"}, "cannot be both"),
    ],
)
def test_faults_are_refused_with_their_place(content, flags, message):
    with pytest.raises(CharlmError, match=message):
        read(content, **flags)


def test_skip_bad_drops_the_whole_sentence():
    with pytest.warns(UserWarning, match="Skipped 1 record"):
        assert read(columns("{1}\t{2}", between="\na\tX\nragged\n\n"), skip_bad=True) == SENTENCES


def test_lists_from_python():
    assert list(paired_with_tags(["a b", ("c",)], [["X", "Y"], "Z"])) == [(["a", "b"], ["X", "Y"]), (["c"], ["Z"])]
    for texts, tags in [(["a"], []), (["a b"], ["X"]), ([["a"]], [[1]]), ([3], ["X"])]:
        with pytest.raises(CharlmError, match="Sentence 1"):
            list(paired_with_tags(texts, tags))
