"""Writing a language model for use without charlm: as ONNX, as an ES module, or as a web page."""

from pathlib import Path
from typing import Any

from charlm.jobs.arguments import ModelLike, as_model, is_path
from charlm.jobs.exporting import javascript
from charlm.jobs.outputs import OutputOptions, check_output, require
from charlm.storage import container
from charlm.text.files import PathLike, as_path

_TYPES_SUFFIXES = {".js": ".d.ts", ".mjs": ".d.mts"}  # where TypeScript looks for a module's types
_PAGE_SUFFIXES = (".html", ".htm")
SUFFIXES = (".onnx", *_TYPES_SUFFIXES, *_PAGE_SUFFIXES)


def export(model: ModelLike, output: PathLike, **options: Any) -> None:
    """Write the model in the form that the output's suffix names, or else as ONNX.

    An existing file is replaced only with `overwrite=True`.
    """
    settings, path = OutputOptions.from_keywords(options), Path(as_path(output))
    parts, suffix, types = as_model(model).parts, path.suffix.lower(), types_path(path)
    for each in filter(None, (path, types)):
        check_output(each, settings.overwrite, model=Path(model) if is_path(model) else None)
    if types:
        container.write_bytes(path, javascript.module(parts, path.stem).encode())
        container.write_bytes(types, javascript.types().encode())
    elif suffix in _PAGE_SUFFIXES:
        container.write_bytes(path, javascript.page(parts, path.stem).encode())
    else:
        require("onnx", "Export to ONNX")
        from charlm.jobs.exporting.onnx_graph import onnx_file

        container.write_bytes(path, onnx_file(parts))


def types_path(output: Path) -> Path | None:
    """The file of types that goes beside a module."""
    suffix = _TYPES_SUFFIXES.get(output.suffix.lower())
    return output.with_suffix(suffix) if suffix else None
