"""The kinds of model. Each has a folder and a row in `KINDS`, and is imported only when it is used."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast, overload

from charlm.errors import CharlmError, OptionError
from charlm.kinds.model import BaseModel
from charlm.storage.corpus_file import read_model
from charlm.text.files import PathLike, as_path

if TYPE_CHECKING:
    from charlm.kinds.classifier.model import Classifier
    from charlm.kinds.language.model import LanguageModel
    from charlm.kinds.tagger.model import Tagger
    from charlm.kinds.translator.model import Translator
    from charlm.training.task import Dataset, Task

AnyModel: TypeAlias = "LanguageModel | Classifier | Tagger | Translator"


@dataclass(frozen=True)
class Kind:
    """The names of a kind's folder, and of its classes in `model.py`, `dataset.py` and `train.py` there."""

    folder: str
    model: str
    dataset: str
    task: str

    @property
    def model_class(self) -> type[BaseModel[Any]]:
        return cast("type[BaseModel[Any]]", self._imported("model", self.model))

    @property
    def dataset_class(self) -> "type[Dataset]":
        return cast("type[Dataset]", self._imported("dataset", self.dataset))

    @property
    def task_class(self) -> "type[Task]":
        """This imports torch."""
        return cast("type[Task]", self._imported("train", self.task))

    def _imported(self, module: str, name: str) -> object:
        return getattr(import_module(f"charlm.kinds.{self.folder}.{module}"), name)


# By the name that --task takes and a file records. The first is the default.
KINDS = {
    "language-model": Kind("language", "LanguageModel", "LanguageDataset", "LanguageTask"),
    "classifier": Kind("classifier", "Classifier", "ClassifierDataset", "ClassifierTask"),
    "tagger": Kind("tagger", "Tagger", "TaggerDataset", "TaggerTask"),
    "translator": Kind("translator", "Translator", "TranslatorDataset", "TranslatorTask"),
}

_Model = TypeVar("_Model", bound=BaseModel[Any])


def find_kind(name: str | None) -> Kind:
    """None stands for the default kind."""
    if name not in (None, *KINDS):
        raise CharlmError(f"The file holds a {name!r:.60}, which this release does not know. Upgrade charlm.")
    return KINDS[name or next(iter(KINDS))]


def check_task(task: str | None) -> None:
    if task not in (None, *KINDS):
        raise OptionError(f"--task must be one of {', '.join(KINDS)}, not {task!r:.60}.")


@overload
def load(path: PathLike, *, task: Literal["language-model"]) -> "LanguageModel": ...
@overload
def load(path: PathLike, *, task: Literal["classifier"]) -> "Classifier": ...
@overload
def load(path: PathLike, *, task: Literal["tagger"]) -> "Tagger": ...
@overload
def load(path: PathLike, *, task: Literal["translator"]) -> "Translator": ...
@overload
def load(path: PathLike, *, task: str | None = None) -> AnyModel: ...
def load(path: PathLike, *, task: str | None = None) -> AnyModel:
    """Open a model file, with its corpus file if that is beside it, or the best model so far in a resume file.

    Options:
        task: The kind that the file must hold: language-model, classifier, tagger or translator. Another is refused,
            so editors and type checkers know the result's class. Default: any kind.

    Example:
        model = charlm.load("names.safetensors", task="language-model")
    """
    check_task(task)
    stored = read_model(Path(as_path(path)), lambda kind: find_kind(kind).model_class.stored_class)
    model = find_kind(stored.kind).model_class(stored)
    return cast(AnyModel, of_kind(model, KINDS[task].model_class, path) if task else model)


def of_kind(model: BaseModel[Any], wanted: type[_Model], name: object = "This model") -> _Model:
    """`model`, or a refusal that names the command for its kind."""
    if not isinstance(model, wanted):
        kind, other = (each.stored_class.kind.replace("-", " ") for each in (model, wanted))
        raise CharlmError(f"{name} is a {kind}, not a {other}. Use it with `charlm {model.command.split()[0]}`.")
    return model
