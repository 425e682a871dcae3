"""A model as one script: its data, the kernels as WebAssembly, and those modules of js/ that its kind needs."""

import base64
import re
from collections.abc import Iterable, Iterator
from importlib import resources
from itertools import chain
from typing import Any

from charlm import limits
from charlm.errors import CharlmError
from charlm.jobs.exporting.descriptions import KINDS, constants
from charlm.jobs.outputs import packaged_text, script_value
from charlm.layers import CELLS
from charlm.storage.container import narrowed
from charlm.version import __version__

_MOST_SORTED_ON_LOAD = 2_000_000  # tokens. Up to here the script sorts the index itself, which saves 80% of its size.
_MOST_CHARACTERS = 400_000_000  # V8 cannot read a script of over 2**29
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+)\.js";\n', re.MULTILINE)
_DECLARATION = re.compile(r"export declare function (\w+)")


def info(stored: Any, name: str) -> dict[str, Any]:
    """The script's `model.info`."""
    return {"name": name, "kind": stored.kind, "cell": stored.architecture.cell, **KINDS[stored.kind].info(stored)}


def script(stored: Any, name: str) -> str:
    """A classic script that declares one name, `model`."""
    kind, cell = KINDS[stored.kind], CELLS[stored.architecture.cell]
    data = {
        "info": info(stored, name),
        "layers": stored.architecture.layers,
        "stateParts": cell.state_parts,
        "extraWeight": cell.extra_weight,
        "limits": constants(limits),
        **kind.values(stored),
        "core": _base64(resources.files(__package__).joinpath("core.wasm").read_bytes()),
        "tensors": _tensors(stored),
    }
    return "\n".join(
        [
            f"// A model exported by charlm {__version__}.\n",  # `text/folders.py` knows exports by this line
            'const model = (() => {\n"use strict";\n',
            f"const MODEL = {script_value(data)};\nconst labels = Object.freeze(MODEL.info.labels);\n",
            *_linked(kind.calls, {"model"}),
            f"return {{ info: MODEL.info, labels, {', '.join(_calls(stored))} }};\n}})();\n",
        ]
    )


def module(stored: Any, name: str) -> str:
    return f"{script(stored, name)}\nexport const {{ labels, {', '.join(_calls(stored))} }} = model;\n"


def types(stored: Any) -> str:
    """Each paragraph of types.d.ts, less those of the functions that this model lacks."""
    calls, paragraphs = _calls(stored), packaged_text(__package__, "js/types.d.ts").strip().split("\n\n")
    kept = [each for each in paragraphs if all(name in calls for name in _DECLARATION.findall(each))]
    return "\n\n".join(kept) + "\n"


def _calls(stored: Any) -> list[str]:
    names = chain.from_iterable(KINDS[stored.kind].calls.values())
    return [name for name in names if name != "classify" or stored.labels]


def _linked(modules: Iterable[str], done: set[str]) -> Iterator[str]:
    """Each module after those that it imports, for one scope. So no two may declare the same name."""
    for name in modules:
        if name not in done:
            done.add(name)
            source = packaged_text(__package__, f"js/{name}.js")
            yield from _linked(_IMPORT.findall(source), done)
            yield re.sub(r"(?m)^export ", "", _IMPORT.sub("", source))


def _tensors(stored: Any) -> dict[str, Any]:
    tensors = {name: narrowed(tensor) for name, tensor in stored.tensors.items()}
    if len(tensors.get("counted_order", ())) <= _MOST_SORTED_ON_LOAD:
        tensors.pop("counted_order", None)
    if fingerprints := getattr(stored, "fingerprints", None):
        tensors["fingerprints"] = fingerprints.bits
    if (size := sum(tensor.nbytes for tensor in tensors.values()) * 4 // 3) > _MOST_CHARACTERS:
        raise CharlmError(
            f"This model would take {size // 10**6:,} MB as JavaScript, and the limit is "
            f"{_MOST_CHARACTERS // 10**6} MB. Train a smaller one, leave out --with-corpus, or export to .onnx."
        )
    return {
        name: {"type": tensor.dtype.name, "shape": tensor.shape, "data": _base64(tensor.tobytes())}
        for name, tensor in tensors.items()
    }


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
