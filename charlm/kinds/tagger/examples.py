"""A tagger's corpus, and the plan that follows from its size and the budget."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from charlm.arrays import Tensors
from charlm.errors import CharlmError
from charlm.kinds.supervised.evaluation import Example
from charlm.kinds.supervised.examples import Document, Size, SupervisedExamples, SupervisedPlan, first_weights
from charlm.kinds.tagger.features import LEAST_EXAMPLES, Features, features_of, shared_keys
from charlm.kinds.tagger.model import Tagger, refuse_integer_tags
from charlm.kinds.tagger.parts import TaggerParts, weight_shapes
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.kinds.tagger.schemes import MOST_STATES, Tagset
from charlm.layers.features import FeatureIndex
from charlm.text.features import Keys
from charlm.text.span_tags import OUTSIDE, spans_of
from charlm.text.tagged import annotated_of, tokenized
from charlm.training.events import Note, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Earlier, Sources, Task

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

_LONGEST = 256  # tokens; a longer sentence is learnt in pieces
_BATCH_TOKENS = 500
RATE = 0.006
_SIZES = [Size(1, 64, 64), Size(1, 96, 96), Size(1, 128, 128), Size(2, 128, 128)]  # the last is a guess
_LARGE_CORPUS = 100_000  # tokens; a smaller one has no use for the larger sizes
_FEWEST_EPOCHS = 10
_FEATURE_COST = 1000  # of one column of a token's features, in weights
_DROPOUT, _MOST_DROPOUT = 0.075, 0.35  # for each doubling of the epochs
_RECASED = {"lowercased": 0.1, "uppercased": 0.03}  # shares of the sentences, so that names are found in any case
_FEWEST_SENTENCES = 5
_COPIES_COUNTED_ONCE = 5
_MOST_CUT_SPANS = 0.25  # where more spans end inside a word, as in Korean, the tokens are characters
_WORDS, _CHARACTERS = Pretokenizer(in_words=""), Pretokenizer("characters", spaces=True)


class _Piece(list[str]):
    """Some of the tokens of a long sentence."""

    def __init__(self, sentence: list[str], start: int, end: int) -> None:
        super().__init__(sentence[start:end])
        self.sentence = sentence


class TaggerExamples(SupervisedExamples):
    model_class = Tagger
    parts_class = TaggerParts
    own_flags = ("label_column", "tag_names", "drop_labels", "bidirectional")
    beside = "tags"

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report
    ) -> Iterable[list[Example]]:
        sentences = list(chain.from_iterable(super().read_corpus(sources, options, earlier, report)))
        inherits = earlier and (not earlier.resuming or earlier.parts.training["fine_tuned"])
        sentences = _cut(sentences, earlier.parts.pretokenizer if earlier and inherits else _for_offsets(sentences))
        tags = {tag for _, answers in sentences for tag in answers}
        _check_count(len(tags))
        if len(tags) == 1 and earlier is None:
            raise CharlmError(
                f"Every token has the tag {tags.pop()!r:.40}, so there is nothing to learn. "
                "Name the column of tags, or the field of spans, with --label-column."
            )
        words = [token.count(" ") + 1 for tokens, _ in sentences[:100] for token in tokens]
        if sources.texts is None and sum(words) > 3 * len(words):
            raise CharlmError(
                "Most tokens here are whole texts. A tagger needs a tag for each word. "
                "To learn one label for each text, use --task classifier."
            )
        if sources.texts is None and options.tag_names is None:
            refuse_integer_tags(tags, earlier.parts.tagset if earlier else None)
        if (longest := max((len(tokens) for tokens, _ in sentences), default=0)) > 4 * _LONGEST:
            report(Note(f"One sentence has {longest:,} tokens. Put an empty line after each sentence, if you can."))
        if len(sentences) < _FEWEST_SENTENCES:
            # Each piece is an example of its own, or no word would be in two.
            yield [(list(tokens), tags) for sentence in sentences for tokens, tags in _pieces(*sentence)]
            return
        for is_long, run in groupby(enumerate(sentences), lambda item: len(item[1][0]) > _LONGEST):
            if is_long:
                yield from (Document(_pieces(*sentence), str(number)) for number, sentence in run)
            else:
                yield [sentence for _, sentence in run]

    def forgotten_labels(self, base: TaggerParts) -> list[str]:
        """A small corpus may well lack a few of many plain tags."""
        missing = [label for label in base.tagset.labels if label not in self._own_tagset.labels]
        return missing if base.tagset.scheme or 2 * len(missing) >= len(base.tagset.labels) else []

    @cached_property
    def _own_tagset(self) -> Tagset:
        return Tagset.learn([tags for _, tags in self.train + ([] if self.kept_valid else self.valid)])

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

        tagset, sentences = self._tagset(base, options.drop_labels), self._counted_sentences()
        _check_count(len(tagset.states))
        keys, pretokenizer, is_private = _vocabulary(sentences, base, architecture.bidirectional)
        if self.kept_valid:
            self.valid = self.kept_valid = _cut(self.kept_valid, pretokenizer)
        shapes = weight_shapes(architecture, len(keys), len(tagset.states))
        floats_a_token = 12 * architecture.width * architecture.layers + 3 * len(tagset.states)
        activations = plan.batch_size * int(self.features.lengths.max()) * floats_a_token
        hardware.check_memory(sum(map(math.prod, shapes.values())), activations, ranks)
        weights = first_weights(architecture, shapes, seed, {"features": 0.01})
        if base is not None:
            _take_over(weights, base, keys, tagset)
        weights["features"][0] = 0
        return plan, TaggerParts(
            tensors=weights | {"feature_keys": keys},
            training={"least_examples": LEAST_EXAMPLES if is_private else 1, **_RECASED},
            architecture=architecture,
            corpus=self.facts,
            tagset=tagset,
            pretokenizer=pretokenizer,
        )

    def task(self, plan: Any, parts: Any, cursor: Cursor, ranks: "Ranks", threads: int) -> Task:
        from charlm.kinds.tagger.task import TaggerTask

        return TaggerTask(self, plan, parts, cursor, ranks, threads)

    def _tagset(self, base: TaggerParts | None, drop_labels: bool) -> Tagset:
        """With --init, new tags follow that model's own, and are written as those are."""
        own = self._own_tagset
        if base is None or bool(own.scheme) != bool(base.tagset.scheme):
            return own
        states = dict.fromkeys(base.tagset.states + own.states)
        return replace(
            base.tagset, states=tuple(each for each in states if not drop_labels or each in (OUTSIDE, *own.states))
        )

    def _counted_sentences(self) -> list[list[str]]:
        """The sentences to count words in. A long one counts once, and so does one with a few copies."""
        owners = (tokens.sentence if isinstance(tokens, _Piece) else tokens for tokens, _ in self.train)
        wholes = {id(tokens): tokens for tokens in owners}.values()
        copies: Counter[tuple[str, ...]] = Counter()
        counted = []
        for tokens in wholes:
            if copies[key := tuple(tokens)] % _COPIES_COUNTED_ONCE == 0:
                counted.append(tokens)
            copies[key] += 1
        return counted if len(copies) >= _FEWEST_SENTENCES else list(wholes)


def _for_offsets(sentences: list[Example]) -> Pretokenizer:
    """What cuts text whose spans are given as offsets. All punctuation stands apart, so few spans cut a token."""
    texts = list(filter(None, (annotated_of(tokens) for tokens, _ in sentences)))
    cut_spans = sum(len(parts) > 1 for text in texts for parts in text.split(_WORDS.tokenize(text.text)[1]))
    return _CHARACTERS if cut_spans > _MOST_CUT_SPANS * sum(len(text.spans) for text in texts) else _WORDS


def _cut(sentences: list[Example], pretokenizer: Pretokenizer) -> list[Example]:
    """The sentences, with any that came as raw text cut by `pretokenizer`."""
    return [
        tokenized(text, pretokenizer.tokenize(text.text)[1]) if (text := annotated_of(sentence[0])) else sentence
        for sentence in sentences
    ]


def _vocabulary(
    sentences: list[list[str]], base: TaggerParts | None, looks_ahead: bool
) -> tuple[Keys, Pretokenizer, bool]:
    """The keys, the pretokenizer, and whether every key is one that several examples had."""
    keys = shared_keys(sentences, looks_ahead)
    if base is None:
        return keys, Pretokenizer.learn(sentences), True
    inherited = base.tensors["feature_keys"]
    if base.training.get("least_examples") == LEAST_EXAMPLES:
        return np.union1d(keys, inherited), base.pretokenizer, True
    # A file of format 2 has words that were seen once, and only its own corpus can tell their keys from the others.
    features = features_of(sentences)
    is_own_corpus = bool(np.isin(inherited, np.append(features.of_words, features.of_tokens)).mean() > 0.8)
    return (
        keys if is_own_corpus else np.union1d(keys, inherited),
        base.pretokenizer.limited_to(sentences),
        is_own_corpus,
    )


def _take_over(weights: Tensors, base: TaggerParts, keys: Keys, tagset: Tagset) -> None:
    """Write the weights of --init over the fresh ones, for the features and the states that both models have."""
    rows = {state: row for row, state in enumerate(base.tagset.states)}
    shared = [(row, rows[state]) for row, state in enumerate(tagset.states) if state in rows]
    for name, weight in base.tensors.items():
        if name.startswith("encoder."):
            weights[name][:] = weight
        for row, old_row in shared if name.startswith("output.") else ():
            weights[name][row] = weight[old_row]
    weights["features"][FeatureIndex(keys).ids(base.tensors["feature_keys"])] = base.tensors["features"][1:]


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
        crossing = [span.start for span in spans_of(tags[start : start + _LONGEST + 1]) if span.end > _LONGEST]
        end = start + (crossing[0] if any(crossing) else _LONGEST)
        yield _Piece(tokens, start, end), tags[start:end]
        start = end
    yield _Piece(tokens, start, len(tokens)) if start else tokens, tags[start:]
