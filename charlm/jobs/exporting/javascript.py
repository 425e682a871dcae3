"""A language model as JavaScript: its data, followed by the scripts in web/."""

import base64
import re
from functools import cache
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from charlm.errors import CharlmError
from charlm.jobs.outputs import filled_page, packaged_text, script_value
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.drawing import banned_tokens
from charlm.layers import counts_reference
from charlm.layers.reference import LAYER_NORM_EPSILON
from charlm.storage.container import narrowed
from charlm.text.tokenizers import EOS, Tokenizer
from charlm.text.tokenizers.word import run_cost
from charlm.version import __version__

_MOST_SORTED_ON_LOAD = 200_000  # tokens. Up to here the script sorts the index itself, which saves 80% of its size.
_MOST_CHARACTERS = 400_000_000  # V8 cannot read a script of over 2**29
_GLOBAL_FLAGS = re.compile(r"(?:\(\?[aimsu]+\))*")
_PART = re.compile(
    r"""(?P<repeat> (?: [*+?] | \{(?:\d+|\d*,\d*)\} ) [?+]? )
      | (?P<group> \( (?: \?P<\w+> | \?<?[:=!] | (?!\?) ) )
      | (?P<unsupported> \(\?. | \\[1-9] )
      | (?P<mark> [)|^$] | \\[AZzbB] )
      | (?P<character> \[\^?\]?(?:\\.|[^\]\\])*\] | \\(?:x..|u.{4}|U.{8}|N\{.*?\}|0[0-7]{0,2}|.) | . )""",
    re.VERBOSE | re.DOTALL,
)
_ANCHORS = {"^": r"(?<![^\n])", "$": r"(?![^\n])", r"\A": "^", r"\Z": "$", r"\z": "$"}


def module(stored: StoredLanguageModel, name: str) -> str:
    return _script(stored, name) + "\nexport { labels, sample, score };\n"


def types() -> str:
    return packaged_text(__package__, "web/types.d.ts")


def page(stored: StoredLanguageModel, name: str) -> str:
    return filled_page(__package__, "web/page.html", _script(stored, name))


def _script(stored: StoredLanguageModel, title: str) -> str:
    tensors = {name: narrowed(tensor) for name, tensor in stored.tensors.items()}
    if stored.architecture.counted_tokens <= _MOST_SORTED_ON_LOAD:
        tensors.pop("counted_order", None)
    arrays = [*tensors.values(), *([stored.fingerprints.bits] if stored.fingerprints else [])]
    if (size := sum(array.nbytes for array in arrays) * 4 // 3) > _MOST_CHARACTERS:
        raise CharlmError(
            f"This model would take {size // 10**6:,} MB as JavaScript, and the limit is "
            f"{_MOST_CHARACTERS // 10**6} MB. Train a smaller one, leave out --with-corpus, or export to .onnx."
        )
    packed = {name: {"type": tensor.dtype.name, "data": _base64(tensor)} for name, tensor in tensors.items()}
    data = script_value({"name": title, **_described(stored), "tensors": packed})
    heading = f"// A language model, exported by charlm {__version__}.\n\nconst MODEL = {data};\n"
    names = ["text", "network", *["counts"] * stored.architecture.has_counts, "novelty", "api"]
    scripts = [packaged_text(__package__, f"web/{name}.js") for name in names]
    if stored.architecture.old_tables:
        scripts.insert(-2, packaged_text("charlm.format1", "tables.js"))
    return "\n".join([heading, *scripts])


def _described(stored: StoredLanguageModel) -> dict[str, Any]:
    architecture, corpus, tokenizer = stored.architecture, stored.corpus, stored.tokenizer
    ends_lines = corpus.unit == "paragraph" and tokenizer.newline is not None
    return {
        "cell": architecture.cell,
        "layers": architecture.layers,
        "hidden": architecture.hidden,
        "epsilon": LAYER_NORM_EPSILON,
        "labels": list(stored.labels.items()),
        "unwrap": corpus.unwrap,
        "dehyphenate": corpus.unwrap and bool(corpus.layout),
        "strip": corpus.strip and translated(corpus.strip),
        "usualCount": 10 if corpus.unit == "line" else 1,
        "maxLength": min(max(2 * corpus.longest, 200), 10_000),
        "endings": [EOS, tokenizer.newline] if ends_lines else [EOS],
        "banned": np.flatnonzero(banned_tokens(stored, allow_unk=False)).tolist(),
        "tokenizer": _tokenizer(tokenizer),
        "fingerprints": stored.fingerprints and _base64(stored.fingerprints.bits),
        "context": architecture.context,
        "carried": architecture.carried,
        "counts": _counts(architecture.settings) if architecture.has_counts else None,
        "version1": architecture.old_tables and architecture.old_tables.for_javascript(),
    }


def _counts(settings: counts_reference.Settings) -> dict[str, Any]:
    factors = np.exp(-np.array(counts_reference.FADING_RATES) * settings.sharpness)
    return {
        "neighbours": settings.neighbours,
        "recent": settings.recent,
        "recentLeast": settings.recent_least,
        "mixedWidth": settings.mixed_width,
        "fading": factors.tolist(),
        "matchLimit": counts_reference.MATCH_LIMIT,
        "mostRecent": counts_reference.MOST_RECENT,
        "halfAge": counts_reference.HALF_AGE,
        "sharePrior": counts_reference.SHARE_PRIOR,
        "mixedTallies": counts_reference.MIXED_TALLIES,
        "lengthClass": counts_reference.LENGTH_CLASS.tolist(),
        "lengthClasses": counts_reference.LENGTH_CLASSES,
    }


def _tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    described = {"kind": tokenizer.kind, **tokenizer.describe()}
    if "spelling" in described:
        described["spelling"] = list(described["spelling"].items())
        # JavaScript's own logarithms and Unicode tables differ a little, which would change some tokenizations.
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


def translated(pattern: str) -> str:
    """A pattern of --strip, for a RegExp with the flags "gu". Every class of characters is spelt out."""
    flags, start = re.compile(pattern).flags, _GLOBAL_FLAGS.match(pattern).end()  # type: ignore[union-attr]
    parts, closings = [], []
    for found in _PART.finditer(pattern, start):
        kind, text = found.lastgroup, found[0]
        if kind == "unsupported" or (kind == "repeat" and text[1:].endswith("+")):
            raise CharlmError(
                f"JavaScript has nothing that works like {text!r} in this model's --strip pattern. Export to .onnx, or "
                "train with a pattern that has no backreference, possessive repeat, atomic group or inner flag."
            )
        if kind == "repeat":
            text = text.replace("{,", "{0,")
        elif kind == "group":
            # JavaScript can repeat a lookaround only inside a group.
            looks_around = text[-1] in "=!"
            text = f"(?:{text}" if looks_around else "(?:"
            closings.append("))" if looks_around else ")")
        elif kind == "character":
            text = _character_class(text, flags)
        elif text in (r"\b", r"\B"):
            word = _character_class(r"\w", flags)
            look = "=" if text.endswith("b") else "!"
            text = f"(?{look}(?<={word})(?!{word})|(?<!{word})(?={word}))"
        else:
            text = closings.pop() if text == ")" else _ANCHORS.get(text, text)
        parts.append(text)
    # After an empty match Python tries for a longer one at the same place. JavaScript does so only inside a repeat.
    return f"(?:{''.join(parts)})?"


@cache
def ranges_of(runs: "re.Pattern[str] | regex.Pattern[str]") -> str:
    """The characters that a pattern matches runs of, as the inside of a JavaScript character class."""
    every = np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return "".join(rf"\u{{{run.start():x}}}-\u{{{run.end() - 1:x}}}" for run in runs.finditer(every))


def _character_class(pattern: str, flags: int) -> str:
    return f"[{ranges_of(re.compile(f'{pattern}+', flags))}]"
