"""Tagged sentences, in files as people save them."""

import gzip
import json
import shlex
from pathlib import Path

import pytest

from charlm import CharlmError
from charlm.text.tagged import TaggedReading, paired_with_tags, read_tagged

SENTENCES = [(["#", "1", "café"], ["SYM", "NUM", "NOUN"]), (["#fun", "#", "{"], ["X", "SYM", "PUNCT"])]


def columns(row, between="\n"):
    blocks = (
        "".join(row.format(n, *pair) + "\n" for n, pair in enumerate(zip(*each, strict=True), 1)) for each in SENTENCES
    )
    return between.join(blocks)


def read(content, label_column=None, name="data", **reading):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_tagged(name, TaggedReading(**reading), label_column))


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
    "a header": "word\ttag\n" + columns("{1}\t{2}", between="\nword\ttag\n"),
    "numbered rows": columns("{0}\t{1}\t{2}"),
    "numbered rows and no empty lines": columns("{0}\t{1}\t{2}", between=""),
    "a sentence on each line": "".join(f"{' '.join(tokens)}\t{' '.join(tags)}\n" for tokens, tags in SENTENCES),
    "word/TAG": "".join(" ".join(map("{}/{}".format, *each)) + "\n" for each in SENTENCES),
    "json": "\n".join(json.dumps({"id": 1, "tokens": tokens, "tags": tags}) for tokens, tags in [*SENTENCES, ([], [])]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_sentences(form):
    assert read(FORMS[form]) == SENTENCES


NAMES = [
    (["Ada", "Lee", "left", ","], ["B-PER", "I-PER", "O", "O"]),
    (["$", "for", "Oslo"], ["O", "O", "B-LOC"]),
    (["It", "rained"], ["O", "O"]),
]
TEXTS = [("Ada Lee left ,", [(0, 7, "PER")]), ("$ for Oslo", [(6, 10, "LOC")]), ("It rained", [])]


def table(row, before="", after="", header=""):
    """A row may use n (the token's number), s (the sentence's), and first (s, but only in the first row)."""
    lines = [header]
    for s, (tokens, tags) in enumerate(NAMES, 1):
        lines.append(before.format(s=s, text=" ".join(tokens)))
        for n, (word, tag) in enumerate(zip(tokens, tags, strict=True), 1):
            lines.append(row.format(n=n, s=s, first=f"Sentence: {s}" * (n == 1), word=word, tag=tag) + "\n")
        lines.append(after)
    return "".join(lines)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def objects(spans, start="start", end="end"):
    return [{start: span[0], end: span[1], "label": span[2]} for span in spans]


def studio_result(text, spans):
    values = [{"start": start, "end": end, "text": text[start:end], "labels": [label]} for start, end, label in spans]
    return {"was_cancelled": False, "result": [{"id": "a", "value": value, "type": "labels"} for value in values]}


NAME_FORMS = {
    "universal ner": table("{n}\t{word}\t{tag}\t-\tanna", before="# text = {text}\n", after="\n"),
    "tags first": table("{tag}\t{word}", after="\n"),
    "klue": table("{word}\t{tag}", before="## id-{s}\t{text}\n", after="\n", header="## columns : CHAR\tNE_TAG\n"),
    "quoted sentences": table("{n}\t{word}\tNNG\t{tag}", before="; {text}\n${text}\n", after="\n"),
    "quoted sentences and spaces": table("{word} {tag}", before="; {text}\n${text}\n", after="\n"),
    "csv, filled": table('{first},"{word}",{tag}', header="Sentence #,Word,Tag\n"),
    "csv, a title": table('{first},"{word}",{tag}', header="Export,,\nSentence #,Word,Tag\n").replace("\n,", "\n,,\n,"),
    "csv, numbered": table('{s},"{word}",{tag}', header="sentence_id,words,labels\n"),
    "csv, empty rows": table('"{word}";{tag}', header="token;ner\n", after=";\n"),
    "csv, sentences": "text,tags\n" + "".join(f'"{" ".join(tokens)}",{" ".join(tags)}\n' for tokens, tags in NAMES),
    "csv, lists": "tokens,tags\n" + "".join(f'"{tokens}","{tags}"\n' for tokens, tags in NAMES),
    "fenced": table("{word} {tag}", header="```conll\n", after="\n") + "```\n",
    "a pair on each line": table("{word}/{tag}", after="\n"),
    "an unusual header": table("{word}\t{tag}", header="TOKEN\tNE-COARSE\n", after="\n"),
    "tsv, filled": table("{first}\t{word}\t{tag}", header="Sentence #\tWord\tTag\n"),
    "json list": json.dumps([{"words": tokens, "ner_tags": tags} for tokens, tags in NAMES], indent=1),
    "doccano": json_lines({"id": 1, "text": text, "label": spans} for text, spans in TEXTS),
    "doccano with relations": json_lines(
        {"text": text, "entities": objects(spans, "start_offset", "end_offset"), "relations": []}
        for text, spans in TEXTS
    ),
    "prodigy": json_lines(
        {"text": text, "answer": answer} | ({"spans": objects(spans)} if spans else {})
        for text, spans in TEXTS
        for answer in ("reject", "accept", "ignore")
    ),
    "spacy": json.dumps([[text, {"entities": spans}] for text, spans in TEXTS]),
    "spacy, wrapped": json.dumps({"classes": ["PER"], "annotations": [[t, {"entities": s}] for t, s in TEXTS]}),
    "spacy, tokens": json.dumps(
        [
            {
                "paragraphs": [
                    {
                        "sentences": [
                            {"tokens": [{"orth": w, "ner": t} for w, t in zip(*each, strict=True)]} for each in NAMES
                        ]
                    }
                ]
            }
        ]
    ),
    "label studio": json.dumps(
        [
            {"data": {"text": text}, "annotations": done, "predictions": [studio_result(text, [(0, 1, "X")])]}
            for text, spans in TEXTS
            for done in ([], [studio_result(text, spans), {"was_cancelled": True, "result": []}])
        ],
        indent=2,
    ),
}


@pytest.mark.parametrize("form", NAME_FORMS)
def test_every_form_of_spans_is_read_with_no_flag(form):
    assert read(NAME_FORMS[form]) == NAMES


def test_offsets_count_in_the_text_as_it_was_exported():
    text = "😀 Zoe\u0308\r\nof Oslo's"
    expected = [(["😀", "Zoë", "of", "Oslo", "'s"], ["O", "B-PER", "O", "B-LOC", "O"])]
    assert read(json.dumps({"text": text, "label": [[11, 15, "LOC"], [1, 7, "PER"]]})) == expected
    in_utf16 = [{"start": 3, "end": 7, "text": "Zoe\u0308", "labels": ["PER"]}]
    in_utf16.append({"start": 12, "end": 16, "text": "Oslo", "labels": ["LOC"]})
    assert read(json.dumps([{"text": text, "label": in_utf16}])) == expected


@pytest.mark.parametrize(
    "content",
    [
        table("{n}\t{word}\t{tag}\t{tag}", after="\n"),
        table('{first},"{word}",NN,{tag}', header="Sentence #,Word,POS,Tag\n"),
        table('{s},"{word}",{tag}'),
        table('{s},"{word}",{tag}', header="Satz,Wort,Klasse\n"),
        json_lines({"tokens": tokens, "pos_tags": tokens, "ner_tags": tags} for tokens, tags in NAMES),
    ],
)
def test_an_ambiguous_layout_is_refused_with_a_command_that_works(content):
    with pytest.raises(CharlmError) as refusal:
        read(content, name="my data")
    command, file, _, column, _, label_column = shlex.split(str(refusal.value).rpartition(": charlm ")[2])
    assert (command, file) == ("evaluate", "my data")
    assert read(content, label_column, column=column) == NAMES


@pytest.mark.parametrize("typo", ["0", "o", "PER", "b-PER", "BPER", "B", "I"])
def test_a_stray_tag_is_refused_with_its_line(typo):
    content = table("{word}\t{tag}", after="\n").replace("rained\tO", f"rained\t{typo}")
    with pytest.raises(CharlmError, match=f"line 11: '{typo}' is not like the other tags"):
        read(content)
    with pytest.warns(UserWarning, match="Skipped 1 record"):
        assert read(content, skip_bad=True) == NAMES[:2]


def test_integer_tags_take_their_names_from_a_file():
    Path("names").write_text("O\nB-PER\n\n")
    assert read('{"tokens": ["a", "b"], "ner_tags": [1, 0]}', tag_names=Path("names")) == [(["a", "b"], ["B-PER", "O"])]
    assert list(paired_with_tags(["a"], [[1]], TaggedReading(tag_names="names"))) == [(["a"], ["B-PER"])]
    with pytest.raises(CharlmError, match="line 2: the tag 2 has no name"):
        read("a\t1\nb\t2\n", tag_names="names")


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
        ("\nword\n", {}, "line 2: expected a token and its tag"),
        ('\n{"tokens": ["a"], "tags": []}', {}, "line 2: 1 tokens, but 0 tags"),
        ('{"tokens": ["a"], "tags": [null]}', {}, "line 1: token 1 has an empty tag"),
        ('{"id": 1}', {}, "line 1: there is no column 'tokens'"),
        ('{"tokens": ["a"]}', {}, "line 1: name the field of tags"),
        ("a/X b/Y c/X d/X e/X\n" * 4 + "f/X g\n", {}, "line 5: 'g' has no tag"),
        ("a b\tX Y\nc d e\tX Y\n", {}, "line 2: 3 tokens, but 2 tags"),
        ("1 a\n2 b\n3 c\n", {}, "numbers its rows"),
        ('{"text": "abc", "label": [[1, 9, "X"]]}', {}, "line 1: the span from 1 to 9"),
        ('{"text": "abc", "label": [[1, "X"]]}', {}, "line 1: a span needs"),
        ('{"text": "abc", "label": [[0, 2, "X"], [1, 3, "Y"]]}', {}, "'ab' and 'bc' overlap"),
        ('{"text": "abc", "spans": [{"start": 0, "end": 1, "label": "X", "text": "b"}]}', {}, "not at its offsets"),
        ("a\tX\n", {"label_column": "3"}, "--label-column cannot be '3'.* from 1 to 2"),
        ("a\tX\n", {"column": "word"}, "--column cannot be 'word'"),
        ("a\tX\n", {"column": "2", "label_column": "2"}, "cannot be both"),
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
    for texts, tags in [(["a"], [None]), (["a b"], ["X"]), ([["a"]], [[1]]), ([3], ["X"])]:
        with pytest.raises(CharlmError, match="Sentence 1"):
            list(paired_with_tags(texts, tags))
    with pytest.raises(CharlmError, match="tags ends first"):
        list(paired_with_tags(["a"], []))
