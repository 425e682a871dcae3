"""A language model as JavaScript: its data, followed by the scripts in web/."""

import base64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charlm.errors import CharlmError
from charlm.jobs.outputs import filled_page, packaged_text, script_value
from charlm.kinds.language.drawing import banned_tokens
from charlm.kinds.language.modelfile import ModelParts
from charlm.layers.reference import LAYER_NORM_EPSILON
from charlm.text.tokenizers import EOS, Tokenizer
from charlm.version import __version__

_SCRIPTS = ("text.js", "network.js", "novelty.js", "api.js")
_MOST_CHARACTERS = 400_000_000  # V8 cannot read a script of over 2**29


def module(parts: ModelParts, name: str) -> str:
    return _script(parts, name) + "\nexport { labels, sample, score };\n"


def types() -> str:
    return packaged_text(__package__, "web/types.d.ts")


def page(parts: ModelParts, name: str) -> str:
    return filled_page(__package__, "web/page.html", _script(parts, name))


def _script(parts: ModelParts, name: str) -> str:
    if parts.architecture.ngram_orders or parts.architecture.recall_orders:
        raise CharlmError("This model has the tables of an earlier release. Train it again, or export it to .onnx.")
    data = script_value(_data(parts, name))
    if len(data) > _MOST_CHARACTERS:
        raise CharlmError(
            f"This model would take {len(data) // 10**6:,} MB as JavaScript, and the limit is "
            f"{_MOST_CHARACTERS // 10**6} MB. Train a smaller one, or export it to .onnx."
        )
    heading = f"// A language model, exported by charlm {__version__}.\n\nconst MODEL = {data};\n"
    return "\n".join([heading, *(packaged_text(__package__, f"web/{script}") for script in _SCRIPTS)])


def _data(parts: ModelParts, name: str) -> dict[str, Any]:
    architecture, corpus, tokenizer = parts.architecture, parts.corpus, parts.tokenizer
    ends_lines = corpus.unit == "paragraph" and tokenizer.newline is not None
    return {
        "name": name,
        "cell": architecture.cell,
        "layers": architecture.layers,
        "hidden": architecture.hidden,
        "epsilon": LAYER_NORM_EPSILON,
        "labels": list(parts.labels.items()),
        "unwrap": corpus.unwrap,
        "usualCount": 10 if corpus.unit == "line" else 1,
        "maxLength": min(max(2 * corpus.longest, 200), 10_000),
        "endings": [EOS, tokenizer.newline] if ends_lines else [EOS],
        "banned": np.flatnonzero(banned_tokens(parts, allow_unk=False)).tolist(),
        "tokenizer": _tokenizer(tokenizer),
        "fingerprints": parts.fingerprints and _base64(parts.fingerprints.bits),
        "weights": {name: _packed(tensor) for name, tensor in parts.tensors.items()},
    }


def _tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    described = {"kind": tokenizer.kind, **tokenizer.describe()}
    if "spelling" in described:
        described["spelling"] = list(described["spelling"].items())
    if "model" in described:
        import sentencepiece

        library = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(described.pop("model")))
        learnt = [token for token in range(2, tokenizer.size) if not library.is_byte(token)]
        described["tokens"] = [tokenizer.pieces[token].decode() for token in learnt]
        described["scores"] = [library.get_score(token) for token in learnt]
    return described


def _packed(tensor: NDArray[Any]) -> dict[str, str]:
    with np.errstate(over="ignore"):
        halves = tensor.astype(np.float16)
    stored = halves if np.array_equal(halves, tensor) else tensor
    return {"type": stored.dtype.name, "data": _base64(stored)}


def _base64(array: NDArray[Any]) -> str:
    return base64.b64encode(array.tobytes()).decode()
