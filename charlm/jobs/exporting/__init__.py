"""Writing a model for use without charlm: as an ES module, as a web page, or as ONNX."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from charlm.errors import CharlmError, require
from charlm.jobs import ModelLike, is_path
from charlm.jobs.exporting import javascript
from charlm.jobs.exporting.page import exported_page
from charlm.jobs.outputs import OutputOptions, check_output
from charlm.kinds import load
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.model import BaseModel
from charlm.options import option, takes
from charlm.storage import container
from charlm.storage.stored_model import StoredModel
from charlm.text.files import PathLike, as_path

if TYPE_CHECKING:
    from charlm.keywords import ExportKeywords

_TYPES_SUFFIXES = {".js": ".d.ts", ".mjs": ".d.mts"}  # where TypeScript looks for a module's types
_PAGE_SUFFIXES = (".html", ".htm")
SCRIPT_SUFFIXES = (*_TYPES_SUFFIXES, *_PAGE_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class ExportOptions(OutputOptions):
    with_corpus: bool = option(False, "Include the corpus file. Anyone who has the export can then read the corpus.")


@takes(ExportOptions)
def export(model: ModelLike, output: PathLike, **options: Unpack["ExportKeywords"]) -> None:
    """Write a model as JavaScript (.js, .mjs), a web page (.html) or ONNX, by the suffix of `output`.

    `model` is the model or its path. ONNX takes only a language model. The
    export holds no training text unless `with_corpus=True`.

    Example:
        charlm.export(model, "names.js")
    """
    settings, path = ExportOptions.from_keywords(options), Path(as_path(output))
    stored = shared_part((model if isinstance(model, BaseModel) else load(model)).stored, settings.with_corpus)
    suffix, types = path.suffix.lower(), types_path(path)
    for each in filter(None, (path, types)):
        check_output(each, settings.overwrite, model=Path(model) if is_path(model) else None)
    if types:
        data = javascript.module(stored, path.stem).encode()
    elif suffix in _PAGE_SUFFIXES:
        data = exported_page(stored, path.stem).encode()
    elif not isinstance(stored, StoredLanguageModel):
        raise CharlmError(f"Only a language model exports to ONNX. For a {stored.kind}, end the name in .js or .html.")
    else:
        require("onnx", "Export to ONNX")
        from charlm.jobs.exporting.onnx_graph import onnx_file

        data = onnx_file(stored)
    if is_memorised := knows_by_heart(stored) and not settings.with_corpus:
        warnings.warn(
            f"Keep {path} private: with no text held out, a model learns its corpus by heart, and can recite it. "
            "For one to share, train on more text.",
            stacklevel=2,
        )
    container.write_bytes(path, data, private=is_memorised or settings.with_corpus)
    if types:
        container.write_bytes(types, javascript.types(stored).encode())


def shared_part(stored: StoredModel, with_corpus: bool) -> StoredModel:
    """What an export holds, and what a server uses."""
    if with_corpus and stored.lacks_corpus:
        raise CharlmError("This model's corpus file is missing. Put it beside the model, or leave out --with-corpus.")
    return stored if with_corpus else stored.shareable()


def knows_by_heart(stored: StoredModel) -> bool:
    return isinstance(stored, StoredLanguageModel) and not stored.training.get("valid", True)


def types_path(output: Path) -> Path | None:
    """The file of types that goes beside a module."""
    suffix = _TYPES_SUFFIXES.get(output.suffix.lower())
    return output.with_suffix(suffix) if suffix else None
