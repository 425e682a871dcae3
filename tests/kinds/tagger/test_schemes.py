"""Spans in every scheme, against seqeval, and the search among possible tags, against trying them all."""

import re
from itertools import product

import numpy as np
import pytest
from seqeval.metrics.sequence_labeling import get_entities

from charlm.kinds.tagger.network import Search
from charlm.kinds.tagger.schemes import Tagset, rewritten
from charlm.text.spans import spans_of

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
        assert [(label, start, end - 1) for start, end, label in spans_of(tags)] == get_entities(list(tags))


@pytest.mark.parametrize("scheme", WRITTEN)
@pytest.mark.parametrize(("spelling", "outside"), [(r"\1-\2", "O"), (r"\1_\2", "0"), (r"\2-\1", "O"), (r"\2_\1", "-")])
def test_a_scheme_is_recognised_and_written_back(scheme, spelling, outside):
    tags = re.sub(r"(\w)-(\w)", spelling, WRITTEN[scheme]).replace("O", outside).split()
    tagset = Tagset.learn([tags])
    assert (tagset.scheme, tagset.labels) == (scheme, ["A", "X"])
    assert spans_of(tags) == [(0, 3, "A"), (3, 4, "A"), (5, 6, "X"), (6, 8, "A")]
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
        ("SPEAKER_A SPEAKER_B", None),
        ("NOUN_M VERB_S", None),
        ("B-A I-A O B-A 0", "BIO"),
    ],
)
def test_which_tags_mark_spans(tags, scheme):
    assert Tagset.learn([tags.split()]).scheme == scheme


def test_a_bare_inside_tag_goes_on_with_its_span():
    tags = ["B_TOWN", "I", "O", "B_FIRM", "I", "I"]
    tagset = Tagset.learn([tags])
    assert spans_of(tags) == [(0, 2, "TOWN"), (3, 6, "FIRM")]
    assert tagset.labels == ["FIRM", "TOWN"] and set(tagset.tags) == set(tags)
    assert tagset.written(tagset.ids([tags])) == tags


def test_one_odd_letter_changes_no_scheme():
    assert Tagset.learn([["B-A", "I-A"]] * 3 + [["L-A"], ["E-A"]]).scheme == "BIO"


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
