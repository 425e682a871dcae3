"""filter: which lines pass, and that they pass unchanged."""

import gzip
import tracemalloc
from pathlib import Path

import pytest

import charlm
from charlm import filter

LINES = ["xqzt", "anna", "오늘 날씨가 좋네요.", "marianne", "zzzzzzzz", "bob", "내일 만나요!", "qwrtp", "elena", "a"]


def bits(model):
    return {line: charlm.load(model).score(line).bits_per_char for line in LINES}


def lowest(costs, count):
    return [line for line in LINES if line in sorted(LINES, key=costs.get)[:count]]


@pytest.mark.parametrize(("keep", "count"), [(3, 3), ("40%", 4), ("25%", 3), (0, 0), (99, 10), ("100%", 10)])
def test_keep_takes_the_fewest_bits_per_character_in_order(trained, keep, count):
    model = trained("names")
    kept = lowest(bits(model), count)
    assert list(filter(model, iter(LINES), keep=keep)) == kept
    assert list(filter(model, LINES, keep=keep, invert=True)) == [line for line in LINES if line not in kept]


@pytest.mark.parametrize("options", [{}, {"tokenizer": "word"}, {"tokenizer": "sentencepiece"}], ids=str)
def test_against_ranks_by_the_difference(trained, options):
    model, other = trained("korean", **options), trained("names")
    own, others = bits(model), bits(other)
    difference = {line: own[line] - others[line] for line in LINES}
    assert list(filter(model, LINES, against=other, keep=4)) == lowest(difference, 4)
    assert list(filter(model, LINES, against=other, max_bits=0)) == [line for line in LINES if difference[line] <= 0]


def test_ties_do_not_overshoot_and_empty_lines_rank_last(trained):
    assert list(filter(trained("names"), ["", "xqzt", "xqzt", "", "xqzt", "xqzt"], keep="50%")) == ["xqzt"] * 2


def test_lines_come_out_as_they_were_written(cli, trained):
    text = "anna  \r\nxqztxqzt\nmarianne\u0301lle\r\nelena"
    Path("lines.gz").write_bytes(gzip.compress(text.encode()))
    for source in ("-", "lines.gz"):
        done = cli("filter", source, "-m", trained("names"), "--keep", 3, stdin=text)
        assert done.stdout == "anna  \r\nmarianne\u0301lle\r\nelena\n"


@pytest.mark.parametrize("limit", [("--keep", 2), ("--max-bits", 5)])
def test_whole_records_come_out_under_the_header(cli, trained, limit):
    rows = ["id;name;note\r\n", '1;anna;"two\r\nlines"\r\n', "2;xqzt;\r\n", '3;"elena";"a ""b"""\r\n']
    done = cli("filter", "-", "-m", trained("names"), "--column", "name", *limit, stdin="\ufeff" + "".join(rows))
    assert done.stdout == rows[0] + rows[1] + rows[3]


def test_a_folder_of_tables_gets_one_header(trained):
    Path("parts").mkdir()
    Path("parts/1.csv").write_text("id,name\n1,anna\n2,xqzt\n")
    Path("parts/2.csv").write_text("id,name\n3,elena\n")
    assert list(filter(trained("names"), "parts", column="name", keep=2)) == ["id,name", "1,anna", "3,elena"]
    Path("parts/3.csv").write_text("name,id\nbob,4\n")
    with pytest.raises(charlm.CharlmError, match="another header"):
        list(filter(trained("names"), "parts", column="name", keep=2))


def test_memory_does_not_hold_the_text(trained):
    model = charlm.load(trained("names"))

    def peak(count):
        tracemalloc.start()
        lines = (f"anna{' ' * 1000}"[: 1000 + number % 2] for number in range(count))
        assert sum(1 for _ in filter(model, lines, keep="50%")) == count // 2
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(36_000) - peak(12_000) < 24_000 * 50


@pytest.mark.parametrize("options", [{}, {"keep": 1, "max_bits": 3}, {"keep": "101%"}, {"keep": 0.5}, {"keep": -1}])
def test_one_valid_limit_is_needed(trained, options):
    with pytest.raises(charlm.CharlmError, match="--keep"):
        filter(trained("names"), LINES, **options)
