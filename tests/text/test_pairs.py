"""Pairs, as people save them."""

from pathlib import Path

import pytest

from charlm.errors import CharlmError
from charlm.text.pairs import PairReading, read_pairs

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
