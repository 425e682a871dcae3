"""A tagger's corpus, and the plan that follows from its size and the budget."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from charlm.errors import CharlmError
from charlm.kinds.supervised.evaluation import Example
from charlm.kinds.supervised.examples import (
    Size,
    SupervisedExamples,
    SupervisedPlan,
    first_weights,
    grown,
)
from charlm.kinds.tagger.cutting import Cutter
from charlm.kinds.tagger.features import Features, features_of
from charlm.kinds.tagger.model import Tagger
from charlm.kinds.tagger.parts import TaggerParts, weight_shapes
from charlm.kinds.tagger.schemes import MOST_STATES, Tagset, stretches
from charlm.layers.features import FeatureIndex, frequent_keys
from charlm.text.features import Keys
from charlm.training.events import Note, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Earlier, Sources, Task

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

_LONGEST = 256  # tokens; a longer sentence is learnt in pieces
_BATCH_TOKENS = 500
_MOST_SPELLINGS, _MOST_PAIRS = 200_000, 100_000  # features
RATE = 0.006
_SIZES = [Size(1, 64, 64), Size(1, 96, 96), Size(1, 128, 128), Size(2, 128, 128)]  # the last is a guess
_LARGE_CORPUS = 100_000  # tokens; a smaller one has no use for the larger sizes
_FEWEST_EPOCHS = 10
_FEATURE_COST = 1000  # of one column of a token's features, in weights
_DROPOUT, _MOST_DROPOUT = 0.075, 0.35  # for each doubling of the epochs
_COUNTED_TOKENS = 2**17


class TaggerExamples(SupervisedExamples):
    model_class = Tagger
    parts_class = TaggerParts
    own_flags = ("label_column", "bidirectional")
    beside = "tags"

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report
    ) -> Iterable[list[Example]]:
        longest, tags = 0, set[str]()
        for batch in super().read_corpus(sources, options, earlier, report):
            longest = max(longest, *(len(tokens) for tokens, _ in batch))
            tags.update(tag for _, answers in batch for tag in answers)
            _check_count(len(tags))
            yield [piece for sentence in batch for piece in _pieces(*sentence)]
        if len(tags) == 1 and earlier is None:
            raise CharlmError(
                f"Every token has the tag {tags.pop()!r:.40}, so there is nothing to learn. "
                "Name the column of tags with --label-column."
            )
        if longest > 4 * _LONGEST:
            report(Note(f"One sentence has {longest:,} tokens. Put an empty line after each sentence, if you can."))

    @cached_property
    def features(self) -> Features:
        return features_of([tokens for tokens, _ in self.train])

    def start(
        self, options: TrainOptions, seed: int, base: Any, ranks: "Ranks", report: Report
    ) -> tuple[SupervisedPlan, TaggerParts]:
        from charlm.training import hardware

        tokens = len(self.features.words)
        batch_size = max(1, round(min(_BATCH_TOKENS, 2 * tokens**0.5) * len(self.train) / tokens))
        architecture, epochs = self.sized(
            options,
            ranks,
            _SIZES if tokens >= _LARGE_CORPUS else _SIZES[:2],
            lambda shape: tokens * (shape.encoder_parameters + _FEATURE_COST * shape.embedding),
            batch_size=batch_size,
            fewest_epochs=_FEWEST_EPOCHS,
        )
        most = min(40, max(10, 8000 / math.sqrt(tokens)))
        dropout = min(_MOST_DROPOUT, _DROPOUT * math.log2(1 + min(epochs, most)))
        fields = self.plan_fields(
            options, seed, ranks, most_epochs=most, batch_size=batch_size, lr=RATE, dropout=dropout
        )
        plan = SupervisedPlan(**fields)

        tagset = self._tagset(base)
        keys = (
            self._frequent_keys() if base is None else np.union1d(self._frequent_keys(), base.tensors["feature_keys"])
        )
        shapes = weight_shapes(architecture, len(keys), len(tagset.states))
        floats_a_token = 12 * architecture.width * architecture.layers + 3 * len(tagset.states)
        activations = plan.batch_size * int(self.features.lengths.max()) * floats_a_token
        hardware.check_memory(sum(map(math.prod, shapes.values())), activations, ranks)
        weights = first_weights(architecture, shapes, seed, {"features": 0.01})
        if base is not None:
            same_tags = tagset.states[: len(base.tagset.states)] == base.tagset.states
            kept = ("encoder.", "output.") if same_tags else "encoder."
            weights = grown(weights, {name: each for name, each in base.tensors.items() if name.startswith(kept)})
            weights["features"][FeatureIndex(keys).ids(base.tensors["feature_keys"])] = base.tensors["features"][1:]
        weights["features"][0] = 0
        cutter = Cutter.learn([tokens for tokens, _ in self.train]) if base is None else base.cutter
        return plan, TaggerParts(
            tensors=weights | {"feature_keys": keys},
            training={},
            architecture=architecture,
            corpus=self.facts,
            tagset=tagset,
            cutter=cutter,
        )

    def task(self, plan: Any, parts: Any, cursor: Cursor, ranks: "Ranks", threads: int) -> Task:
        from charlm.kinds.tagger.task import TaggerTask

        return TaggerTask(self, plan, parts, cursor, ranks, threads)

    def _tagset(self, base: TaggerParts | None) -> Tagset:
        """With --init, new tags follow that model's own, unless the two sets have nothing in common."""
        tagset = Tagset.learn([tags for _, tags in self.train + ([] if self.kept_valid else self.valid)])
        if base is not None and not set(base.tagset.states).isdisjoint(tagset.states):
            states = tuple(dict.fromkeys(base.tagset.states + tagset.states))
            if states == base.tagset.states or bool(tagset.scheme) == bool(base.tagset.scheme):
                tagset = replace(base.tagset, states=states)
        _check_count(len(tagset.states))
        return tagset

    def _frequent_keys(self) -> Keys:
        of_words, words, of_tokens, _ = self.features
        runs = [slice(start, start + _COUNTED_TOKENS) for start in range(0, len(words), _COUNTED_TOKENS)]
        spellings, _ = frequent_keys((of_words[words[run]] for run in runs), 1, _MOST_SPELLINGS)
        pairs, _ = frequent_keys((of_tokens[run] for run in runs), 2, _MOST_PAIRS)
        return np.union1d(spellings, pairs)


def _check_count(tags: int) -> None:
    if tags > MOST_STATES:
        raise CharlmError(
            f"The corpus is over the limit of {MOST_STATES:,} tags, or {(MOST_STATES - 1) // 4:,} labels of spans. "
            "Check that --label-column names the column of tags."
        )


def _pieces(tokens: list[str], tags: list[str]) -> Iterator[Example]:
    """A sentence, or the pieces of a long one, which are cut between spans where that can be done."""
    start = 0
    while len(tokens) - start > _LONGEST:
        crossing = [span.start for span in stretches(tags[start : start + _LONGEST + 1]) if span.end > _LONGEST]
        end = start + (crossing[0] if any(crossing) else _LONGEST)
        yield tokens[start:end], tags[start:end]
        start = end
    yield tokens[start:], tags[start:]
