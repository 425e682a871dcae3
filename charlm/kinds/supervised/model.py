"""What the classifier, the tagger and the translator share, above all `evaluate`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias, TypeVar, Unpack

from charlm.errors import CharlmError, OptionError
from charlm.kinds.model import BaseModel
from charlm.kinds.supervised.config import StoredSupervisedModel
from charlm.options import UNITS, ThreadOptions, flag_of, option, takes
from charlm.text.files import PathLike, name_of
from charlm.training.options import KIND_FLAGS, DataReading
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.keywords import EvaluateKeywords

Example: TypeAlias = tuple[Any, Any]  # what a model reads and the right answer: each a string, or a list of strings
Labels: TypeAlias = Iterable[str | int | Iterable[str | int]]  # for each text, its label or a list of them

_FIGURES = ("accuracy", "micro_f1", "macro_f1", "coverage", "precision", "recall", "f1", "cer", "chrf", "bleu")
_Stored = TypeVar("_Stored", bound=StoredSupervisedModel)
_Item = TypeVar("_Item")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(ThreadOptions, DataReading):
    unit: str | None = option(None, "For labelled text: what one example is. Default: as in training.", choices=UNITS)
    min_prob: float | None = option(
        None,
        "For labelled text: give no label whose probability is below this. A text that gets none then counts as right "
        "if the model does not know its label.",
        metavar="P",
        least=0,
        most=1,
    )


class LabelFigures(NamedTuple):
    """For one label, tag or kind of span. The figures are percentages."""

    examples: int
    precision: float
    recall: float
    f1: float

    @property
    def support(self) -> int:
        """scikit-learn's name for `examples`."""
        return self.examples

    @classmethod
    def of(cls, right: int, given: float, wanted: int) -> "LabelFigures":
        """From the counts of true positives, of predictions and of gold answers."""
        shares = right / max(given, 1), right / max(wanted, 1), 2 * right / max(given + wanted, 1)
        return cls(wanted, *(100 * share for share in shares))


class Confusion(NamedTuple):
    """How many examples with the gold label `answer` were predicted as `given`."""

    answer: str
    given: str
    examples: int


class Threshold(NamedTuple):
    """What `evaluate` would find under one `min_prob`, as percentages."""

    min_prob: float
    coverage: float
    accuracy: float
    precision: float  # of the labels that are given


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Percentages. A figure that the kind of model does not have is None, and is left out of the JSON."""

    file: str | None = None
    examples: int
    accuracy: float
    micro_f1: float | None = None
    macro_f1: float | None = None
    coverage: float | None = None  # under `min_prob`: the texts that get a label
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    cer: float | None = None
    chrf: float | None = None
    bleu: float | None = None
    by_label: Mapping[str, LabelFigures] = field(default_factory=dict, repr=False)
    confusions: Sequence[Confusion] = field(default=(), repr=False)  # the commonest first
    thresholds: Sequence[Threshold] = field(default=(), repr=False)
    notes: Sequence[str] = field(default=(), repr=False)

    def figures(self) -> dict[str, float]:
        return {name: value for name in _FIGURES if (value := getattr(self, name)) is not None}

    def as_json(self) -> dict[str, Any]:
        by_label = {
            label: {name: getattr(figures, name) for name in ("precision", "recall", "f1", "support")}
            for label, figures in self.by_label.items()
        }
        own = {"file": self.file, "examples": self.examples, **self.figures()}
        return own | {"by_label": by_label} if by_label else own


class EvaluationMixin(ABC):
    """Gives a model `evaluate`."""

    answers_keyword: ClassVar[str]  # the keyword that holds the answers to texts=
    reading_flags: ClassVar[tuple[str, ...]]  # those of `KIND_FLAGS` that `read_examples` takes
    example_unit = "line"  # whether one example of a text file is a line or a paragraph
    label_separator: str | None = None  # None unless a text may have several labels

    @staticmethod
    @abstractmethod
    def read_examples(sources: Sources, reading: Any) -> Iterator[list[Example]]:
        """A stream of batches, for training too. `reading` is a `TrainOptions` or an `EvaluateOptions`."""

    @abstractmethod
    def measure(self, batches: Iterable[list[Example]], options: EvaluateOptions) -> Evaluation:
        """The metrics over all batches, which hold at least one example."""

    def check_reading(self, reading: Any) -> None:  # noqa: B027 - most kinds have nothing to check
        """Refuse reading flags that suit the kind, but not this model."""

    @takes(EvaluateOptions)
    def evaluate(
        self,
        *paths: PathLike | Iterable[PathLike],
        texts: Iterable[Iterable[str]] | None = None,
        labels: Labels | None = None,
        tags: Iterable[Iterable[str | int]] | None = None,
        targets: Iterable[str] | None = None,
        **options: Unpack["EvaluateKeywords"],
    ) -> Evaluation:
        """Measure the model on a test set: all of `paths` together, in any form that `train` reads.

        In their place, `texts` gives the examples in memory, with the right `labels`, `tags` or `targets`.

        Example:
            classifier.evaluate(texts=["I loved it", "Awful"], labels=["good", "bad"]).accuracy
        """
        given = {"labels": labels, "tags": tags, "targets": targets}
        answers = {name: values for name, values in given.items() if values is not None}
        if bool(paths) == (texts is not None) or list(answers) != ([] if texts is None else [self.answers_keyword]):
            raise CharlmError(f"Give either paths, or texts=[...] with {self.answers_keyword}=[...].")
        settings = EvaluateOptions.from_keywords(options)
        for name in KIND_FLAGS:
            if getattr(settings, name, None) not in (None, False) and name not in self.reading_flags:
                raise OptionError(f"{flag_of(name)} is not for evaluating this kind of model. Leave it out.")
        if settings.min_prob is not None and self.answers_keyword != "labels":
            raise OptionError("--min-prob is for a model that labels whole texts. Leave it out.")
        self.check_reading(settings)
        if settings.label_separator and not self.label_separator:
            raise OptionError("This model gives a text one label. Leave --label-separator out, or train with it.")
        separator = settings.label_separator or self.label_separator
        settings = replace(settings, unit=settings.unit or self.example_unit, label_separator=separator)
        sources = Sources.of(paths, texts, **answers)
        file = ", ".join(map(name_of, sources.paths)) or None
        batches = filter(None, self.read_examples(sources, settings))
        if (first := next(batches, None)) is None:
            raise CharlmError(f"{file or 'texts='} holds no example, so there is nothing to measure.")
        return replace(self.measure(chain([first], batches), settings), file=file)


class SupervisedModel(EvaluationMixin, BaseModel[_Stored]):
    def facts(self) -> dict[str, Any]:
        stored = self.stored
        return {
            "parameters": stored.parameters,
            "architecture": asdict(stored.architecture),
            "corpus": {"examples": stored.corpus.examples, "held_out": stored.corpus.held_out},
        }


def is_unknown(text: str, known: Container[str]) -> bool:
    """Whether a model knows none of a text's letters. Digits and punctuation count only in a text with no letter."""
    if any(each in known for each in text if each.isalpha()):
        return False
    return any(map(str.isalpha, text)) or not any(each in known for each in text if not each.isspace())


def in_runs(items: Iterable[_Item], most: int, size: Callable[[Any], int] = len) -> Iterator[list[_Item]]:
    """Batches in order, to bound memory: each has a total size of at most `most`, or is a single item."""
    if not isinstance(items, Iterable):
        raise CharlmError(f"Expected text or a list, not {type(items).__name__}.")
    run: list[_Item] = []
    filled = 0
    for item in items:
        own = size(item) + 1
        if run and filled + own > most:
            yield run
            run, filled = [], 0
        run.append(item)
        filled += own
    if run:
        yield run
