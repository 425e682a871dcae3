"""Pairs, as people save them."""

from pathlib import Path

import pytest

from charlm.text.pairs import PairReading, read_pairs

PAIRS = [("한국", "han guk"), ('"hi"', '"안녕"'), ("a, b", "c")]


@pytest.mark.parametrize(
    ("saved", "flags"),
    [
        ('한국\than guk\n"hi"\t"안녕"\na, b\tc', {}),
        ('\ufeff 한국 \than guk\t\t\r\n\t\r\n"""hi"""\t"""안녕"""\r\na, b\tc\r\n', {}),
        ('"한국"\t"han guk"\n"""hi"""\t"""안녕"""\n"a, b"\t"c"\n', {}),
        ('한국\than guk\nno tab\n"hi"\t"안녕"\nx\t\na, b\tc', {"skip_bad": True}),
        ('to,id,from\nhan guk,1,한국\n"""안녕""",2,"""hi"""\nc,3,"a, b"\n', {"column": "from", "target_column": "to"}),
    ],
)
def test_every_form_gives_the_same_pairs(saved, flags):
    Path("pairs").write_bytes(saved.encode())
    assert [pair for batch in read_pairs(["pairs"], PairReading(**flags)) for pair in batch] == PAIRS
