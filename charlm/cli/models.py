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
from charlm.storage.corpus_file import corpus_path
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
    model = of_kind(load(path), wanted, path)
    note_if_alone(model, path)
    return model


def note_if_alone(model: Model[Any], path: Path) -> None:
    if not model.parts.lacks_corpus:
        return
    figures = [model.parts.training.get(key) for key in ("valid_alone", "valid_with_corpus")]
    bits = [console.figure(each.get("bits_per_char")) for each in figures if isinstance(each, dict)]
    cost = ": {} bits/char in validation, against {} with it".format(*bits) if len(bits) == 2 else ""
    console.note(f"The corpus file {corpus_path(path)} is not there, so the model runs alone{cost}.")


def note_unknown(
    unknown: Sequence[str], consequence: str = "Unknown text is scored as <UNK> plus its spelling."
) -> None:
    console.note(f"The model does not know {console.quoted(unknown)}. {consequence}")
