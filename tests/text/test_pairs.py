"""Pairs, as people save them."""

import math
from pathlib import Path

import pytest

from charlm.errors import CharlmError
from charlm.text.pairs import PairReading, read_lexicon, read_pairs

PAIRS = [("한국", "han guk"), ('"hi"', '"안녕"'), ("a, b", "c")]


def pairs_in(saved, **flags):
    Path("pairs").write_bytes(saved.encode())
    return [pair for batch in read_pairs(["pairs"], PairReading(**flags)) for pair in batch]


@pytest.mark.parametrize(
    ("saved", "flags"),
    [
        ('한국\than guk\n"hi"\t"안녕"\na, b\tc', {}),
        ('\ufeff 한국 \than guk\t\t\r\n\t\r\n"""hi"""\t"""안녕"""\r\na, b\tc\r\n', {}),
        ('"한국"\t"han guk"\n"""hi"""\t"""안녕"""\n"a, b"\t"c"\n', {}),
        ('한국\than guk\nno tab\n"hi"\t"안녕"\nx\t\na, b\tc', {"skip_bad": True}),
        ('```tsv\nKorean\tEnglish\n한국\than guk\nsource\ttarget\n"hi"\t"안녕"\na, b\tc', {}),
        ('to,id,from\nhan guk,1,한국\n"""안녕""",2,"""hi"""\nc,3,"a, b"\n', {"column": "from", "target_column": "to"}),
    ],
)
def test_every_form_gives_the_same_pairs(saved, flags):
    assert pairs_in(saved, **flags) == PAIRS


def test_a_pronouncing_dictionary_needs_no_flag_but_prose_is_not_one():
    entries = ";;; # a note\nba  B AA1\nba(2) B AA0 # rare\n# more\n#SIGN S AY1 N\nlo 0.5 L OW1\n"
    assert pairs_in(entries) == [("ba", "B AA1"), ("ba", "B AA0"), ("#SIGN", "S AY1 N"), ("lo", "L OW1")]
    with pytest.raises(CharlmError, match=r"line 1: no tab.*--target-file"):
        pairs_in("my aunt wants a hat\nthe cat hides a cup\n")
    with pytest.raises(CharlmError, match=r"line 1: no tab.*--target-column"):
        pairs_in("bal,B AA1 L\nlom,L OW1 M\n")


@pytest.mark.parametrize(
    ("line", "pair"),
    [
        ("a hat\tun chapeau\tfree to use, entry 0", ("a hat", "un chapeau")),
        ("ba\t0.99\t0.1\t1.0\t1.0\tB AA1", ("ba", "B AA1")),
        ("7\ta hat\t8\tun chapeau", ("a hat", "un chapeau")),
        ("ma\tmata\tN;DAT;SG", ("ma\tN;DAT;SG", "mata")),
        ("ma\tN;DAT;SG\tmata", ("ma\tN;DAT;SG", "mata")),
    ],
)
def test_the_flags_advised_for_more_columns_read_the_pair(line, pair):
    with pytest.raises(CharlmError, match=r"line 1: \d fields") as refusal:
        pairs_in(line, skip_bad=True)
    words = str(refusal.value).rpartition(": ")[2].split()
    flags = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    assert pairs_in(line, **flags) == [pair]


def test_parallel_files_pair_by_line_and_must_be_equally_long():
    Path("targets").write_text("un\n\n\ntrois\n\n")
    with pytest.warns(match="line 3: the target is empty"):
        assert pairs_in("one\n\ntwo\nthree", target_file="targets", skip_bad=True) == [
            ("one", "un"),
            ("three", "trois"),
        ]
    with pytest.raises(CharlmError, match="pairs has 3 lines and targets has 4"):
        pairs_in("one\ntwo\nthree", target_file=Path("targets"), skip_bad=True)


def lexicon_in(name, saved):
    Path(name).write_text(saved, "utf-8")
    lexicon = read_lexicon(name, PairReading(), [], has_features=False)
    return [(source, target, round(math.exp(own[target]), 6)) for source, own in lexicon.items() for target in own]


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("a.tsv", "source\ttarget\nthe\tDH AH\nthe\tDH IY\na\tAH\n"),
        ("a.dict", ";;; words\nthe  DH AH\nthe(2)  DH IY # stressed\na  AH\n"),
        ("a.csv", 'word,phones\nthe,DH AH\nthe,"DH IY"\na,AH\n'),
        ("a.jsonl", '{"w": "the", "p": "DH AH"}\n{"p": "DH IY", "w": "the"}\n{"w": "a", "p": "AH"}\n'),
        ("a.txt", "the;DH AH\nthe;DH IY\na;AH\n"),
    ],
)
def test_a_lexicons_targets_share_equally(name, saved):
    assert lexicon_in(name, saved) == [("the", "DH AH", 0.5), ("the", "DH IY", 0.5), ("a", "AH", 1)]


@pytest.mark.parametrize(
    "saved",
    [
        "the\t0.250000\tDH IY\nthe\t1.000000\tDH AH\na\t0.5\tAH\n",
        "the\t0.25\t0.1\t1.2\t0.9\tDH IY\nthe\t1\t0.1\t1.0\t1.0\tDH AH\na\t0.5\tAH\n",
        "the 0.25 DH IY\nthe 1 DH AH\na 5e-1\tAH\n",
        '"the"\t"0.25"\t"DH IY"\n"the"\t"1"\t"DH AH"\n"a"\t"0.5"\t"AH"\n',
        'word,prob,phones\nthe,0.25,DH IY\n"the",1,"DH AH"\na, 0.5, AH\n',
        "the;0,25;DH IY\nthe;1;DH AH\na;0,5;AH\n",
    ],
)
def test_a_lexicons_own_probabilities_rank_its_targets(saved):
    assert lexicon_in("a.txt", saved) == [("the", "DH AH", 1), ("the", "DH IY", 0.25), ("a", "AH", 0.5)]


def test_a_target_of_probability_zero_comes_last():
    assert lexicon_in("a.txt", "a\t0.0\tEY\na\t0.1\tAH\n") == [("a", "AH", 0.1), ("a", "EY", 0)]


@pytest.mark.parametrize(
    "saved", ["7\tDH AH\tthe\n", "the\tdet\tDH AH\n", "the;det;DH AH\n", '{"a": "the", "b": "det", "c": "DH AH"}']
)
def test_a_lexicons_columns_are_not_guessed(saved):
    with pytest.raises(CharlmError, match="--lexicon-columns"):
        lexicon_in("a.txt", saved)
