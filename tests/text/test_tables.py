"""--column: one field of a table, however it was saved."""

import csv
import gzip
import io
import json
import re
from pathlib import Path

import pytest

import charlm
from charlm.text import files
from charlm.text.files import Reading

NAMES = ["emma", "ann, marie", 'the "kid"', "zoé; 하늘"]
ROWS = [["id", "name", "note"], *([str(number), name, "x"] for number, name in enumerate(NAMES))]


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def column_of(text, column="name", unit=None):
    Path("table").write_bytes(text.encode())
    batches = files.read_records("table", Reading(column=column), unit)
    return [text for records in batches for text in records.texts]


SAVED = {
    "excel": "\ufeff" + table(),
    "unix, no last line end": table(lineterminator="\n").rstrip(),
    "old mac": table(lineterminator="\r"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "semicolons": table(delimiter=";"),
    "a sep line": "sep=;\r\n" + table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "tabs, never quoted": "".join("\t".join(row) + "\n" for row in ROWS),
    "a title and empty rows": "Our names,,\r\n,,\r\n" + table([*ROWS[:2], ["", "", ""], [], *ROWS[2:]]),
    "spare columns": table([["", *row, "", ""] for row in ROWS]),
    "capitals and spaces in the header": table([["ID", " Name ", "Note"], *ROWS[1:]]),
    "spaces after commas": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "one column": table([[row[1]] for row in ROWS]),
    "one column, never quoted": "".join(row[1] + "\n" for row in ROWS),
    "json lines": "".join(json.dumps({"id": 1, "name": name}) + "\r\n\r\n" for name in NAMES),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_texts(form):
    assert column_of(SAVED[form]) == NAMES


def test_records_survive_the_edges_of_read_buffers():
    texts = [f"line {number}\nof 하늘, " + "x" * (number % 97) + "." for number in range(20_000)]
    assert column_of(table([["name", "id"], *([text, 1] for text in texts)]), unit="paragraph") == texts


def test_a_line_break_in_a_cell_is_a_space_in_a_line():
    assert column_of('id,name\r\n1,"ann\r\nmarie"\r\n') == ["ann marie"]


def test_a_cell_may_be_longer_than_the_csv_module_allows():
    assert column_of("id,name\n1," + "a" * 200_000) == ["a" * 200_000]


def test_a_stray_quote_in_a_tsv_is_text():
    assert column_of('id\tname\n1\t"no end\n2\t"so" she said\n3\temma\n') == ['"no end', '"so" she said', "emma"]


def test_an_empty_cell_keeps_its_place():
    assert column_of("id,name\n1,\n2\n3,emma\n") == ["", "", "emma"]
    assert column_of('{"name": null}\n{"name": 12}\n') == ["", "12"]


def test_letter_case_tells_columns_apart_where_it_must():
    assert column_of("Name,name\nA,b\n") == ["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,text\n1,name\n", "no column 'name'. The columns are: 'id', 'text'."),
        ("Our names\nid;text\n1;a\n", "The columns are: 'id', 'text'."),
        ("name,name\na,b\n", "2 columns named 'name'"),
        ("id,name\n1,a\n2,ann, marie\n", "line 3: 3 fields, but the header has 2"),
        ('id,name\n1,a\n2,"ann\n3,b\n', "line 3: a quoted field does not end"),
        ('{"name": "a"}\n{"text": "b"}\n', "line 2: there is no column 'name'. The columns are: 'text'."),
        ('{"name": "a"}\n\n{"name": "b\n', "line 3: not JSON"),
        ('[\n  {"name": "a"}\n]\n', "line 1: a JSON list"),
        ('{"name": ["a"]}\n', "holds a list"),
        ('{"name": "\\ud800"}\n', "line 1: The text is not valid Unicode"),
    ],
)
def test_a_broken_table_is_refused_with_its_cause(text, message):
    with pytest.raises(charlm.CharlmError, match=re.escape(message)):
        column_of(text)


def test_score_reads_a_column_from_stdin_and_from_utf_16_in_gzip(cli, trained):
    model = trained("names")
    Path("names.tsv.gz").write_bytes(gzip.compress(table(delimiter="\t").encode("utf-16")))
    expected = cli("score", "-m", model, *NAMES).stdout
    assert cli("score", "-m", model, "--column", "name", stdin=table()).stdout == expected
    assert cli("score", "-m", model, "--column=name", "-f", "names.tsv.gz", "--encoding=utf-16").stdout == expected


def test_results_before_a_bad_record_stand(cli, trained):
    done = cli("score", "-m", trained("names"), "--column", "name", stdin='{"name": "emma"}\n{oops\n', status=1)
    assert done.stdout.endswith("\temma\n")
    assert "stdin, line 2" in done.stderr


def test_training_and_perplexity_on_a_column_equal_those_on_its_lines():
    Path("names.csv").write_bytes(SAVED["a title and empty rows"].encode())
    Path("names.txt").write_bytes("\n".join(NAMES).encode())
    options = {"steps": 3, "hidden": 8, "seed": 1, "threads": 1}
    from_table, from_lines = charlm.train("names.csv", column="name", **options), charlm.train("names.txt", **options)
    result = from_table.perplexity("names.csv", column="name")
    assert (result.sequences, result.log_prob) == (len(NAMES), from_lines.perplexity("names.txt").log_prob)


def test_training_on_a_table_without_the_flag_gives_a_note(cli):
    Path("names.csv").write_bytes(table().encode())
    assert "--column NAME" in cli("train", "names.csv", "--steps", 1, "--hidden", 8, "--threads", 1).stderr
