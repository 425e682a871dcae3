"""Spans in every scheme, against seqeval, and the search among possible tags, against trying them all."""

from itertools import product

import numpy as np
import pytest
from seqeval.metrics.sequence_labeling import get_entities

from charlm.kinds.tagger.network import Search
from charlm.kinds.tagger.schemes import Tagset, rewritten, stretches

WRITTEN = {
    "BIO": "B-A I-A I-A B-A O B-X B-A I-A",
    "BIOES": "B-A I-A E-A S-A O S-X B-A E-A",
    "BILOU": "B-A I-A L-A U-A O U-X B-A L-A",
    "BMES": "B-A M-A E-A S-A O S-X B-A E-A",
    "IOB1": "I-A I-A I-A B-A O I-X I-A I-A",
    "IOE": "I-A I-A E-A E-A O E-X I-A E-A",
}


def test_any_tags_give_the_spans_that_seqeval_finds():
    for tags in product(["O", "B-A", "I-A", "E-A", "S-A", "I-X-Y", "E-X-Y"], repeat=4):
        assert [(label, start, end - 1) for start, end, label in stretches(tags)] == get_entities(list(tags))


@pytest.mark.parametrize("scheme", WRITTEN)
@pytest.mark.parametrize("joint", "-_")
def test_a_scheme_is_recognised_and_written_back(scheme, joint):
    tags = WRITTEN[scheme].replace("-", joint).split()
    tagset = Tagset.learn([tags, ["O"]])
    assert (tagset.scheme, tagset.labels) == (scheme, ["A", "X"])
    assert stretches(tags) == [(0, 3, "A"), (3, 4, "A"), (5, 6, "X"), (6, 8, "A")]
    assert tagset.written(tagset.ids([tags])) == tags
    assert set(tags) <= set(tagset.tags)


@pytest.mark.parametrize(
    ("tags", "scheme"),
    [
        ("NOUN B-X", None),
        ("0 1 2", None),
        ("O", None),
        ("S M L", None),
        ("M S B", None),
        ("B M E S", "BMES"),
        ("I-A O", "IO"),
    ],
)
def test_which_tags_mark_spans(tags, scheme):
    assert Tagset.learn([tags.split()]).scheme == scheme


@pytest.mark.parametrize("tags", ["B-A O B-X", "B E S"])
def test_the_search_finds_the_best_possible_states(tags):
    states = Tagset.learn([tags.split()]).states
    lengths = np.array([1, 2, 3, 4] * 8)
    ends = lengths.cumsum()
    scores = np.random.default_rng(0).normal(size=(ends[-1], len(states))).astype(np.float32)
    found = Search(states)(scores, ends - lengths, ends)

    def is_possible(path):
        return rewritten(named := [states[each] for each in path], "BIOES") == named

    paths = {size: np.array([*filter(is_possible, product(range(len(states)), repeat=size))]) for size in range(1, 5)}
    for length, end in zip(lengths, ends, strict=True):
        totals = scores[np.arange(end - length, end), paths[length]].sum(axis=1)
        assert found[end - length : end].tolist() == paths[length][totals.argmax()].tolist()
