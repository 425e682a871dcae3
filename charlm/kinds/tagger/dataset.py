"""A tagger's sentences, with a tag for each token."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, groupby

from charlm.errors import CharlmError
from charlm.kinds.supervised.dataset import Document, SupervisedDataset
from charlm.kinds.supervised.model import Example
from charlm.kinds.tagger.config import StoredTagger
from charlm.kinds.tagger.features import TokenFeatures, features_of
from charlm.kinds.tagger.model import Tagger, refuse_integer_tags
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.kinds.tagger.schemes import MOST_STATES, Tagset
from charlm.text.spans import spans_of
from charlm.text.tagged import SourcedTokens, annotated_of, tokenized
from charlm.training.events import Note, Report
from charlm.training.options import TrainOptions
from charlm.training.task import PriorModel, Sources

_LONGEST = 256  # tokens; a longer sentence is learnt in pieces
FEWEST_SENTENCES = 5
_MOST_CUT_SPANS = 0.25  # where more spans end inside a word, as in Korean, the tokens are characters
_WORDS, _CHARACTERS = Pretokenizer(in_words=""), Pretokenizer("characters", spaces=True)


class SentencePart(list[str]):
    """Some of the tokens of a long sentence."""

    def __init__(self, sentence: list[str], start: int, end: int) -> None:
        super().__init__(sentence[start:end])
        self.sentence = sentence


class TaggerDataset(SupervisedDataset):
    model_class = Tagger
    stored_class = StoredTagger
    own_flags = ("label_column", "tag_names", "drop_labels", "bidirectional")
    answers_keyword = "tags"

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: PriorModel | None, report: Report
    ) -> Iterable[list[Example]]:
        sentences = list(chain.from_iterable(super().read_corpus(sources, options, earlier, report)))
        inherits = earlier and (not earlier.resuming or earlier.stored.training["fine_tuned"])
        sentences = cut_sentences(
            sentences, earlier.stored.pretokenizer if earlier and inherits else _for_offsets(sentences)
        )
        tags = {tag for _, answers in sentences for tag in answers}
        check_tag_count(len(tags))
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
            refuse_integer_tags(tags, earlier.stored.tagset if earlier else None)
        if (longest := max((len(tokens) for tokens, _ in sentences), default=0)) > 4 * _LONGEST:
            report(Note(f"One sentence has {longest:,} tokens. Put an empty line after each sentence, if you can."))
        if len(sentences) < FEWEST_SENTENCES:
            # Each piece is an example of its own, or no word would be in two.
            yield [(list(tokens), tags) for sentence in sentences for tokens, tags in in_pieces(*sentence)]
            return
        for is_long, run in groupby(enumerate(sentences), lambda item: len(item[1][0]) > _LONGEST):
            if is_long:
                yield from (Document(in_pieces(*sentence), str(number)) for number, sentence in run)
            else:
                yield [sentence for _, sentence in run]

    def forgotten_labels(self, parent: StoredTagger) -> list[str]:
        """A small corpus may well lack a few of many plain tags."""
        missing = [label for label in parent.tagset.labels if label not in self.own_tagset.labels]
        return missing if parent.tagset.scheme or 2 * len(missing) >= len(parent.tagset.labels) else []

    @cached_property
    def own_tagset(self) -> Tagset:
        return Tagset.learn([tags for _, tags in self.train + ([] if self.kept_valid else self.valid)])

    @property
    def conllu_column(self) -> int | None:
        return next((tokens.conllu_column for tokens, _ in self.train if isinstance(tokens, SourcedTokens)), None)

    @cached_property
    def features(self) -> TokenFeatures:
        return features_of([tokens for tokens, _ in self.train])


def _for_offsets(sentences: list[Example]) -> Pretokenizer:
    """What cuts text whose spans are given as offsets. All punctuation stands apart, so few spans cut a token."""
    texts = list(filter(None, (annotated_of(tokens) for tokens, _ in sentences)))
    cut_spans = sum(len(stored) > 1 for text in texts for stored in text.split(_WORDS.tokenize(text.text)[1]))
    return _CHARACTERS if cut_spans > _MOST_CUT_SPANS * sum(len(text.spans) for text in texts) else _WORDS


def cut_sentences(sentences: list[Example], pretokenizer: Pretokenizer) -> list[Example]:
    """The sentences, with any that came as raw text cut by `pretokenizer`."""
    return [
        tokenized(text, pretokenizer.tokenize(text.text)[1]) if (text := annotated_of(sentence[0])) else sentence
        for sentence in sentences
    ]


def check_tag_count(tags: int) -> None:
    if tags > MOST_STATES:
        raise CharlmError(
            f"The corpus is over the limit of {MOST_STATES:,} tags, or {(MOST_STATES - 1) // 4:,} labels of spans. "
            "Check that --label-column names the column of tags."
        )


def in_pieces(tokens: list[str], tags: list[str]) -> Iterator[Example]:
    """A sentence, or the pieces of a long one, which are cut between spans where that can be done."""
    start = 0
    while len(tokens) - start > _LONGEST:
        crossing = [span.start for span in spans_of(tags[start : start + _LONGEST + 1]) if span.end > _LONGEST]
        end = start + (crossing[0] if any(crossing) else _LONGEST)
        yield SentencePart(tokens, start, end), tags[start:end]
        start = end
    yield SentencePart(tokens, start, len(tokens)) if start else tokens, tags[start:]
