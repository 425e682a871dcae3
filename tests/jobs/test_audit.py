"""audit: planted mistakes come first, at their true lines, and no text is judged by a model that saw its copy."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from charlm import CharlmError
from charlm.jobs.auditing import audit
from charlm.kinds.supervised.split import folds_of

TINY = {"hidden": 8, "embedding": 8, "steps": 40, "folds": 2, "seed": 1, "threads": 1}
TOPICS = {"sky": ["cloud", "moon"], "sea": ["wave", "reef"], "land": ["hill", "farm"]}


def rows_of(count):
    chance = random.Random(0)
    labels = chance.choices(list(TOPICS), k=count)
    return [[f"{chance.choice(TOPICS[each])} {''.join(chance.choices('bgjkqxz', k=6))}", each] for each in labels]


def test_changed_labels_come_first_at_their_lines_and_no_file_is_left(cli):
    rows, changed = rows_of(200), (7, 50, 123)
    for place in changed:
        rows[place][1] = "sea" if rows[place][1] == "sky" else "sky"
    # Each record takes two lines, below a header.
    Path("a.csv").write_text("text,topic\n" + "".join(f'"{text}\nend",{label}\n' for text, label in rows))
    Path("checkpoints").mkdir()
    flags = [f"--{name}={value}" for name, value in TINY.items()]
    done = cli("audit", "a.csv", "--column", "text", "--label-column", "topic", "--json", *flags)
    found = list(map(json.loads, done.stdout.splitlines()))
    assert {(row["line"], row["text"], row["label"]) for row in found[:3]} == {
        (2 + 2 * place, f"{rows[place][0]} end", rows[place][1]) for place in changed
    }
    assert all(row["text"].split()[0] in TOPICS[row["predicted"]] for row in found)
    assert len(found) == 200 and [row["prob"] for row in found] == sorted(row["prob"] for row in found)
    assert "accuracy 98.5" in done.stderr
    assert sorted(map(str, Path().rglob("*"))) == ["a.csv", "checkpoints"]


def test_a_missing_label_of_several_and_a_label_of_one_row_are_doubtful():
    rows = rows_of(400)
    texts = [f"{one[0]} {other[0]}" for one, other in zip(rows[::2], rows[1::2], strict=True)]
    labels = [sorted({one[1], other[1]}) for one, other in zip(rows[::2], rows[1::2], strict=True)]
    right, labels[4], labels[9] = labels[4], [], [*labels[9], "stray"]
    first, second = audit(texts=texts, labels=labels, k=2, **TINY)
    assert (first.line, first.prob) == (10, 0)
    assert (second.file, second.line, second.label, sorted(second.predicted)) == (None, 5, [], right)


def test_copies_and_documents_share_a_fold_and_labels_are_spread():
    texts = [f"{text} {text[::-1]}" for text, _ in rows_of(90)]
    texts += [f"{text} thanks" for text in texts[:5]]
    strata, documents = np.arange(95) % 3, np.append(np.arange(85), [-1] * 5 + [85, 86, 87, 88, 89])
    folds = folds_of(texts.__getitem__, np.append(strata[:90], [2, 2, 0, 1, 0]), documents, 3)
    assert folds[:5].tolist() == folds[90:].tolist() and len(set(folds[85:90])) == 1
    assert set(Counter(zip(folds[:85], strata, strict=False)).values()) <= {9, 10, 11}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"output": "m"}, "keeps none"), ({"task": "tagger"}, "--task"), ({}, "too few"), ({"folds": 2}, "two labels")],
)
def test_refusals(options, message):
    with pytest.raises(CharlmError, match=message):
        audit(texts=["one", "two", "ONE"], labels=["a", "b", "a"], **options)
