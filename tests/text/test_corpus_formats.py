"""Corpora as people export them: what is learnt of each, and that scoring reads it alike."""

import csv
import io
import json
import os
import shlex
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from conftest import TINY

import charlm
from charlm.cli import main
from charlm.kinds.language import spool
from charlm.text import files, progress
from charlm.text.labels import LabelCounts
from charlm.training.events import ignore
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

SAID = [f"{who} {what} by the mill" for who in ("the choir", "our cat", "my aunt") for what in ("hums", "naps", "runs")]
LONG = [f"{line}\n\n    and then {number}" if number % 3 else line for number, line in enumerate(SAID)]
PROSE = [" ".join(SAID[at:] + SAID[:at]) for at in range(9)]
VERSE = "The ferry hums beside the pier,\nThe choir waits below,\n  and all the pines are near."
STAMPS = ["3/1/24, 1:15\u202fPM - ", "[01.03.24, 13:15:02] ", "2024-03-01T13:15:02Z ", "Mar  1 13:15:02 ", "[13:15] "]
STAMPS += ["2024. 3. 1. 오후 1:15, ", "INFO 2024/03/01 13:15:02 "]


def csv_of(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


BOOK = "\n\n".join(
    [
        "This eBook is for the use of anyone.",
        "*** START OF THE PROJECT GUTENBERG EBOOK THE MILL AND\nTHE FERRY ***",
        *(textwrap.fill(paragraph, 70) for paragraph in PROSE),
        VERSE,
        "*** END OF THE PROJECT GUTENBERG EBOOK THE MILL ***",
        "Clause 1: you may copy this.",
    ]
)
# Each file's text, and the sequences that it holds.
FILES = {
    "code.jsonl": (lines_of({"path": "a.py", "content": text + "\n"} for text in LONG), LONG),
    "songs.csv": (csv_of(["artist", "lyrics"], *(["Ilsa", text] for text in LONG)), LONG),
    "chat.jsonl": (
        lines_of({"messages": [{"role": "user", "content": text}] * 2} for text in SAID),
        sorted(SAID * 2, key=SAID.index),
    ),
    "tweets.js": (
        "window.YTD.part0 = " + json.dumps([{"tweet": {"id": 1, "full_text": text}} for text in SAID], indent=1),
        SAID,
    ),
    "result.json": (
        json.dumps({"messages": [{"text": ["a ", {"type": "bold", "text": "b"}]}, {"text": "c"}]}),
        ["a b", "c"],
    ),
    "files.csv": (csv_of(["content", "id"], *[["x = 1\n" * 400, 1]] * 2), [("x = 1\n" * 400).strip()] * 2),
    "titled.csv": ("sep=,\nOur words,\n,\n" + csv_of(["id", "text"], *enumerate(SAID)), SAID),
    "list.json": (json.dumps(SAID), SAID),
    "names.csv": (csv_of(["name"], *([text] for text in SAID)), SAID),
    "ends.txt": ("\n<|endoftext|>\n".join(LONG), LONG),
    "inline.txt": ("".join(f"<|startoftext|>{text}<|endoftext|>" for text in LONG), LONG),
    "wiki_00": ("".join(f'<doc id="1" title="A">\n{text}\n\n</doc>\n' for text in LONG), LONG),
    "genes.fa": (">one, invented\nACGT\nacgtn\n\n>two\nMKV*\n", ["ACGTacgtn", "MKV*"]),
    "book.txt": (BOOK.replace("\n", "\r\n"), [*PROSE, VERSE]),
    "stray.txt": ("our boiler\nthe door\rfob\n\rloud music\n", ["our boiler", "the door fob", "loud music"]),
} | {
    f"chat{number}.txt": ("".join(f"{stamp}{text}\n" for text in LONG), [stamp + text for text in LONG])
    for number, stamp in enumerate(STAMPS)
}


def written(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def learnt(path, as_release_2=False, **flags):
    """The sequences that training gets."""
    options = spool.as_release_2(TrainOptions(**flags)) if as_release_2 else TrainOptions(**flags)
    with spool.scratch_file() as file:
        copy = spool.Spool(file, spool.lines_of(Sources([path]), options, LabelCounts()), ignore, options)
        return [text for batch in copy.sequences(options.unit or copy.likely_unit(), "") for text in batch.texts]


@pytest.mark.parametrize("read_bytes", [50, 2**18])
@pytest.mark.parametrize("name", FILES)
def test_a_known_format_gives_its_sequences_and_raw_its_lines(name, read_bytes, monkeypatch):
    monkeypatch.setattr(files, "_READ_BYTES", read_bytes)
    text, sequences = FILES[name]
    assert learnt(written(name, text)) == sequences
    if name != "stray.txt":
        assert learnt(name, raw=True, unit="line") == [line.rstrip() for line in text.splitlines() if line.strip()]


@pytest.mark.parametrize(
    "text",
    [
        "cat\tchat\ndog\tchien\n" * 3,
        "Well, well\nCome, sir\n" * 3,
        "Room 101\nApollo 13\nCatch 22\nArea 51\nRoute 66\n",
        "1:1 In the beginning\n1:2 And the earth\nwas void\n",
        "> you wrote\nthis\n> and\nthat\n",
        'END = "<|endoftext|>"\nprint("<|endoftext|>")\n',
        "const a = {\n  b: 1,\n};\n",
        "[\nnot a list\n",
        "{\\bf a}\n{\\bf b}\n",
        "1,000\n2,500\n3,100\n4,000\n7,250\n",
    ],
)
def test_text_that_only_resembles_a_format_stays_lines(text):
    assert learnt(written("text.txt", text)) == text.splitlines()


@pytest.mark.parametrize(
    ("name", "text", "advice", "example"),
    [
        ("a.csv", "id,email,note\n1,a@b.c,the cat naps\n2,d@e.f,it hums\n", "--column note", "the cat naps"),
        ("a.csv", "keys,the fob is jammed\nnoise,a dog barks\nkeys,it is lost\n", "--column 2", "the fob is jammed"),
        ("a.txt", "번호;그 말\n1;비가 온다\n2;해가 뜬다\n", "--column '그 말'", "비가 온다"),
        ("a.txt", lines_of({"id": 1, "a": {"said": text}} for text in SAID), "--column a.said", SAID[0]),
        ("a.tsv", "rami\t61\nlola\t20\nmita\t9\n", "--column 1 --weight-column 2", "rami"),
        ("a.txt", "  61 rami\n  20 lola\n   9 mita\n   2 ko\n   1 su\n", "--column 2 --weight-column 1", "rami"),
        ("a.csv", "text,count\nrami,2\nlola,7\n", "--column text --weight-column count", "lola"),
        ("a.csv", "so, he said\nno, she said\nyes, and so\nwell, well, well\n", "--raw", "so, he said"),
        ("a.json", '{\n// a comment\n"a": 1}', "--raw", "// a comment"),
        ("dir/a.csv", "id,note\n1,the cat\n2,it hums\n", "--raw", "id,note"),
    ],
)
def test_a_table_in_doubt_is_refused_with_a_command_that_works(name, text, advice, example, cli):
    written("dir/b.txt", "plain")
    corpus = written(name, text).split("/")[0]
    message = cli("train", corpus, "--steps", 0, status=1).stderr
    assert "with the columns" in message or advice == "--raw"
    assert message.endswith(f"\n  charlm train {corpus} --steps 0 {advice}\n")
    words = iter(shlex.split(advice))
    assert example in learnt(corpus, **{flag[2:].replace("-", "_"): next(words, True) for flag in words})


def test_strip_leaves_out_matches_and_what_is_then_empty():
    path = written("chat.txt", "[13:15] Ilsa: hi\n<Media>\nthere\n[13:16] Tomo: <Media>\n[13:17] Tomo: bye\n")
    assert learnt(path, strip=r"^\[\S+\] \w+: |<Media>") == ["hi\nthere", "bye"]
    with pytest.raises(charlm.CharlmError, match="--strip leaves nothing"):
        learnt(path, strip=".")
    with pytest.raises(charlm.CharlmError, match="not a regular expression"):
        learnt(path, strip="(")


def test_a_split_word_is_joined_unless_the_corpus_hyphenates_it():
    path = written("pdf.txt", "a har-\nbour, well-\nknown and Anglo-\nSaxon\n\nWell-known, soft\u00ad\nly\n")
    joined = ["a harbour, well-known and Anglo-Saxon", "Well-known, softly"]
    assert learnt(path, unwrap=True, unit="paragraph") == joined


@pytest.mark.parametrize("unit", [1, 1e-6, 10**15])
def test_weights_give_records_their_shares_within_a_bounded_total(unit, monkeypatch):
    monkeypatch.setattr(spool, "_MOST_REPEATED_CHARACTERS", 20_000)
    weights = {"rami": 610, "lola": 290, "never": 0} | {f"w{number}": 1 for number in range(100)}
    path = written("counts.tsv", "".join(f"{word}\t{weight * unit}\n" for word, weight in weights.items()))
    words = learnt(path, column="1", weight_column="2")
    shares = Counter(word[0] for word in words)
    assert {key: count / len(words) for key, count in shares.items()} == pytest.approx(
        {"r": 0.61, "l": 0.29, "w": 0.1}, abs=0.002
    )
    assert 1000 <= len(words) < 5000
    assert len(set(words[:50])) > 2


@pytest.mark.parametrize("weight", ["-1", "many", "nan", "inf", ""])
def test_a_bad_weight_is_refused_or_skipped(weight):
    path = written("counts.csv", f"word,n,sex\nrami,2,m\nlola,{weight},f\n")
    with pytest.raises(charlm.CharlmError, match=r"line 3: the weight .* --skip-bad"):
        learnt(path, column="word", weight_column="n")
    with pytest.warns(UserWarning, match="Skipped 1 record"):
        assert learnt(path, column="word", weight_column="n", label_column="sex", skip_bad=True) == ["rami"] * 2


def test_a_run_of_release_2_reads_as_it_began():
    table = written("a.csv", csv_of(["text", "label"], ["a har-\n\nbour", "x"]))
    for labels in ({}, {"label_column": "label"}):
        assert learnt(table, True, column="text", **labels) == ["a har- bour"]
        assert learnt(table, True, column="text", unit="paragraph", unwrap=True, **labels) == ["a har-bour"]
    assert learnt(written("a.txt", "a\rb\n<|endoftext|>\n"), True) == ["a", "b", "<|endoftext|>"]


def test_scoring_and_validation_read_as_training_did(cli):
    chat, plain = written("chat.txt", FILES["chat4.txt"][0]), written("plain.txt", "\n".join(SAID))
    flags = ["--hidden=8", "--seed=1", "--threads=1"]
    other = written("other.txt", "".join(f"[14:00] {text[::-1]}\n" for text in LONG))
    shown = cli("train", chat, "-o", "m", "--strip", r"^\[\S+\] ", "--valid", other, "--steps", 2, *flags).stderr
    assert repr(SAID[0]) in shown.split("Example")[1].splitlines()[0]
    model = charlm.load("m")
    assert model.perplexity(other).bits_per_char == pytest.approx(
        model.info()["training"]["valid"]["bits_per_char"], rel=0.01
    )
    results = [json.loads(line) for line in cli("score", "-m", "m", "-f", chat, "--json").stdout.splitlines()]
    assert [result["text"] for result in results] == LONG
    assert model.perplexity(chat).log_prob == pytest.approx(sum(result["log_prob"] for result in results), rel=1e-5)
    assert model.perplexity(plain).sequences == len(SAID)
    assert model.score("[09:00] our cat") == model.score("our cat")


def test_a_command_reads_the_text_of_a_table_or_refuses_it(cli, trained):
    model, table = trained("names"), written("a.csv", "id,text\n1,emma\n2,xqzt\n")
    assert cli("score", "-m", model, "-f", table).stdout == cli("score", "-m", model, "emma", "xqzt").stdout
    assert cli("filter", "-m", model, table, "--keep", 1).stdout == "id,text\n1,emma\n"
    assert cli("score", "-m", model, "-f", table, "--raw").stdout.count("\n") == 3
    written("b.csv", "id,who\n1,emma\n2,xqzt\n")
    for command in (["score", "-f"], ["perplexity"], ["filter", "--keep=1"]):
        advice = cli(*command, "b.csv", "-m", model, status=1).stderr.splitlines()[-1]
        assert "xqzt," not in cli(*shlex.split(advice)[1:]).stdout
        assert advice.endswith("--column who")


def test_a_stray_cr_gives_no_result_of_its_own_and_filter_keeps_it(cli, trained):
    text = "emma\nann\rmarie\nava\n"
    assert cli("score", "-m", trained("names"), stdin=text).stdout.count("\n") == 3
    assert cli("filter", "-m", trained("names"), "--keep", "100%", stdin=text).stdout == text


def test_the_name_of_a_file_is_not_scored_as_a_sentence(cli, trained):
    assert "-f test.txt" in cli("score", "-m", trained("names"), written("test.txt", "emma"), status=1).stderr
    assert cli("score", "-m", trained("names"), stdin="test.txt").stdout.endswith("\ttest.txt\n")


@pytest.mark.parametrize("arguments", [["score", "-f", "dir/x.txt"], ["perplexity", "dir"], ["score"]])
def test_output_that_is_appended_to_an_input_is_refused(arguments, trained, monkeypatch, capsys):
    model, path = os.fspath(trained("names")), Path(written("dir/x.txt", "emma\n"))
    with path.open("a") as output, (path if arguments == ["score"] else Path(os.devnull)).open() as source:
        monkeypatch.setattr(sys, "stdout", output)
        monkeypatch.setattr(sys, "stdin", source)
        with pytest.raises(SystemExit, match="1"):
            main.run([*arguments, "-m", model])
        monkeypatch.undo()
    assert "both an input and the output" in capsys.readouterr().err


def test_a_folder_is_read_without_binary_files_and_exports(trained):
    written("vault/a.md", "emma")
    for name in ("m.js", "m.mjs", "m.html"):
        charlm.export(trained("names"), f"vault/{name}")
    binary = {"a.png": b"\x89PNG\r\n\x1a\nabc", "a.pdf": b"%PDF-1.7\n", "a.bin": bytes(range(256)), "a.svg": "<svg/>"}
    for name, data in binary.items():
        written(f"vault/{name}", data)
    with progress.noted() as notes:
        assert learnt("vault") == ["emma"]
    assert list(notes.values()) == [f"Skipped 4 binary files, such as {Path('vault/a.bin')}."]
    Path("vault/a.md").unlink()
    with pytest.raises(charlm.CharlmError, match="only binary files"):
        learnt("vault")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32-le", "cp949"])
def test_text_in_another_encoding_is_not_taken_for_a_binary_file(encoding):
    written("vault/a.txt", ("emma 하늘\n" * 401).encode(encoding))
    assert learnt("vault", encoding=encoding) == ["emma 하늘"] * 401


def test_spaces_only_mark_words_for_a_model_that_knows_none():
    model = charlm.train(texts=["他去了北京", "我去了东京"], steps=0, **TINY)
    rows = [line.split("\t") for line in charlm.format_scores(model, "他 去了 北京", "surprisal")[1:]]
    bits = [-step.log_prob / 0.693147 for step in model.score("他去了北京", tokens=True).steps]
    assert [row[2] for row in rows[:3]] == ["他", "去了", "北京"]
    assert [float(row[3]) for row in rows] == pytest.approx(
        [bits[0], sum(bits[1:3]), sum(bits[3:5]), bits[5]], rel=1e-4
    )
