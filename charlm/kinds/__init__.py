"""The kinds of model. Each is one folder and one line here, and is imported only when it is used."""

from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from charlm.errors import CharlmError
from charlm.kinds.model import Model
from charlm.storage.corpus_file import read_model
from charlm.text.files import PathLike, as_path

# By the name that --task takes and a file records: the folder, and the class in its model.py. The first is the default.
KINDS = {
    "language-model": ("language", "LanguageModel"),
    "classifier": ("classifier", "Classifier"),
    "tagger": ("tagger", "Tagger"),
    "translator": ("translator", "Translator"),
}

_Model = TypeVar("_Model", bound=Model[Any])


def model_class(kind: str) -> type[Model[Any]]:
    if kind not in KINDS:
        raise CharlmError(f"The file holds a {kind!r:.60}, which this release does not know. Upgrade charlm.")
    folder, name = KINDS[kind]
    found: type[Model[Any]] = getattr(import_module(f"charlm.kinds.{folder}.model"), name)
    return found


def load(path: PathLike) -> Any:
    """Open a model with its corpus file, or the best model so far in a resume file."""
    parts = read_model(Path(as_path(path)), lambda kind: model_class(kind).parts_class)
    return model_class(parts.kind)(parts)


def of_kind(model: Model[Any], wanted: type[_Model], name: object = "This model") -> _Model:
    """`model`, or a refusal that names the command for its kind."""
    if not isinstance(model, wanted):
        kind, other = (each.parts_class.kind.replace("-", " ") for each in (model, wanted))
        raise CharlmError(f"{name} is a {kind}, not a {other}. Use it with `charlm {model.command.split()[0]}`.")
    return model
