"""Finding the model that a command works on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from charlm.cli import console
from charlm.errors import CharlmError
from charlm.kinds import KINDS, load, of_kind
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.model import Model
from charlm.storage.corpus_file import corpus_path
from charlm.training.options import MODEL_FOLDER

_Model = TypeVar("_Model", bound=Model[Any])

_LANGUAGE, _LABELLED = "language-model", "labelled language-model"
# For the commands that do not name one class to `open_as`. The others, such as info, take every kind.
_FITTING_KINDS = {
    "classify": ("classifier", _LABELLED),
    "evaluate": (*(kind for kind in KINDS if kind != _LANGUAGE), _LABELLED),
    "export": (_LANGUAGE,),
    "gradients": (_LANGUAGE,),
}


def find_model(given: Path | None, kinds: Sequence[str] = ()) -> Path:
    """The model of -m or $CHARLM_MODEL, or else the last trained of `kinds`, by default the running command's."""
    if given is not None:
        return given
    if named := os.environ.get("CHARLM_MODEL"):
        path = Path(named)
    else:
        path = _last_trained(kinds or _FITTING_KINDS.get(console.running_command.get(), ()))
    console.note(f"Using {path}")
    return path


def _last_trained(kinds: Sequence[str]) -> Path:
    from charlm.training.output import recent_models, stored_metadata

    def fits(path: Path) -> bool:
        # A file that cannot be read is taken, and then refused: an older model would give wrong answers in silence.
        metadata = stored_metadata(path) or {}
        if (kind := metadata.get("kind")) not in KINDS or not kinds:
            return True
        labelled = kind == _LANGUAGE and metadata.get("labels", "{}") not in ("{}", "[]")
        return kind in kinds or (labelled and _LABELLED in kinds)

    if not (paths := recent_models()):
        raise CharlmError(
            f"There is no model in {MODEL_FOLDER}/. Make one with `charlm train FILE`, or name one with -m."
        )
    # If none fits, the refusal of the latest names the command for its kind.
    return next(filter(fits, paths), paths[0])


def open_model(given: Path | None) -> LanguageModel:
    return open_as(given, LanguageModel)


def open_as(given: Path | None, wanted: type[_Model]) -> _Model:
    """The model, or a refusal that names the command for its kind."""
    path = find_model(given, [wanted.parts_class.kind])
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
