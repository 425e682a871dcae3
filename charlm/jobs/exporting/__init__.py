"""Writing a language model for use without charlm: as ONNX, as an ES module, or as a web page."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from charlm.errors import CharlmError
from charlm.jobs import ModelLike, as_model, is_path
from charlm.jobs.exporting import javascript
from charlm.jobs.exporting.page import exported_page
from charlm.jobs.outputs import OutputOptions, check_output, require
from charlm.options import option, takes
from charlm.storage import container
from charlm.text.files import PathLike, as_path

if TYPE_CHECKING:
    from charlm.keywords import ExportKeywords

_TYPES_SUFFIXES = {".js": ".d.ts", ".mjs": ".d.mts"}  # where TypeScript looks for a module's types
_PAGE_SUFFIXES = (".html", ".htm")
SUFFIXES = (".onnx", *_TYPES_SUFFIXES, *_PAGE_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class ExportOptions(OutputOptions):
    with_corpus: bool = option(False, "Include the corpus file. Anyone who has the export can then read the corpus.")


@takes(ExportOptions)
def export(model: ModelLike, output: PathLike, **options: Unpack["ExportKeywords"]) -> None:
    """Write a language model as JavaScript (.js, .mjs), a web page (.html) or ONNX, by the suffix of `output`.

    `model` is the model or its path. The export holds no training text unless `with_corpus=True`.

    Example:
        charlm.export(model, "names.js")
    """
    settings, path = ExportOptions.from_keywords(options), Path(as_path(output))
    stored, suffix, types = as_model(model).stored, path.suffix.lower(), types_path(path)
    if not settings.with_corpus:
        stored = stored.shareable()
    elif stored.lacks_corpus:
        raise CharlmError("This model's corpus file is missing. Put it beside the model, or leave out --with-corpus.")
    for each in filter(None, (path, types)):
        check_output(each, settings.overwrite, model=Path(model) if is_path(model) else None)
    if types:
        data = javascript.module(stored, path.stem).encode()
    elif suffix in _PAGE_SUFFIXES:
        data = exported_page(stored, path.stem).encode()
    else:
        require("onnx", "Export to ONNX")
        from charlm.jobs.exporting.onnx_graph import onnx_file

        data = onnx_file(stored)
    container.write_bytes(path, data, private=settings.with_corpus)
    if types:
        container.write_bytes(types, javascript.types(stored).encode())


def types_path(output: Path) -> Path | None:
    """The file of types that goes beside a module."""
    suffix = _TYPES_SUFFIXES.get(output.suffix.lower())
    return output.with_suffix(suffix) if suffix else None
