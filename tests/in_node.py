"""Running an exported module under Node, on text that is meant to show where two runtimes differ."""

import json
import random
import re
import shutil
import subprocess

import pytest

import charlm

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")

FRAGMENTS = [
    *"Yes go the instrument s it don't 3.5 naïve e\u0301 ㅋㅋㅋ 좋네요 नमस्ते 你好 😀 ❤️".split(),  # noqa: SIM905
    *["<unk>", "\u2581", "\U00011db0", "\U00016ea0"],  # the last two are letters only in recent Unicode
    *[".", ".", "..", "...", "-", "--", "'", "'", "’", '"', ", ", "!", "?", "\u2014", "\u00ad"],
    *[" "] * 12,
    *["  ", "\t", "\n", "\n", "\r", "\u00a0", "\u3000", "\u2028", "\x85", "\x1c", "\0", "\u200d", "\ufeff"],
]


def odd_texts(seed, count, fragments=FRAGMENTS):
    draw = random.Random(seed)
    return ["".join(draw.choices(fragments, k=draw.randrange(1, 16))) for _ in range(count)]


def in_node(model, expression, with_corpus=True, **values):
    """The value of an expression that sees the module's exports, and `values` by their names."""
    charlm.export(model, "model.mjs", overwrite=True, with_corpus=with_corpus)
    program = (
        'import * as exported from "./model.mjs";\n'
        "Object.assign(globalThis, exported);\n"
        "const refusal = (call) => { try { call(); } catch (error) { return error.message; } };\n"
        f"const {{ {', '.join(values)} }} = {json.dumps(values)};\n"
        f"console.log(JSON.stringify({expression}));"
    )
    done = subprocess.run(["node", "--input-type=module"], input=program, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


def assert_same(found, expected, where=None):
    """Equal JSON, but for floats within 1e-3."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key, value in expected.items():
            assert_same(found[key], value, expected)
    elif isinstance(expected, list):
        assert len(found) == len(expected), (found, where or expected)
        for own, value in zip(found, expected, strict=True):
            assert_same(own, value, where)
    else:
        assert found == (pytest.approx(expected, abs=1e-3) if isinstance(expected, float) else expected), where


def camel_cased(settings):
    return [{re.sub("_(.)", lambda at: at[1].upper(), key): own[key] for key in own} for own in settings]


def assert_calls_match(model, method, texts, *settings):
    """Each of `settings`, given as Python's keywords, gives the same JSON in both runtimes."""
    expression = f"all.map((options) => texts.map((text) => {method}(text, options)))"
    found = in_node(model, expression, texts=texts, all=camel_cased(settings))
    for results, options in zip(found, settings, strict=True):
        assert_same(results, [getattr(model, method)(text, **options).as_json() for text in texts])
