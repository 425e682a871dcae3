"""The n-gram index and cache lookups in NumPy: their definition, the reference for the C, and the fallback without it.

docs/counts.md explains them. A place is an offset in a text, and its context is the tokens before it, latest first.
A follower is a token that came after a matching context, and a tally is a weighted count of those matches.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Flags, Floats, Ids

Text: TypeAlias = NDArray[np.unsignedinteger]

MATCH_LIMIT = 32  # tokens. An index's text starts with this many EOS, so that every place has a whole context.
MOST_NEIGHBOURS, MOST_RECENT = 256, 448
PROBES_PER_NEIGHBOUR = 4

# Five tallies are kept for each follower. In the first four, a match counts exp(-rate) times less for each token by
# which it is shorter than the longest. In the last, it counts less with age.
LONGEST, CLOSE, BROAD, RECENT_LONGEST, RECENT_ALL = range(TALLIES := 5)
HALF_AGE = 32
FEATURES = 2 * TALLIES  # log(1 + 4 tally) for each, then tally / (total + SHARE_PRIOR)
SHARE_PRIOR = 0.3
MIXED_TALLIES = [LONGEST, CLOSE, RECENT_LONGEST]
LENGTH_CLASS = np.searchsorted([0, 1, 2, 3, 4, 5, 6, 7, 10, 13, 17, 23, 31], np.arange(MATCH_LIMIT + 1))
LENGTH_CLASSES = 14
SUMMARY = 3 * LENGTH_CLASSES + 7


class Settings(NamedTuple):
    neighbours: int  # rows of the index that one lookup reads
    recent: int  # the cache's size: how many earlier tokens of the same input are searched
    recent_least: int  # the shortest match that counts in the cache
    sharpness: float
    mixed_width: int  # the columns of the embedding that are mixed
    kneser_ney: bool = False  # in the CLOSE tally, a follower counts once for each branch: see `_is_new_branch`

    @property
    def fading_rates(self) -> list[float]:
        close, broad = (0.7, 0.3) if self.kneser_ney else (0.7 * self.sharpness, 0.15 * self.sharpness)
        return [np.inf, close, broad, self.sharpness]


class Followers(NamedTuple):
    """The distinct tokens that followed each of some contexts."""

    spans: Ids  # [..., 2]: where each context's entries start and end
    tokens: NDArray[np.int32]  # [entries]
    features: Floats  # [entries, FEATURES]

    def entries(self) -> tuple[Ids, Ids]:
        """The entries in use, and the context that each belongs to. `spans` must be [N, 2]."""
        sizes = self.spans[:, 1] - self.spans[:, 0]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        return np.arange(len(owners)) + (self.spans[:, 1] - sizes.cumsum())[owners], owners


class Matches(NamedTuple):
    """Arrays [contexts, places looked at]."""

    tokens: NDArray[Any]
    lengths: Ids
    found: Flags
    is_new_branch: Flags | None = None  # only for Kneser-Ney counting


def sorted_places(text: Text) -> NDArray[np.int32]:
    """Every place after the padding, by its context and then by place. Each round doubles the length compared."""
    ranks, length = text.astype(np.int64), 1
    while length < MATCH_LIMIT:
        earlier = np.append(np.zeros(length, np.int64), ranks[:-length])
        ranks, length = np.unique(ranks * (ranks.max() + 1) + earlier, return_inverse=True)[1], 2 * length
    return (MATCH_LIMIT + np.argsort(ranks[MATCH_LIMIT - 1 : -1], kind="stable")).astype(np.int32)


def tally(
    counted: Text,
    order: NDArray[np.int32],
    settings: Settings,
    embedding: Floats,
    text: Text,
    ends: Ids,
    reach: Ids,
    hidden: Ids | None,
) -> tuple[Followers, Floats]:
    """The followers of the contexts of `ends` [N] in `text`, each `reach` tokens long, and their mixed vectors.

    The index's places from `hidden[:, 0]` up to `hidden[:, 1]` are masked.
    """
    context_lengths = np.minimum(reach, MATCH_LIMIT)
    contexts = _contexts(text, ends)
    corpus = _corpus_matches(counted, order, settings, text, ends, context_lengths, hidden)
    recent, ages = _recent_matches(text, ends, reach, contexts, settings)
    longest, recent_longest = (each.lengths.max(axis=1, where=each.found, initial=0) for each in (corpus, recent))
    shortest = corpus.lengths.min(axis=1, where=corpus.found, initial=MATCH_LIMIT) * corpus.found.any(axis=1)

    factors = np.exp(-np.array(settings.fading_rates))
    corpus_gaps = (longest[:, None] - corpus.lengths)[corpus.found]
    recent_gaps = (recent_longest[:, None] - recent.lengths)[recent.found]
    weights = np.zeros((len(corpus_gaps) + len(recent_gaps), TALLIES))
    weights[: len(corpus_gaps), :RECENT_LONGEST] = factors[:RECENT_LONGEST] ** corpus_gaps[:, None]
    if corpus.is_new_branch is not None:
        weights[: len(corpus_gaps), CLOSE] *= corpus.is_new_branch[corpus.found]
    weights[len(corpus_gaps) :, RECENT_LONGEST] = factors[RECENT_LONGEST] ** recent_gaps
    weights[len(corpus_gaps) :, RECENT_ALL] = HALF_AGE / (HALF_AGE + ages[recent.found.nonzero()[1]])

    vocabulary, queries = len(embedding), np.arange(len(ends))[:, None]
    keys = [
        (queries * vocabulary + each.tokens.astype(np.int64).clip(max=vocabulary - 1))[each.found]
        for each in (corpus, recent)
    ]
    distinct, entry_of = np.unique(np.concatenate(keys), return_inverse=True)
    owners, tokens = np.divmod(distinct, vocabulary)
    tallies = _summed(weights, entry_of, len(distinct))
    totals = _summed(tallies, owners, len(ends))
    shares = tallies / (totals + SHARE_PRIOR)[owners]
    peaks = np.zeros_like(totals)
    np.maximum.at(peaks, owners, shares)

    vectors = embedding[tokens, : settings.mixed_width]
    mixed = [
        *(_summed(shares[:, kind, None] * vectors, owners, len(ends)) for kind in MIXED_TALLIES),
        *(np.eye(LENGTH_CLASSES)[LENGTH_CLASS[length]] for length in (longest, shortest, recent_longest)),
        np.log1p(totals[:, LONGEST]) / 2,
        np.log1p(np.bincount(np.unique(keys[0]) // vocabulary, minlength=len(ends))) / 2,
        np.log1p(totals[:, RECENT_LONGEST]) / 2,
        peaks[:, MIXED_TALLIES],
        longest == context_lengths,
    ]
    spans = owners.searchsorted(queries + np.arange(2))
    features = np.hstack([np.log1p(4 * tallies), shares], dtype=np.float32)
    return Followers(spans, tokens.astype(np.int32), features), np.column_stack(mixed).astype(np.float32)


def boost(logits: Floats, gains: Floats, followers: Followers) -> None:
    """Add to each follower's logit its features times its context's `gains` [N, FEATURES]."""
    entries, owners = followers.entries()
    logits[owners, followers.tokens[entries]] += (followers.features[entries] * gains[owners]).sum(axis=1)


def _contexts(text: Text, places: NDArray[Any]) -> Text:
    """[..., MATCH_LIMIT]"""
    contexts: Text = text.take(places[..., None] - 1 - np.arange(MATCH_LIMIT), mode="clip")
    return contexts


def _shared_lengths(theirs: Text, ours: Text, most: Ids) -> Ids:
    differs = theirs != ours
    lengths: Ids = np.minimum(np.where(differs.any(axis=-1), differs.argmax(axis=-1), MATCH_LIMIT), most)
    return lengths


def matching_rows(counted: Text, order: NDArray[np.int32], text: Text, ends: Ids, reach: Ids) -> tuple[Ids, Ids]:
    """The range of the index's rows that match each context in full, by binary search."""
    contexts, lengths = _contexts(text, ends), np.minimum(reach, MATCH_LIMIT)

    def rows_before(full_matches_too: bool) -> Ids:
        rows, span, each = np.zeros(len(contexts), np.int64), len(order) + 1, np.arange(len(contexts))
        while half := span // 2:
            theirs = _contexts(counted, _places_at(counted, order, rows + half - 1))
            shared = _shared_lengths(theirs, contexts, lengths)
            differing = each, shared.clip(max=MATCH_LIMIT - 1)
            rows += half * np.where(shared == lengths, full_matches_too, theirs[differing] < contexts[differing])
            span -= half
        return rows

    return rows_before(False), rows_before(True)


def _places_at(counted: Text, order: NDArray[np.int32], rows: Ids) -> NDArray[np.int32]:
    return order.take(rows, mode="clip").clip(MATCH_LIMIT, len(counted) - 1)


def _corpus_matches(
    counted: Text, order: NDArray[np.int32], settings: Settings, text: Text, ends: Ids, lengths: Ids, hidden: Ids | None
) -> Matches:
    if not len(order) or not (wanted := settings.neighbours):
        return Matches(*(np.zeros((len(ends), 0), kind) for kind in (np.int64, np.int64, bool)))
    contexts = _contexts(text, ends)
    first, end = (rows[:, None] for rows in matching_rows(counted, order, text, ends, lengths))
    if hidden is None:
        # The rows around those that match in full or, if there are more of those, rows spread evenly over them.
        span = np.maximum(end - first, wanted)
        rows = first + (end - first - span) // 2 + np.arange(wanted) * span // wanted
        found = (rows >= 0) & (rows < len(order))
    else:
        probes = np.arange(PROBES_PER_NEIGHBOUR * wanted)
        spread = first + probes * np.maximum(end - first, len(probes)) // len(probes)
        probed = np.stack([spread, first - 1 - probes, end + probes])
        places = _places_at(counted, order, probed)
        visible = (probed >= 0) & (probed < len(order)) & ((places < hidden[:, :1]) | (places >= hidden[:, 1:]))
        visible[0] &= spread < end
        rows, found = _chosen_rows(probed, visible, wanted)
    places = _places_at(counted, order, rows)
    shared = _shared_lengths(_contexts(counted, places), contexts[:, None], lengths[:, None])
    is_new = _is_new_branch(counted, places, shared, found, lengths) if settings.kneser_ney else None
    return Matches(counted[places], shared, found, is_new)


def _is_new_branch(counted: Text, places: NDArray[np.int32], shared: Ids, found: Flags, lengths: Ids) -> Flags:
    """Whether no other match has counted for this follower, after parting from the context at the same token.

    These are Kneser and Ney's continuation counts: one frequent phrase says little about contexts that differ from it.
    """
    queries, picks = np.indices(places.shape)
    parting = np.where(found & (shared < lengths[:, None]), counted[places - shared - 1], -1 - picks)
    branches = np.stack([queries, counted[places], shared, parting]).reshape(4, -1)
    order = np.lexsort(branches)
    is_new = np.ones(places.size, bool)
    is_new[order[1:]] = np.diff(branches[:, order]).any(axis=0)
    return is_new.reshape(places.shape)


def _chosen_rows(probed: Ids, visible: Flags, wanted: int) -> tuple[Ids, Flags]:
    """The same choice among the unmasked rows. The arrays hold the full matches, the rows before and the rows after."""
    counts, picks = visible.sum(axis=2, keepdims=True), np.arange(wanted)
    spare = np.maximum(wanted - counts[0], 0)
    full = picks * np.maximum(counts[0], wanted) // wanted
    ranks = np.stack([full, *np.broadcast_to(picks, (2, *full.shape))])
    found = ranks < np.minimum(counts, np.stack([counts[0], (spare + 1) // 2, spare // 2]))
    in_order = np.take_along_axis(probed, np.argsort(~visible, axis=2, kind="stable"), axis=2)
    return np.hstack(list(np.take_along_axis(in_order, ranks, axis=2))), np.hstack(list(found))


def _recent_matches(text: Text, ends: Ids, reach: Ids, contexts: Text, settings: Settings) -> tuple[Matches, Ids]:
    """The matches at each age, the latest first, and those ages."""
    window = np.minimum(reach, settings.recent)[:, None]
    ages = np.arange(window.max(initial=0))
    earlier = text.take(ends[:, None] - 1 - np.arange(len(ages) + MATCH_LIMIT), mode="clip")
    room = window - 1 - ages
    lengths, matching = np.zeros(room.shape, np.int64), room > 0
    for back in range(MATCH_LIMIT):
        matching &= (earlier[:, back + 1 : back + 1 + len(ages)] == contexts[:, back, None]) & (back < room)
        if not matching.any():
            break
        lengths += matching
    found = (room > 0) & (lengths >= settings.recent_least)
    return Matches(earlier[:, : len(ages)], lengths, found & (found.cumsum(axis=1) <= MOST_RECENT)), ages


def _summed(values: NDArray[np.float64], groups: Ids, count: int) -> NDArray[np.float64]:
    """The sum of the rows of `values` in each of `count` groups."""
    width = values.shape[1]
    cells = groups[:, None] * width + np.arange(width)
    return np.bincount(cells.ravel(), values.ravel(), count * width).astype(np.float64).reshape(count, width)
