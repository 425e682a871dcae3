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


def column_of(text, column="name", unit=None, name="table"):
    Path(name).write_bytes(text.encode())
    batches = files.read_records(name, Reading(column=column), unit)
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
    "a column named #": table([["#", "name", "note"], *ROWS[1:]]),
    "one column": table([[row[1]] for row in ROWS]),
    "one column, never quoted": "".join(row[1] + "\n" for row in ROWS),
    "json lines": "".join(json.dumps({"id": 1, "name": name}) + "\r\n\r\n" for name in NAMES),
    "between fences": "Here it is:\n```csv\n" + table() + "```\nAsk, if you need more.\n",
    "json lines between fences": "```json\n" + "".join(json.dumps({"name": name}) + "\n" for name in NAMES) + "```",
    "a json list": json.dumps([{"name": name} for name in NAMES]),
    "a json document": json.dumps({"title": "x", "people": [{"id": 1}, *({"name": name} for name in NAMES)]}, indent=1),
    "an assignment": "window.a.b0 = " + json.dumps([{"who": {"name": name}} for name in NAMES], indent=2) + ";\n",
    "jq's objects": "\n".join(json.dumps({"name": name}, indent=2) for name in NAMES),
    "lists in lines": "".join(
        json.dumps({"a": [{"name": name} for name in NAMES[at : at + 2]]}) + "\n" for at in (0, 2)
    ),
    "a list of texts": json.dumps({"name": NAMES}),
    "ids as keys": json.dumps({str(at): {"name": name} for at, name in enumerate(NAMES)}),
    "rich text": json.dumps([{"name": [name[:2], {"type": "bold", "text": name[2:]}]} for name in NAMES]),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_texts(form):
    assert column_of(SAVED[form]) == NAMES


def values_of(text, *columns, **options):
    Path("table").write_bytes(text.encode())
    return [row.values for rows in files.read_rows("table", Reading(), columns, **options) for row in rows]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("header", [[], [ROWS[0]]])
def test_a_number_counts_columns_and_the_first_row_is_kept_unless_it_is_a_header(delimiter, header):
    rows = [["1", NAMES[1], "y"], *ROWS[1:]]
    assert values_of(table(header + rows, delimiter=delimiter), "2", "1") == [row[1::-1] for row in rows]


@pytest.mark.parametrize(
    ("text", "columns", "values"),
    [
        ("2,x\nemma,ava\n", ["2"], [["emma"]]),
        (",0,1\n0,emma,ava\n", ["1"], [["ava"]]),
        ("2,emma\n1,ava\n", ["2"], [["emma"], ["ava"]]),
        ("a, emma\nb, ava\n", ["2"], [["emma"], ["ava"]]),
        ("id,2024\n1,7\n", ["2024"], [["7"]]),
        ("who,what\nemma,ava\n", ["what", "1"], [["ava", "emma"]]),
        ("  12 emma\n   3 ava\n", ["2", "1"], [["emma", "12"], ["ava", "3"]]),
        ('[["emma", {"age": 3}], ["ava", {"age": 4}]]', ["1", "age"], [["emma", "3"], ["ava", "4"]]),
        ('{"k": ["x"], "m": [{"a": 1, "b": 2}, {"a": 3}]}', ["m.a", "b", "k"], [["1", "2", "x"], ["3", "", "x"]]),
    ],
)
def test_names_numbers_and_paths_find_their_columns(text, columns, values):
    assert values_of(text, *columns) == values


def test_a_json_list_is_streamed_with_its_line_numbers(monkeypatch):
    monkeypatch.setattr(files, "_READ_BYTES", 7)
    Path("table").write_text(json.dumps([{"name": name, "tags": [1, 22]} for name in NAMES], indent=1))
    rows = [row for rows in files.read_rows("table", Reading(), ["name", "tags"], as_is=["tags"]) for row in rows]
    assert [(row.line, row.values) for row in rows] == [(2 + 7 * at, [name, [1, 22]]) for at, name in enumerate(NAMES)]


def test_records_survive_the_edges_of_read_buffers():
    texts = [f"line {number}\nof 하늘, " + "x" * (number % 97) + "." for number in range(20_000)]
    assert column_of(table([["name", "id"], *([text, 1] for text in texts)]), unit="paragraph") == texts


def test_a_line_break_in_a_cell_is_a_space_in_a_line():
    assert column_of('id,name\r\n1,"ann\r\nmarie"\r\n') == ["ann marie"]


def test_a_cell_may_be_longer_than_the_csv_module_allows():
    assert column_of("id,name\n1," + "a" * 200_000) == ["a" * 200_000]


def test_a_stray_quote_in_a_tsv_is_text():
    assert column_of('id\tname\n1\t"no end\n2\t"so" she said\n3\temma\n') == ['"no end', '"so" she said', "emma"]


QUOTED = ['"so good', "awful", 'a 27"', "fine"]


@pytest.mark.parametrize("layout", ["{1}", "{0}\t{1}", "{1}\t{0}", "{0}\t{1}\t{0}"])
def test_two_stray_quotes_in_a_tsv_do_not_swallow_the_rows_between(layout):
    lines = [layout.format("id", "name"), *(layout.format(*row) for row in enumerate(QUOTED))]
    assert column_of("\n".join(lines), name="table.tsv") == QUOTED


def test_two_stray_quotes_in_a_row_do_not_swallow_a_tab():
    assert column_of('name\tnote\n"so good\ta 27"\n') == ['"so good']


@pytest.mark.parametrize("cell", ["ann\nmarie", "if x:\n\treturn", "a\tb"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_tsv_with_proper_quoting_keeps_its_cells(cell, order):
    rows = [row[::order] for row in (["id", "name"], [1, cell], [2, "emma"])]
    assert column_of(table(rows, delimiter="\t"), unit="paragraph") == [cell, "emma"]


def test_several_columns_come_with_their_lines_and_the_other_fields():
    Path("a.csv").write_text('Our names\nnote,label,text,note\nx,1,"ann\nmarie",y\n\nz,2\n')
    Path("a.jsonl").write_text('\n{"text": "ann", "label": 1, "note": [1.5]}\n')
    rows = [
        row
        for name in ("a.csv", "a.jsonl")
        for rows in files.read_rows(name, Reading(), ["text", "label"])
        for row in rows
    ]
    assert [(row.line, row.values, row.others) for row in rows] == [
        (3, ["ann\nmarie", "1"], {"note": "x", "note.1": "y"}),
        (6, ["", "2"], {"note": "z", "note.1": ""}),
        (2, ["ann", "1"], {"note": [1.5]}),
    ]
    with pytest.raises(charlm.CharlmError, match="no column 'tag'"):
        list(files.read_rows("a.csv", Reading(), ["text", "tag"]))


@pytest.mark.parametrize(
    ("data", "column", "skipped"),
    [
        (b'id,name\n1,emma\n2,a,b\n3,"x\ny\xff"\n4,"open\n5,ava\n', "name", "3 records .* line 3: 3 fields"),
        (
            b'```\n{"name": "emma"}\n{"na\n{"id": 1}\n{"name": "\xff"}\n{"name": "ava"}\n```',
            "name",
            "3 records .* line 3",
        ),
        (b"emma\nol\xffivia\nmi\0a\nava", None, "2 records .* line 2: not utf-8"),
    ],
    ids=["csv", "json", "lines"],
)
def test_bad_records_are_skipped_whole_and_counted(data, column, skipped):
    Path("table").write_bytes(data)
    with pytest.warns(UserWarning, match=f"Skipped {skipped}"):
        batches = list(files.read_records("table", Reading(column=column, skip_bad=True)))
    assert [text for batch in batches for text in batch.texts] == ["emma", "ava"]


def test_an_empty_cell_keeps_its_place():
    assert column_of("id,name\n1,\n2\n3,emma\n") == ["", "", "emma"]
    assert column_of('name\nmira\n""\n\nelsa\n') == ["mira", "", "elsa"]
    assert column_of('{"name": null}\n{"name": 12}\n') == ["", "12"]


def test_letter_case_tells_columns_apart_where_it_must():
    assert column_of("Name,name\nA,b\n") == ["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,text\n1,name\n", "no column 'name'. The columns are: 'id', 'text'."),
        ("Our names\nid;text\n1;a\n", "The columns are: 'id', 'text'."),
        ("name,name\na,b\n", "2 columns named 'name'"),
        ("id,name\n1,a\n2,ann, marie\n", "line 3: 3 fields, but the first row has 2"),
        ('id,name\n1,a\n2,"ann\n3,b\n', "line 3: a quoted field does not end"),
        ('{"name": "a"}\n{"text": "b"}\n', "line 2: there is no column 'name'. The columns are: 'text'."),
        (
            '{"name": "a"}\n\n{"name": "b\n',
            "line 3: not JSON: it is cut off inside the string that starts at character 10",
        ),
        ('{"name": "a", "id": 1\n', "line 1: not JSON: it is cut off before the object closes"),
        ("{'name': 'a'}\n", "line 1: not JSON: expecting property name enclosed in double quotes at character 2"),
        ('# columns: id, name\n{"id": 1, "name": "a"}\n', "line 1: not JSON, but a comment"),
        ('Here are the names:\n\n{"name": "a"}\n', "line 1: not JSON"),
        ('[\n  {"name": "a"},\n  {"name" "b"}\n]\n', "line 3: not JSON: expecting ':'"),
        ('[\n  {"name": "a"},\n', "not JSON: it is cut off"),
        ('[{"a": {"b": 1}}]', "no column 'name'. The columns are: 'a.b'."),
        ('{"a": {"name": 1}, "b": [{"name": 2}]}', "could mean 'a.name', 'b.name'"),
        ('{"name": {"first": "a"}}\n', "Name a field of text, such as 'name.first'"),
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
