"""What a command is given: its model, and its sentences from arguments, a file or stdin."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from charlm.cli import console
from charlm.cli.flags import argument_text
from charlm.errors import CharlmError, OptionError
from charlm.kinds import KINDS, AnyModel, load, of_kind
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.model import BaseModel
from charlm.storage.corpus_file import corpus_path
from charlm.text import files, formats
from charlm.text.cleaning import clean
from charlm.text.files import Reading, Records
from charlm.training.options import MODEL_FOLDER

Sentences = Annotated[list[str] | None, typer.Argument(metavar="SENTENCE", help="Default: stdin's lines.")]
_Model = TypeVar("_Model", bound=BaseModel[Any])

_LANGUAGE, _LABELLED = "language-model", "labelled language-model"
# The kinds that may be a command's default model, where it does not call `open_as`. Unlisted commands take any kind.
_FITTING_KINDS = {
    "classify": ("classifier", _LABELLED),
    "evaluate": (*(kind for kind in KINDS if kind != _LANGUAGE), _LABELLED),
    "export": (_LANGUAGE,),
    "gradients": (_LANGUAGE,),
}


def record_batches(
    sentences: Sequence[str], file: str | None, reading: Reading, unit: str = "line", whole: bool = False
) -> Iterator[Records]:
    """Clean texts as they arrive: one for each argument, line, paragraph or record, with any rows that they came from.

    With `whole`, a record keeps its line breaks.
    """
    if sentences and file is not None:
        raise OptionError("Give sentences or -f FILE, not both.")
    if sentences and list(sentences) != [files.STDIN]:
        if reading.column is not None:
            raise OptionError("--column reads a file or stdin, not sentences. Name the file with -f FILE.")
        if named := [sentence for sentence in sentences if os.path.isfile(sentence)]:  # noqa: PTH113 - never raises
            raise CharlmError(
                f"{named[0]} is a file. To read it, use -f {console.shell_quoted(named[0])}. "
                "To take its name as text, send that on stdin."
            )
        texts = [clean(argument_text(sentence)) for sentence in sentences]
        if unit == "paragraph":
            texts = [part for text in texts for part in _paragraphs_of(text)]
        yield Records(texts, texts)
        return
    source = files.STDIN if file is None else file
    note_if_waiting(source)
    yield from (batch for batch in formats.read_inputs(source, reading, unit, whole) if batch.texts)


def with_records(objects: Iterable[dict[str, Any]], batch: Records) -> Iterable[dict[str, Any]]:
    """The JSON results of a batch, each with its row's other fields, if it came from a table."""
    if not batch.rows:
        return objects
    return (each | {"record": row.others} for each, row in zip(objects, batch.rows, strict=True))


def note_if_waiting(path: files.PathLike) -> None:
    if path == files.STDIN and sys.stdin is not None and sys.stdin.isatty():
        keys = "Ctrl-Z, then Enter," if console.ON_WINDOWS else "Ctrl-D"
        console.note(f"Waiting for lines on stdin. {keys} ends.")


def one_line(text: str) -> str:
    """A sentence as it is echoed beside its result."""
    return text.replace("\n", "\\n")


def _paragraphs_of(text: str) -> list[str]:
    return [paragraph for batch in files.sequences_of([text.split("\n")], "paragraph") for paragraph in batch] or [""]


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
        # An unreadable file is chosen, and then refused. Skipping it would silently use an older model.
        metadata = stored_metadata(path) or {}
        if (kind := metadata.get("kind")) not in KINDS or not kinds:
            return True
        labelled = kind == _LANGUAGE and metadata.get("labels", "{}") not in ("{}", "[]")
        return kind in kinds or (labelled and _LABELLED in kinds)

    if not (paths := recent_models()):
        raise CharlmError(
            f"There is no model in {MODEL_FOLDER}/. Make one with `charlm train FILE`, or name one with -m."
        )
    # If none fits, the latest is chosen, and its refusal names the right command for it.
    return next(filter(fits, paths), paths[0])


def open_model(given: Path | None) -> LanguageModel:
    return open_as(given, LanguageModel)


def open_as(given: Path | None, wanted: type[_Model]) -> _Model:
    """The model, or a refusal that names the command for its kind."""
    path = find_model(given, [wanted.stored_class.kind])
    return of_kind(load_with_note(path), wanted, path)


def load_with_note(path: files.PathLike) -> AnyModel:
    """Open a model, and say what it loses if its corpus file is missing."""
    model = load(path)
    if model.stored.lacks_corpus:
        figures = [model.stored.training.get(key) for key in ("valid_alone", "valid_with_corpus")]
        bits = [console.figure(each.get("bits_per_char")) for each in figures if isinstance(each, dict)]
        cost = ": {} bits/char in validation, against {} with it".format(*bits) if len(bits) == 2 else ""
        console.note(f"The corpus file {corpus_path(Path(path))} is not there, so the model runs alone{cost}.")
    return model


def note_unknown(
    unknown: Sequence[str], consequence: str = "Unknown text is scored as <UNK> plus its spelling."
) -> None:
    console.note(f"The model does not know {console.quoted(unknown)}. {consequence}")
