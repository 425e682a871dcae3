"""`charlm.train`: look up the kind that `task` names, run its training, and return the model."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Unpack, cast, overload

from charlm.errors import CharlmError
from charlm.kinds import AnyModel, check_task, find_kind
from charlm.kinds.supervised.model import Labels
from charlm.options import takes
from charlm.text.files import PathLike
from charlm.training.events import Report, ignore
from charlm.training.options import TrainOptions
from charlm.training.run import Outcome, run
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.keywords import TrainKeywords
    from charlm.kinds.classifier.model import Classifier
    from charlm.kinds.language.model import LanguageModel
    from charlm.kinds.tagger.model import Tagger
    from charlm.kinds.translator.model import Translator

Paths = PathLike | Iterable[PathLike]


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. `model` is the best so far, and was saved if there is a `path`."""

    def __init__(self, model: AnyModel, outcome: Outcome) -> None:
        super().__init__()
        self.model, self.outcome, self.path = model, outcome, outcome.path


@overload
def train(
    *corpus: Paths,
    task: Literal["language-model"] | None = None,
    texts: Iterable[str] | None = None,
    labels: Iterable[str | int] | None = None,
    **options: Unpack["TrainKeywords"],
) -> "LanguageModel": ...
@overload
def train(
    *corpus: Paths,
    task: Literal["classifier"],
    texts: Iterable[str] | None = None,
    labels: Labels | None = None,
    **options: Unpack["TrainKeywords"],
) -> "Classifier": ...
@overload
def train(
    *corpus: Paths,
    task: Literal["tagger"],
    texts: Iterable[Iterable[str]] | None = None,
    tags: Iterable[Iterable[str | int]] | None = None,
    **options: Unpack["TrainKeywords"],
) -> "Tagger": ...
@overload
def train(
    *corpus: Paths,
    task: Literal["translator"],
    texts: Iterable[str] | None = None,
    targets: Iterable[str] | None = None,
    **options: Unpack["TrainKeywords"],
) -> "Translator": ...
@overload
def train(
    *corpus: Paths,
    task: str | None,
    texts: Iterable[Iterable[str]] | None = None,
    labels: Labels | None = None,
    tags: Iterable[Iterable[str | int]] | None = None,
    targets: Iterable[str] | None = None,
    **options: Unpack["TrainKeywords"],
) -> AnyModel: ...
@takes(TrainOptions)
def train(
    *corpus: Paths,
    task: str | None = None,
    texts: Iterable[Iterable[str]] | None = None,
    labels: Labels | None = None,
    tags: Iterable[Iterable[str | int]] | None = None,
    targets: Iterable[str] | None = None,
    **options: Unpack["TrainKeywords"],
) -> AnyModel:
    """Train a model of the kind that `task` names. It prints nothing, and writes files only with `output`.

    `corpus` is files and folders, one by one or as a list. In its place, `texts` gives the examples in memory, with
    `labels` for a classifier or a labelled language model, `tags` for a tagger, or `targets` for a translator.
    With `init` or `resume`, the kind is that of the earlier model. Ctrl-C raises `charlm.Interrupted`.

    Example:
        model = charlm.train("corpora/names.txt", time="30s")
    """
    settings = TrainOptions.from_keywords({"task": task, **options})
    return train_model(Sources.of(corpus, texts, labels=labels, tags=tags, targets=targets), settings)[0]


def train_model(
    sources: Sources,
    options: TrainOptions,
    report: Report = ignore,
    name_by_corpus: bool = False,
    started: float | None = None,
) -> tuple[AnyModel, Outcome]:
    """The model, and how its run went. `started` is when the command began, on `time.monotonic`."""
    check_task(options.task)
    outcome = run(find_kind, sources, options, report, name_by_corpus, started)
    model = cast(AnyModel, find_kind(outcome.stored.kind).model_class(outcome.stored))
    if outcome.ending == "interrupted":
        raise Interrupted(model, outcome)
    if outcome.ending == "diverged":
        advice = f"Try a smaller --lr. {outcome.whereabouts}".rstrip()
        raise CharlmError(f"Training kept diverging, even at a far lower learning rate. {advice}")
    return model, outcome
