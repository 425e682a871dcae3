"""`charlm.train`: a run of the kind that was asked for, and its model."""

from collections.abc import Iterable
from typing import Any

from charlm.errors import CharlmError, OptionError
from charlm.kinds import KINDS, find_kind
from charlm.text.files import PathLike
from charlm.training.events import Report, ignore
from charlm.training.options import TrainOptions
from charlm.training.run import Outcome, run
from charlm.training.task import Sources


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. `model` is the best so far, and was saved if there is a `path`."""

    def __init__(self, model: Any, outcome: Outcome) -> None:
        super().__init__()
        self.model, self.outcome, self.path = model, outcome, outcome.path


def train(
    *corpus: PathLike | Iterable[PathLike],
    texts: Iterable[Any] | None = None,
    labels: Iterable[str] | None = None,
    tags: Iterable[Iterable[str]] | None = None,
    targets: Iterable[str] | None = None,
    **options: Any,
) -> Any:
    """Train on files and folders, or on `texts`. The other keywords are the flags of `charlm train`.

    It prints nothing, writes a file only with `output=`, and gives a model of the kind that `task=` names.
    """
    settings = TrainOptions.from_keywords(options)
    return train_model(Sources.of(corpus, texts, labels=labels, tags=tags, targets=targets), settings)[0]


def train_model(
    sources: Sources,
    options: TrainOptions,
    report: Report = ignore,
    name_by_corpus: bool = False,
    started: float | None = None,
) -> tuple[Any, Outcome]:
    """The model, and how its run went. `started` is when the command began, on `time.monotonic`."""
    if options.task not in (None, *KINDS):
        raise OptionError(f"--task must be one of {', '.join(KINDS)}, not {options.task!r}.")
    outcome = run(find_kind, sources, options, report, name_by_corpus, started)
    model = find_kind(outcome.stored.kind).model_class(outcome.stored)
    if outcome.ending == "interrupted":
        raise Interrupted(model, outcome)
    if outcome.ending == "diverged":
        advice = f"Try a smaller --lr. {outcome.whereabouts}".rstrip()
        raise CharlmError(f"Training kept diverging, even at a far lower rate. {advice}")
    return model, outcome
