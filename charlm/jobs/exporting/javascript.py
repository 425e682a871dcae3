"""A language model as JavaScript: its data, followed by the scripts in web/."""

import base64
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from charlm.errors import CharlmError
from charlm.jobs.exporting.javascript_regex import ranges_of, translated
from charlm.jobs.outputs import filled_page, packaged_text, script_value
from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.drawing import banned_tokens
from charlm.kinds.language.modelfile import ModelParts
from charlm.layers.counts import reference
from charlm.layers.reference import LAYER_NORM_EPSILON
from charlm.storage.container import narrowed
from charlm.text.tokenizers import EOS, Tokenizer
from charlm.text.tokenizers.word import run_cost
from charlm.version import __version__

_MOST_SORTED_ON_LOAD = 200_000  # tokens. The order is four fifths of an index, and this many sort in a blink.
_MOST_CHARACTERS = 400_000_000  # V8 cannot read a script of over 2**29


def module(parts: ModelParts, name: str) -> str:
    return _script(parts, name) + "\nexport { labels, sample, score };\n"


def types() -> str:
    return packaged_text(__package__, "web/types.d.ts")


def page(parts: ModelParts, name: str) -> str:
    return filled_page(__package__, "web/page.html", _script(parts, name))


def _script(parts: ModelParts, title: str) -> str:
    tensors = {name: narrowed(tensor) for name, tensor in parts.tensors.items()}
    if parts.architecture.counted_tokens <= _MOST_SORTED_ON_LOAD:
        tensors.pop("counted_order", None)
    arrays = [*tensors.values(), *([parts.fingerprints.bits] if parts.fingerprints else [])]
    if (size := sum(array.nbytes for array in arrays) * 4 // 3) > _MOST_CHARACTERS:
        raise CharlmError(
            f"This model would take {size // 10**6:,} MB as JavaScript, and the limit is "
            f"{_MOST_CHARACTERS // 10**6} MB. Train a smaller one, leave out --with-corpus, or export to .onnx."
        )
    packed = {name: {"type": tensor.dtype.name, "data": _base64(tensor)} for name, tensor in tensors.items()}
    data = script_value({"name": title, **_described(parts), "tensors": packed})
    heading = f"// A language model, exported by charlm {__version__}.\n\nconst MODEL = {data};\n"
    needed = {
        "text": True,
        "network": True,
        "counts": parts.architecture.has_counts,
        "version1": parts.architecture.has_old_tables,
        "novelty": True,
        "api": True,
    }
    return "\n".join([heading, *(packaged_text(__package__, f"web/{name}.js") for name in needed if needed[name])])


def _described(parts: ModelParts) -> dict[str, Any]:
    architecture, corpus, tokenizer = parts.architecture, parts.corpus, parts.tokenizer
    ends_lines = corpus.unit == "paragraph" and tokenizer.newline is not None
    return {
        "cell": architecture.cell,
        "layers": architecture.layers,
        "hidden": architecture.hidden,
        "epsilon": LAYER_NORM_EPSILON,
        "labels": list(parts.labels.items()),
        "unwrap": corpus.unwrap,
        "dehyphenate": corpus.unwrap and bool(corpus.layout),
        "strip": corpus.strip and translated(corpus.strip),
        "usualCount": 10 if corpus.unit == "line" else 1,
        "maxLength": min(max(2 * corpus.longest, 200), 10_000),
        "endings": [EOS, tokenizer.newline] if ends_lines else [EOS],
        "banned": np.flatnonzero(banned_tokens(parts, allow_unk=False)).tolist(),
        "tokenizer": _tokenizer(tokenizer),
        "fingerprints": parts.fingerprints and _base64(parts.fingerprints.bits),
        "context": architecture.context,
        "carried": architecture.carried,
        "counts": _counts(architecture.settings) if architecture.has_counts else None,
        "version1": _old_tables(architecture) if architecture.has_old_tables else None,
    }


def _counts(settings: reference.Settings) -> dict[str, Any]:
    factors = np.exp(-np.array(reference.FADING_RATES) * settings.sharpness)
    return {
        "neighbours": settings.neighbours,
        "recent": settings.recent,
        "recentLeast": settings.recent_least,
        "mixedWidth": settings.mixed_width,
        "fading": factors.tolist(),
        "matchLimit": reference.MATCH_LIMIT,
        "mostRecent": reference.MOST_RECENT,
        "halfAge": reference.HALF_AGE,
        "sharePrior": reference.SHARE_PRIOR,
        "mixedTallies": reference.MIXED_TALLIES,
        "lengthClass": reference.LENGTH_CLASS.tolist(),
        "lengthClasses": reference.LENGTH_CLASSES,
    }


def _old_tables(architecture: Architecture) -> dict[str, Any]:
    return {"ngramOrders": architecture.ngram_orders, "recallOrders": architecture.recall_orders}


def _tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    described = {"kind": tokenizer.kind, **tokenizer.describe()}
    if "spelling" in described:
        described["spelling"] = list(described["spelling"].items())
        # JavaScript's own logarithms and Unicode tables differ a little, which would change some cuts.
        described["runCosts"] = [(id_, run_cost(id_)) for id_ in range(2, tokenizer.size) if not tokenizer.words[id_]]
        described["letters"] = ranges_of(regex.compile(r"\w+"))
    if "model" in described:
        import sentencepiece

        library = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(described.pop("model")))
        learnt = [token for token in range(2, tokenizer.size) if not library.is_byte(token)]
        described["tokens"] = [tokenizer.pieces[token].decode() for token in learnt]
        described["scores"] = [library.get_score(token) for token in learnt]
    return described


def _base64(array: NDArray[Any]) -> str:
    return base64.b64encode(array.tobytes()).decode()
