"""Finding the model that a command works on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from charlm.cli import console
from charlm.errors import CharlmError
from charlm.kinds import load, of_kind
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.model import Model
from charlm.training.options import MODEL_FOLDER, MODEL_SUFFIX

_Model = TypeVar("_Model", bound=Model[Any])


def find_model(given: Path | None) -> Path:
    if given is not None:
        return given
    if named := os.environ.get("CHARLM_MODEL"):
        path = Path(named)
    elif found := [path for path in MODEL_FOLDER.glob(f"*{MODEL_SUFFIX}") if path.is_file() and path.name[0] != "."]:
        path = max(found, key=lambda path: path.stat().st_mtime_ns)
    else:
        raise CharlmError(
            f"There is no model in {MODEL_FOLDER}/. Make one with `charlm train FILE`, or name one with -m."
        )
    console.note(f"Using {path}")
    return path


def open_model(given: Path | None) -> LanguageModel:
    return open_as(given, LanguageModel)


def open_as(given: Path | None, wanted: type[_Model]) -> _Model:
    """The model, or a refusal that names the command for its kind."""
    path = find_model(given)
    return of_kind(load(path), wanted, path)


def note_unknown(
    unknown: Sequence[str], consequence: str = "Unknown text is scored as <UNK> plus its spelling."
) -> None:
    console.note(f"The model does not know {console.quoted(unknown)}. {consequence}")
