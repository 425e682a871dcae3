"""Sentences in which a relative clause of a chosen length parts the verb from its subject."""

from random import Random
from typing import NamedTuple

GAPS = range(2, 31)  # words between the subject and its verb, "which" included

_NOUNS = ("cat", "dog", "bird", "horse", "goat", "rabbit", "duck", "frog", "lion", "tiger", "bear", "otter")
_ADJECTIVES = ("old", "young", "small", "large", "brown", "grey", "wild", "tame", "shy", "bold", "thin", "lazy")
# Past tenses, which are the same for either number.
_INTRANSITIVE = ("slept", "waited", "played", "rested", "wandered", "hid", "ran", "sat", "jumped", "stayed")
_TRANSITIVE = ("saw", "chased", "followed", "heard", "passed", "watched")
_PREPOSITIONS = ("near", "behind", "beside", "with", "among")
_ADVERBS = ("quietly", "often", "again", "outside", "happily", "yesterday")
_ENDINGS = ("hungry", "tired", "asleep", "full")


class Pair(NamedTuple):
    """A sentence with the right verb and with the wrong one."""

    good: str
    bad: str


class Sentences:
    """Test pairs for each gap, and training sentences, none of which has a test's words up to the verb.

    Each test comes with both numbers of its subject, so a model that ignores the subject gets exactly half right.
    """

    def __init__(self, tests_for_each_gap: int, seed: int) -> None:
        self._random = Random(seed)
        self._held_out: set[tuple[str, str]] = set()
        self.tests: dict[int, list[Pair]] = {gap: [] for gap in GAPS}
        for gap, pairs in self.tests.items():
            while len(pairs) < tests_for_each_gap:
                self._held_out.add(frame := self._new_frame(gap))
                ending = self._random.choice(_ENDINGS)
                pairs += [_pair(*frame, ending, plural) for plural in (False, True)]

    def corpus(self, count: int, gaps: range) -> list[str]:
        choice = self._random.choice
        return [
            _pair(*self._new_frame(choice(gaps)), choice(_ENDINGS), choice((False, True))).good for _ in range(count)
        ]

    def _new_frame(self, gap: int) -> tuple[str, str]:
        while (frame := _frame(gap, self._random)) in self._held_out:
            pass
        return frame


def _pair(subject: str, clause: str, ending: str, plural: bool) -> Pair:
    verbs = ("were", "was") if plural else ("was", "were")
    return Pair(*(f"the {subject}{'s' * plural}, {clause}, {verb} {ending}" for verb in verbs))


def _frame(gap: int, random: Random) -> tuple[str, str]:
    """A singular subject, and a clause of `gap` words that tells nothing of its number."""
    clause = ["which", random.choice(_INTRANSITIVE)]
    while room := gap - len(clause):
        clause += random.choice([phrase for phrase in _phrases(random) if len(phrase) <= room])
    return f"{random.choice(_ADJECTIVES)} {random.choice(_NOUNS)}", " ".join(clause)


def _phrases(random: Random) -> list[list[str]]:
    """One of each way to go on. The noun is a distractor, of either number."""
    distractor = random.choice(_NOUNS) + random.choice(("", "s"))
    noun_phrase = ["the", *random.sample(_ADJECTIVES, random.randrange(2)), distractor]
    return [
        [random.choice(_ADVERBS)],
        ["and", random.choice(_INTRANSITIVE)],
        [random.choice(_PREPOSITIONS), *noun_phrase],
        ["and", random.choice(_TRANSITIVE), *noun_phrase],
    ]
