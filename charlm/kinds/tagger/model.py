"""The public tagger."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from charlm.kinds.inspection import Inspection, check_length
from charlm.kinds.supervised.evaluation import Evaluation, Example, LabelFigures
from charlm.kinds.supervised.labelling import evaluation_of
from charlm.kinds.supervised.model import SupervisedModel, in_runs
from charlm.kinds.tagger.cutting import Bounds, Cutter
from charlm.kinds.tagger.network import Network
from charlm.kinds.tagger.parts import TaggerParts
from charlm.kinds.tagger.schemes import stretches
from charlm.options import Computing, option
from charlm.text.cleaning import clean_prompt
from charlm.text.files import files_in
from charlm.text.tagged import paired_with_tags, read_tagged
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.training.task import Examples

_BATCH_TOKENS = 2**14
_BATCH_FLOATS = 2**22
_WINDOW, _MARGIN = 1024, 64  # a longer sentence is read a window at a time, with this much of its surroundings
_FIELDS = Cutter("fields")


@dataclass(frozen=True, kw_only=True)
class TagOptions(Computing):
    pretokenized: bool = option(False, "Tokens are the fields between whitespace.")


class Span(NamedTuple):
    """`start` and `end` count the code points of the sentence's text."""

    start: int
    end: int
    label: str
    text: str


@dataclass(frozen=True, slots=True)
class Tagged:
    text: str
    tokens: list[str]
    tags: list[str]
    spans: list[Span]  # none, unless the tags mark spans

    def as_json(self) -> dict[str, Any]:
        spans = [span._asdict() for span in self.spans]
        return {"text": self.text, "tokens": list(self.tokens), "tags": list(self.tags), "spans": spans}


class _Sentence(NamedTuple):
    text: str
    tokens: list[str]
    bounds: Bounds


class Tagger(SupervisedModel[TaggerParts]):
    """Gives each token of a sentence a tag."""

    parts_class = TaggerParts
    command = 'tag "a sentence"'
    beside = "tags"
    reading_flags = ("label_column",)

    def __init__(self, parts: TaggerParts) -> None:
        super().__init__(parts)
        self._network = Network(parts)
        widest = max(parts.architecture.width, parts.architecture.embedding, len(parts.tagset.states))
        self._batch_tokens = min(_BATCH_TOKENS, _BATCH_FLOATS // widest)

    @property
    def labels(self) -> list[str]:
        """Those of its spans, or else its tags."""
        return list(self.parts.tagset.labels)

    @overload
    def tag(self, text: str, **options: Any) -> Tagged: ...
    @overload
    def tag(self, text: Iterable[str | Sequence[str]], **options: Any) -> list[Tagged]: ...
    def tag(self, text: str | Iterable[str | Sequence[str]], **options: Any) -> Tagged | list[Tagged]:
        """Tag a sentence, or each of several, which may be lists of tokens. Keywords: `pretokenized` and `threads`."""
        texts = text if isinstance(text, Iterable) and not isinstance(text, str) else [text]
        results = [
            result for run in self.tagged(map(_checked, texts), TagOptions.from_keywords(options)) for result in run
        ]
        return results[0] if isinstance(text, str) else results

    def tagged(self, texts: Iterable[str | list[str]], options: TagOptions) -> Iterator[list[Tagged]]:
        """The results in batches of bounded size."""
        cutter = _FIELDS if options.pretokenized else self.parts.cutter
        sentences = (_cut(text, cutter) for text in texts)
        for run in in_runs(sentences, self._batch_tokens, lambda sentence: len(sentence.tokens)):
            tags = self._tags([sentence.tokens for sentence in run], options.thread_count)
            yield list(map(self._result, run, tags))

    def inspect(self, text: str) -> Inspection:
        """What each layer did at each token of a sentence."""
        tokens = _cut(clean_prompt(text), self.parts.cutter).tokens
        check_length(len(tokens))
        layers = self._network.encoder.trace(self._network.inputs([tokens])[0])
        return Inspection(tokens=tokens, layers=layers, tags=self._tags([tokens], 1)[0])

    def facts(self) -> dict[str, Any]:
        parts = self.parts
        own = {"labels": self.labels, "scheme": parts.tagset.scheme, "tokens": parts.cutter.mode}
        return super().facts() | own | {"features": len(parts.tensors["feature_keys"])}

    @staticmethod
    def examples_class() -> "type[Examples]":
        from charlm.kinds.tagger.examples import TaggerExamples

        return TaggerExamples

    @staticmethod
    def read_examples(sources: Sources, reading: Any) -> Iterator[list[Example]]:
        if sources.texts is None:
            files = chain.from_iterable(map(files_in, sources.paths))
            sentences: Iterable[Example] = chain.from_iterable(
                read_tagged(file, reading, reading.label_column) for file in files
            )
        else:
            sentences = paired_with_tags(sources.texts, sources.beside["tags"])
        return in_runs(sentences, _BATCH_TOKENS, lambda sentence: len(sentence[0]))

    def measure(self, batches: Iterable[list[Example]], threads: int) -> Evaluation:
        tagset = self.parts.tagset
        pairs: Counter[tuple[str, str]] = Counter()
        right, given, wanted = Counter[str](), Counter[str](), Counter[str]()
        examples = 0
        for batch in batches:
            examples += len(batch)
            for (_, answers), tags in zip(batch, self._tags([tokens for tokens, _ in batch], threads), strict=True):
                pairs.update(zip(answers, tags, strict=True))
                if tagset.scheme:
                    true, found = set(stretches(answers)), set(stretches(tags))
                    for counts, spans in ((right, true & found), (given, found), (wanted, true)):
                        counts.update(span.label for span in spans)
        evaluation = replace(evaluation_of(pairs, tagset.tags), examples=examples, macro_f1=None)
        if not tagset.scheme:
            return evaluation
        _, precision, recall, f1 = LabelFigures.of(right.total(), given.total(), wanted.total())
        by_label = {
            label: LabelFigures.of(right[label], given[label], wanted[label]) for label in sorted(given | wanted)
        }
        return replace(evaluation, precision=precision, recall=recall, f1=f1, by_label=by_label)

    def _tags(self, sentences: Sequence[Sequence[str]], threads: int) -> list[list[str]]:
        windows = (
            (place, start, tokens[max(0, start - _MARGIN) : start + _WINDOW + _MARGIN])
            for place, tokens in enumerate(sentences)
            for start in range(0, len(tokens), _WINDOW)
        )
        states: list[list[int]] = [[] for _ in sentences]
        for run in in_runs(windows, self._batch_tokens, lambda window: len(window[2])):
            found = self._network.states([tokens for _, _, tokens in run], threads)
            for (place, start, _), ids in zip(run, found, strict=True):
                states[place] += ids[min(start, _MARGIN) :][:_WINDOW]
        return list(map(self.parts.tagset.written, states))

    def _result(self, sentence: _Sentence, tags: list[str]) -> Tagged:
        text, tokens, bounds = sentence
        spans = []
        for first, after, label in stretches(tags) if self.parts.tagset.scheme else ():
            start, end = bounds[first][0], bounds[after - 1][1]
            spans.append(Span(start, end, label, text[start:end]))
        return Tagged(text, tokens, tags, spans)


def _checked(text: Any) -> str | list[str]:
    """A caller's text or tokens. They stay as they are, so that offsets count in the caller's own string."""
    is_tokens = isinstance(text, Iterable) and not isinstance(text, str | bytes)
    pieces = list(text) if is_tokens else [text]
    for piece in pieces:
        clean_prompt(piece)
    return pieces if is_tokens else pieces[0]


def _cut(text: str | list[str], cutter: Cutter) -> _Sentence:
    if isinstance(text, str):
        bounds = cutter.cut(text)
        return _Sentence(text, [text[start:end] for start, end in bounds], bounds)
    starts = accumulate((len(token) + 1 for token in text), initial=0)
    return _Sentence(
        " ".join(text), text, [(start, start + len(token)) for token, start in zip(text, starts, strict=False)]
    )
