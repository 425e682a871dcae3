"""The kinds of model. Each is one folder and one line here, and is imported only when it is used."""

from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from charlm.errors import CharlmError
from charlm.kinds.model import Model
from charlm.storage import container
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
        raise CharlmError(f"There is no kind of model {kind!r:.60}. This release has {', '.join(KINDS)}.")
    folder, name = KINDS[kind]
    found: type[Model[Any]] = getattr(import_module(f"charlm.kinds.{folder}.model"), name)
    return found


def load(path: PathLike) -> Any:
    """Open a model file, or the best model so far in a resume file. It gives the class of the file's kind."""
    path = Path(as_path(path))
    contents = container.read(path)
    if contents.kind not in KINDS:
        raise CharlmError(f"{path} holds a {contents.kind!r:.60}, which this release does not know. Upgrade charlm.")
    found = model_class(contents.kind)
    return found(found.parts_class.unpack(path, contents))


def of_kind(model: Model[Any], wanted: type[_Model], name: object = "This model") -> _Model:
    """`model`, or a refusal that names the command for its kind."""
    if not isinstance(model, wanted):
        kind, other = (each.parts_class.kind.replace("-", " ") for each in (model, wanted))
        raise CharlmError(f"{name} is a {kind}, not a {other}. Use it with `charlm {model.command.split()[0]}`.")
    return model
