"""Paragraphs, CoNLL and CoNLL-U, into `tag` and out of it."""

import gzip
import io
import itertools
import json
from pathlib import Path

import pytest
from udtools import udeval

import charlm
from charlm.kinds.tagger.passages import Passage
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.text.conll_rewriting import conll_layout
from charlm.text.files import Reading

NAMES = Path(__file__).parents[2] / "formats" / "3" / "tagger.safetensors"  # it knows anna, otto and 민수
TREE = """# sent_id = {noun}-{verb}
# text = O {noun} {verb} na casa.
1\tO\to\tDET\tart\tDefinite=Def\t2\tdet\t2:det\t_
2\t{noun}\t{noun}\tNOUN\tn\t_\t3\tnsubj\t3:nsubj\t_
3\t{verb}\t_\tVERB\tv\t_\t0\troot\t0:root\t_
3.1\t{verb}\t_\tVERB\tv\t_\t_\t_\t3:conj\tCopyOf=3
4-5\tna\t_\t_\t_\t_\t_\t_\t_\t_
4\tem\tem\tADP\tprp\t_\t6\tcase\t6:case\t_
5\ta\to\tDET\tart\t_\t6\tdet\t6:det\t_
6\tcasa\tcasa\tNOUN\tn\t_\t3\tobl\t3:obl\tSpaceAfter=No
7\t.\t.\tPUNCT\tpu\t_\t3\tpunct\t3:punct\t_

"""
PAIRS = list(itertools.product(["gato", "pato", "menino"], ["mora", "dorme", "come"]))
TREEBANK = "".join(TREE.format(noun=noun, verb=verb) for noun, verb in PAIRS)


@pytest.fixture(scope="module", params=["UPOS", "XPOS"])
def learnt(request, tmp_path_factory):
    """A column, and a model that learnt it."""
    folder = tmp_path_factory.mktemp("treebank")
    (folder / "train").write_text(TREEBANK)
    tiny = {"hidden": 8, "embedding": 8, "steps": 60, "lr": 0.03, "seed": 1, "threads": 1}
    charlm.train(folder / "train", task="tagger", label_column=request.param, output=folder / "m.safetensors", **tiny)
    return request.param, folder / "m.safetensors"


def ud_scores(gold, system):
    files = (udeval.load_conllu(io.StringIO(text), "", {}) for text in (gold, system))
    return {name: score.f1 for name, score in udeval.evaluate(*files).items()}


def test_conllu_comes_back_whole_with_the_column_that_was_learnt(cli, learnt):
    column, model = learnt
    rows = [line.split("\t") for line in TREEBANK.split("\n")]
    for cells in rows:
        if cells[0].isdecimal():
            cells[3 + (column == "XPOS")] = "_"
    blank = "\n".join(map("\t".join, rows))
    Path("blank.gz").write_bytes(gzip.compress(blank.rstrip().replace("\n", "\r\n").encode()))
    assert cli("tag", "-m", model, "--format", "conllu", stdin=blank).stdout == TREEBANK
    assert cli("tag", "-m", model, "--format", "conllu", "-f", "blank.gz").stdout == TREEBANK
    first = json.loads(cli("tag", "-m", model, "--json", stdin=blank).stdout.split("\n")[0])
    assert first["tokens"] == ["O", "gato", "mora", "em", "a", "casa", "."]


@pytest.mark.parametrize("unit", ["line", "paragraph"])
def test_the_evaluator_of_ud_accepts_what_is_made_of_plain_text(cli, learnt, unit):
    column, model = learnt
    text = "\n\n".join(f"O {noun} {verb} na casa." for noun, verb in PAIRS)
    text = text if unit == "line" else text.replace("\n\n", " ", 5).replace(" na ", "\nna ")
    written = cli("tag", "-m", model, "--format", "conllu", "--unit", unit, stdin=text).stdout
    scores = ud_scores(TREEBANK, written)
    assert [scores[name] for name in ("Tokens", "Sentences", "Words", column)] == [1, 1, 1, 1]
    assert written.count("SpaceAfter=No") == len(PAIRS) and "# text = O gato mora na casa.\n" in written


def test_spans_go_in_misc_beside_what_is_there(cli):
    given = "1\tanna\t_\tX\t_\t_\t0\troot\t_\tNE=O|SpaceAfter=No\n\n"
    assert cli("tag", "-m", NAMES, "--format", "conllu", stdin=given).stdout == given.replace("NE=O", "NE=B-PER")
    written = cli("tag", "-m", NAMES, "--format", "conllu", stdin="# id = 7\nanna\tO\n").stdout
    assert written == "# id = 7\n1\tanna\t_\t_\t_\t_\t0\troot\t_\tNE=B-PER\n\n"


@pytest.mark.parametrize(
    ("name", "form", "old"),
    [
        ("-", "anna\t{}\nmet\tO\n", "O"),
        ("-", "-DOCSTART- -X- O\n\nanna N {}\nmet V O\nthe D O\n", "O"),
        ("-", "# a note\n1\tanna\t{}\tx\n2\tmet\tO\ty\n", "O"),
        ("-", "{}\tanna\nO\tmet\n", "O"),
        ("a.conll", "word\ttag\nanna\t{}\nmet\tO\n\nmet\tO\nthe\tO\n", "B-TOWN"),
    ],
)
def test_conll_keeps_its_lines_and_has_its_tags_replaced(cli, name, form, old):
    Path("a.conll").write_text(form.format(old))
    written = cli("tag", "-m", NAMES, "--format", "conll", "-f", name, stdin=form.format(old)).stdout
    assert written == form.format("B-PER") + "\n"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("word\tpos\nanna\tN\nmet\tV\n\n\notto\tN", "word\tpos\ttag\nanna\tN\tB-PER\nmet\tV\tO\n\notto\tN\tB-PER\n\n"),
        ("# a note\nanna\nmet\n\notto\n", "# a note\nanna\tB-PER\nmet\tO\n\notto\tB-PER\n\n"),
        ("", ""),
    ],
)
def test_conll_without_such_tags_gains_a_column(cli, given, expected):
    Path("a.conll").write_text(given)
    assert cli("tag", "-m", NAMES, "--format", "conll", "-f", "a.conll").stdout == expected


def test_flags_settle_what_the_input_is(cli):
    assert cli("tag", "-m", NAMES, stdin="anna\nmet\n").stdout == "anna/B-PER\nmet/O\n"
    assert cli("tag", "-m", NAMES, "--conll", stdin="anna\nmet\n").stdout == "anna/B-PER met/O\n"
    assert cli("tag", "-m", NAMES, "--conll", "--column", 2, stdin="x anna\ny met\n").stdout == "anna/B-PER met/O\n"
    assert cli("tag", "-m", NAMES, "--raw", stdin="anna\tO\nmet\tO\n").stdout.count("\n") == 2
    cli("tag", "-m", NAMES, "--conll", "anna", status=2)


def test_a_ragged_row_is_refused_after_the_sentences_before_it(cli):
    given = "anna\tO\nmet\tO\n\nmet\tO\nfed\n\notto\tO\n"
    refused = cli("tag", "-m", NAMES, "--conll", stdin=given, status=1)
    assert refused.stdout == "anna/B-PER met/O\n" and "line 5: 1 column" in refused.stderr
    assert cli("tag", "-m", NAMES, "--conll", "--skip-bad", stdin=given).stdout == "anna/B-PER met/O\notto/B-PER\n"


@pytest.mark.parametrize("text", ["Malcolm X\n", "# Notes\n", "7\tWe met.\n\n8\tHe left.\n", "Yes .\nNo .\nHi .\n"])
def test_plain_text_is_not_taken_for_conll_nor_waited_for(text):
    batches = iter([text.splitlines(keepends=True), ["later\n"]])
    assert conll_layout("stdin", batches, Reading(), ["X", "."])[0] is None
    assert next(batches) == ["later\n"]


@pytest.mark.parametrize(
    "marked",
    [
        "J. K. Rowling met Dr. Lee at St. Ives. |“Why?” |She left (at 3.5 p.m. on Friday). |Go!",
        'He said "no." |"Stop!" she cried, etc. Then it was 3. Mai, see pp. 5.',
        "A heading\n \n|and a wrapped\n  line.\r\n\r\n|x",
        "他来了。|“好！”|走吧",
        "비가 왔다. |3명이 갔다.",
    ],
)
def test_sentences_are_found(marked):
    passage = Passage.of_paragraph(marked.replace("|", ""), Pretokenizer(kept=("etc.",)))
    starts = [passage.bounds[part][0][0] for part in passage.sentences()]
    assert [passage.text[start:end] for start, end in itertools.pairwise([*starts, None])] == marked.split("|")


@pytest.mark.parametrize(
    ("wrapped", "rules", "pieces"),
    [
        ("to Saint-  \r\n  Lô 😀 now", Pretokenizer(), ["to", "Saint-  \r\n  Lô", "😀", "now"]),
        ("北\n京 a\n b", Pretokenizer("characters", spaces=True), ["北", "京", " ", "a", "\n ", "b"]),
        (" \n", Pretokenizer(), []),
    ],
)
def test_wrapping_changes_no_token_and_bounds_count_in_the_text_as_given(wrapped, rules, pieces):
    passage = Passage.of_paragraph(wrapped, rules)
    assert [wrapped[start:end] for start, end in passage.bounds] == pieces
    assert passage.tokens == ["".join(piece.split()) or " " for piece in pieces]
