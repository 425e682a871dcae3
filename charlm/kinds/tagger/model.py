"""The public tagger."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

from charlm.errors import CharlmError
from charlm.kinds.inspection import Inspection, check_length
from charlm.kinds.supervised.label_figures import evaluation_of
from charlm.kinds.supervised.model import EvaluateOptions, Evaluation, Example, LabelFigures, SupervisedModel, in_runs
from charlm.kinds.tagger.config import StoredTagger
from charlm.kinds.tagger.network import TaggerNetwork
from charlm.kinds.tagger.passages import Passage
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.kinds.tagger.schemes import Tagset
from charlm.options import UNITS, ThreadOptions, option, takes
from charlm.text.cleaning import clean_prompt
from charlm.text.files import files_in
from charlm.text.spans import OUTSIDE, is_outside, letter_and_label, spans_of
from charlm.text.tagged import annotated_of, paired_with_tags, read_tagged
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.keywords import TagKeywords

_BATCH_TOKENS = 2**14
_BATCH_FLOATS = 2**22
_WINDOW, _MARGIN = 1024, 64  # a longer sentence is read a window at a time, with this much context on each side
_FIELDS = Pretokenizer("fields")


@dataclass(frozen=True, kw_only=True)
class TagOptions(ThreadOptions):
    pretokenized: bool = option(False, "The text is already tokenized: split it only at whitespace.")
    unit: str = option(
        "line", "Tag each line, or each block between empty lines, which may hold many sentences.", choices=UNITS
    )


class Span(NamedTuple):
    """`start` and `end` count the code points of the tagged text."""

    start: int
    end: int
    label: str
    text: str
    prob: float  # that its start, its end and its label are all right


@dataclass(frozen=True, slots=True)
class Tagged:
    text: str
    tokens: list[str]
    tags: list[str]
    spans: list[Span]  # none, unless the tags mark spans

    def as_json(self) -> dict[str, Any]:
        spans = [span._asdict() for span in self.spans]
        return {"text": self.text, "tokens": list(self.tokens), "tags": list(self.tags), "spans": spans}


class Tagger(SupervisedModel[StoredTagger]):
    """A sequence labeller, as for named entities (NER) or parts of speech: it gives each token a tag."""

    stored_class = StoredTagger
    command = 'tag "a sentence"'
    answers_keyword = "tags"
    reading_flags = ("label_column", "tag_names")

    def __init__(self, stored: StoredTagger) -> None:
        super().__init__(stored)
        self._network = TaggerNetwork(stored)
        widest = max(stored.architecture.width, stored.architecture.embedding, len(stored.tagset.states))
        self._batch_tokens = min(_BATCH_TOKENS, _BATCH_FLOATS // widest)

    @property
    def labels(self) -> list[str]:
        """The span types, such as PER and LOC, or the tags if they mark no spans."""
        return list(self.stored.tagset.labels)

    @overload
    def tag(self, text: str, **options: Unpack["TagKeywords"]) -> Tagged: ...  # type: ignore[overload-overlap]
    @overload
    def tag(self, text: Iterable[str | Sequence[str]], **options: Unpack["TagKeywords"]) -> list[Tagged]: ...
    @takes(TagOptions)
    def tag(self, text: str | Iterable[str | Sequence[str]], **options: Unpack["TagKeywords"]) -> Tagged | list[Tagged]:
        """Tag each token of a sentence. Several sentences give a list, and each may be a list of tokens.

        With `unit="paragraph"`, a text may be a whole document: wrapped lines are joined, and sentences are found.

        Example:
            tagger.tag("Teddy Roosevelt was here").spans
        """
        texts = text if isinstance(text, Iterable) and not isinstance(text, str) else [text]
        settings = TagOptions.from_keywords(options)
        passages = (self.passage(_checked(each), settings) for each in texts)
        results = [result for _, result in self.tagged(passages, settings.thread_count)]
        return results[0] if isinstance(text, str) else results

    def passage(self, text: str | list[str], options: TagOptions) -> Passage:
        """A text's tokens and sentences."""
        pretokenizer = _FIELDS if options.pretokenized else self.stored.pretokenizer
        if options.unit == "paragraph" and isinstance(text, str):
            return Passage.of_paragraph(text, pretokenizer)
        return Passage.of_sentence(text, pretokenizer)

    def tagged(self, passages: Iterable[Passage], threads: int) -> Iterator[tuple[Passage, Tagged]]:
        """Each passage with its result. They are read in batches of bounded size."""
        for run in in_runs(passages, self._batch_tokens, lambda passage: len(passage.tokens)):
            for passage, (tags, probs) in zip(run, self._tags(run, threads), strict=True):
                spans = list(_spans(passage, tags, probs)) if self.stored.tagset.scheme else []
                yield passage, Tagged(passage.text, passage.tokens, tags, spans)

    def inspect(self, text: str) -> Inspection:
        """Each layer's state and gates at each token of a sentence, as arrays.

        Example:
            tagger.inspect("Teddy Roosevelt was here").layers[0].state
        """
        passage = Passage.of_sentence(clean_prompt(text), self.stored.pretokenizer)
        check_length(len(passage.tokens))
        layers = self._network.encoder.trace(self._network.inputs([passage.tokens])[0])
        return Inspection(tokens=passage.tokens, layers=layers, tags=self._tags([passage], 1)[0][0])

    def facts(self) -> dict[str, Any]:
        stored = self.stored
        own = {"labels": self.labels, "scheme": stored.tagset.scheme, "tokens": stored.pretokenizer.mode}
        return super().facts() | own | {"features": len(stored.tensors["feature_keys"])}

    @staticmethod
    def read_examples(sources: Sources, reading: Any) -> Iterator[list[Example]]:
        if sources.texts is None:
            files = chain.from_iterable(map(files_in, sources.paths))
            sentences: Iterable[Example] = chain.from_iterable(
                read_tagged(file, reading, reading.label_column) for file in files
            )
        else:
            sentences = paired_with_tags(sources.texts, sources.answers["tags"], reading)
        return in_runs(sentences, _BATCH_TOKENS, lambda sentence: len(sentence[0]))

    def measure(self, batches: Iterable[list[Example]], options: EvaluateOptions) -> Evaluation:
        tagset = self.stored.tagset
        pairs: Counter[tuple[str, str]] = Counter()
        right, given, wanted = Counter[str](), Counter[str](), Counter[str]()
        examples, written = 0, set[str]()
        for batch in batches:
            examples += len(batch)
            written.update(chain.from_iterable(tags for _, tags in batch))
            cut = [self._as_tagged(*example) for example in batch]
            given_tags = self._tags([sentence for sentence, _, _ in cut], options.thread_count)
            for (sentence, answers, spans), (tags, _) in zip(cut, given_tags, strict=True):
                pairs.update(zip(answers, tags, strict=True))
                if tagset.scheme:
                    true, found = set(spans), set(_edges(sentence, tags))
                    for counts, own in ((right, true & found), (given, found), (wanted, true)):
                        counts.update(label for _, _, label in own)
        refuse_integer_tags(written, tagset)
        evaluation = replace(evaluation_of(pairs, tagset.tags), examples=examples, macro_f1=None)
        if not tagset.scheme:
            return evaluation
        _, precision, recall, f1 = LabelFigures.of(right.total(), given.total(), wanted.total())
        by_label = {
            label: LabelFigures.of(right[label], given[label], wanted[label]) for label in sorted(given | wanted)
        }
        return replace(evaluation, precision=precision, recall=recall, f1=f1, by_label=by_label)

    def _as_tagged(self, tokens: list[str], tags: list[str]) -> tuple[Passage, list[str], list[tuple[int, int, str]]]:
        """A sentence as `tag` would see it, its right tags as the model spells them, and its right spans."""
        annotated, tagset = annotated_of(tokens), self.stored.tagset
        # Raw text is tokenized without seeing the gold spans, so a span that ends inside a token counts as missed.
        sentence = Passage.of_sentence(annotated.text if annotated else tokens, self.stored.pretokenizer)
        if not tagset.scheme:
            return sentence, annotated.tags(sentence.bounds) if annotated else tags, []
        if annotated:
            return sentence, tagset.respelled(annotated.tags(sentence.bounds)), annotated.spans
        # Plain tags stay as they are, so that the result says that the model does not know them.
        marks_spans = all(letter_and_label(tag)[0] != OUTSIDE or is_outside(tag) for tag in set(tags))
        answers = tagset.respelled(tags) if marks_spans else tags
        return sentence, answers, _edges(sentence, tags)

    def _tags(self, passages: Sequence[Passage], threads: int) -> list[tuple[list[str], list[float]]]:
        """Each passage's tags, and for each token the probability of its span."""
        sentences = ((at, each.tokens[part]) for at, each in enumerate(passages) for part in each.sentences())
        windows = (
            (place, start, tokens[max(0, start - _MARGIN) : start + _WINDOW + _MARGIN])
            for place, tokens in sentences
            for start in range(0, len(tokens), _WINDOW)
        )
        results: list[tuple[list[int], list[float]]] = [([], []) for _ in passages]
        for run in in_runs(windows, self._batch_tokens, lambda window: len(window[2])):
            found = self._network.decode([tokens for _, _, tokens in run], threads)
            for (place, start, _), (states, probs) in zip(run, found, strict=True):
                results[place][0].extend(states[min(start, _MARGIN) :][:_WINDOW])
                results[place][1].extend(probs[min(start, _MARGIN) :][:_WINDOW])
        return [(self.stored.tagset.written(states), probs) for states, probs in results]


def refuse_integer_tags(tags: Collection[str], known: Tagset | None) -> None:
    """Integer tags may stand for BIO tags. Without their names, the spans would be lost silently."""
    are_integers = tags and all(tag.lstrip("-").isdecimal() for tag in tags)
    if are_integers and (known is None or set(known.tags).isdisjoint(tags)):
        raise CharlmError(
            "The tags are integers, which do not say what they mark. Write their names in a file, one on each line "
            "from that of 0 on (O, B-PER, I-PER, ...), and add --tag-names FILE."
        )


def _edges(passage: Passage, tags: list[str]) -> list[tuple[int, int, str]]:
    """Each span's start and end in the text, and its label."""
    return [(passage.bounds[first][0], passage.bounds[after - 1][1], label) for first, after, label in spans_of(tags)]


def _spans(passage: Passage, tags: list[str], probs: list[float]) -> Iterator[Span]:
    for first, after, label in spans_of(tags):
        start, end = passage.bounds[first][0], passage.bounds[after - 1][1]
        # Its tokens have one probability, unless it crosses the edge of a window or the scheme IO merged it.
        yield Span(start, end, label, passage.text[start:end], min(probs[first:after]))


def _checked(text: Any) -> str | list[str]:
    """A caller's text or tokens. They stay as they are, so that offsets count in the caller's own string."""
    is_tokens = isinstance(text, Iterable) and not isinstance(text, str | bytes)
    pieces = list(text) if is_tokens else [text]
    for piece in pieces:
        clean_prompt(piece)
    return pieces if is_tokens else pieces[0]
