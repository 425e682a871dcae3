"""Choosing the examples that are held out. The choice depends on the corpus alone, not on its order or the seed."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import xxhash


def held_out(groups: Sequence[str], strata: Sequence[str], wanted: int) -> set[int]:
    """The places of at most `wanted` examples. A group stays on one side, and each stratum keeps its share."""
    members = defaultdict(list)
    for place, group in enumerate(groups):
        members[group].append(place)
    quotas = _quotas(Counter(strata), wanted)
    # An example with many copies is a large part of what there is to learn, and says little about new ones.
    largest = max(2, wanted // 10)
    held: set[int] = set()
    for group in sorted(members, key=_hash):
        places = members[group]
        if len(places) <= largest and quotas[strata[places[0]]]:
            needed = Counter(strata[place] for place in places)
            if all(quotas[stratum] >= count for stratum, count in needed.items()):
                quotas.subtract(needed)
                held.update(places)
    return held


def _quotas(sizes: Counter[str], wanted: int) -> Counter[str]:
    """Each stratum's part of `wanted`, always less than half of it. Rounding carries over, so small ones get a turn."""
    quotas: Counter[str] = Counter()
    total, before = sizes.total(), 0
    for stratum in sorted(sizes, key=_hash):
        size = sizes[stratum]
        quotas[stratum] = min((before + size) * wanted // total - before * wanted // total, (size - 1) // 2)
        before += size
    return quotas


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())
