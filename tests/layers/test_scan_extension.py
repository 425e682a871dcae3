"""The extension itself: that it was built, how it is loaded, and what its boundary refuses."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from charlm.layers import compiled, scan_path
from charlm.layers.counts_reference import MATCH_LIMIT, SUMMARY

BUILT = compiled.PATHS != ["numpy"]
needs_extension = pytest.mark.skipif(not BUILT, reason="the extension is not built")


def run_python(code: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "CHARLM_SCAN"}
    subprocess.run(
        [sys.executable, "-c", code], check=True, timeout=120, env=environment, cwd=Path(__file__).parents[2]
    )


def zeros(*shape: int) -> Any:
    return np.zeros(shape, np.float32)


@pytest.mark.skipif(os.environ.get("CHARLM_REQUIRE_SCAN") != "1", reason="CHARLM_REQUIRE_SCAN is not 1")
def test_extension_was_built() -> None:
    assert "portable" in compiled.PATHS


def test_unknown_path_is_ignored_with_a_warning(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CHARLM_SCAN", "abacus")
    with pytest.warns(UserWarning, match="abacus"):
        assert scan_path.__wrapped__() == compiled.PATHS[0]


def test_cells_work_without_the_extension_and_without_torch() -> None:
    run_python("""
import sys
sys.modules["charlm.layers._kernels"] = sys.modules["torch"] = None
import numpy as np
from charlm.layers import Linear, scan_path
assert scan_path() == "numpy"
assert Linear(np.ones((1, 2), "f"), np.ones(1, "f"))(np.ones((1, 2), "f")) == 3
""")


@needs_extension
def test_threads_work_after_a_fork() -> None:
    run_python("""
import os, signal
import numpy as np
from charlm.layers import Linear
layer, x = Linear(np.ones((256, 256), "f"), np.ones(256, "f")), np.ones((256, 256), "f")
layer(x, 2)
if not os.fork():
    signal.alarm(30)
    os._exit(int((layer(x, 2) != 257).any()))
os._exit(os.wait()[1] != 0)
""")


def assert_checks_each_array(function: Any, arguments: list[Any], written: set[int]) -> None:
    """Spoil one array at a time, in each way that would let a kernel read or write the wrong memory."""
    for index, good in enumerate(arguments):
        if not isinstance(good, np.ndarray):
            continue
        longer = np.zeros((*good.shape[:-1], good.shape[-1] + 1), good.dtype)
        spoiled = [good.astype(np.float64), good[None], longer, good.repeat(2, axis=-1)[..., ::2], "text"]
        if good.itemsize > 1:
            spoiled.append(np.frombuffer(bytearray(good.nbytes + 1), good.dtype, offset=1).reshape(good.shape))
        if index in written:
            spoiled.append(np.frombuffer(good.tobytes(), good.dtype).reshape(good.shape))
        for bad in spoiled:
            with pytest.raises((TypeError, ValueError)):
                function(*arguments[:index], bad, *arguments[index + 1 :])
    function(*arguments)


@needs_extension
@pytest.mark.parametrize("by_id", [False, True])
def test_scan_boundary(by_id: bool) -> None:
    kernels: Any = compiled.extension

    def new_weights() -> list[Any]:
        return [None if by_id else zeros(12, 2), zeros(12, 3), None if by_id else zeros(12), zeros(3, 3)]

    def pack(*weights: Any) -> Any:
        return kernels.pack_layer("portable", "lstm-peephole", weights, 1)

    layer = pack(*new_weights())
    inputs, ids = (zeros(7, 12), np.zeros((4, 5), np.int64)) if by_id else (zeros(4, 5, 2), None)
    forward = [layer, inputs, ids, np.zeros((4, 5), bool), zeros(5, 6), zeros(4, 5, 3), zeros(5, 6), 1, False]
    assert_checks_each_array(kernels.scan_forward, forward, {5, 6})
    tape = kernels.scan_forward(*forward[:-1], True)

    def backward(*arrays: Any) -> None:
        kernels.scan_backward(tape, arrays[:4], *arrays[4:8], arrays[8:], 1)

    arrays = [*new_weights(), zeros(4, 5, 3), zeros(5, 6), inputs.copy(), zeros(5, 6), *new_weights()]
    assert_checks_each_array(backward, arrays, set(range(6, 12)))
    with pytest.raises(ValueError, match="used before"):
        backward(*arrays)
    with pytest.raises(ValueError, match="incorrect name"):
        kernels.scan_forward(tape, *forward[1:])
    with pytest.raises(ValueError, match="wrong shape"):
        pack(None, zeros(11, 3), None, zeros(3, 3))
    with pytest.raises(ValueError, match="no compiled cell"):
        kernels.pack_layer("portable", "abacus", new_weights(), 1)
    with pytest.raises(ValueError, match="no path"):
        kernels.pack_layer("abacus", "rnn", new_weights(), 1)


@needs_extension
def test_linear_and_step_boundaries() -> None:
    kernels: Any = compiled.extension
    head = kernels.pack_linear("portable", zeros(4, 3), None, False, 1)
    assert_checks_each_array(kernels.linear_forward, [head, zeros(2, 3), zeros(2, 4), 1], {2})
    backward = ["portable", zeros(4, 3), zeros(2, 3), zeros(2, 4), zeros(2, 3), zeros(4, 3), zeros(4), 1]
    assert_checks_each_array(kernels.linear_backward, backward, {4, 5, 6})

    layer = kernels.pack_layer("portable", "rnn", (zeros(3, 2), zeros(3, 3), zeros(3), None), 1)
    arrays = [zeros(5, 2), 4, zeros(1, 1, 3), zeros(4), True]
    assert_checks_each_array(kernels.step, [(layer,), (head,), *arrays], {4, 5})
    for chain in [
        ((), (head,)),
        ((layer,), ()),
        ((layer, layer), (head,)),
        ((layer,), (head, head)),
        ((head,), (head,)),
    ]:
        with pytest.raises(ValueError):
            kernels.step(*chain, *arrays)


@needs_extension
def test_counted_step_boundary() -> None:
    kernels: Any = compiled.extension
    layer = kernels.pack_layer("portable", "rnn", (zeros(3, 2), zeros(3, 3), zeros(3), None), 1)
    head, mixer, gains = (
        kernels.pack_linear("portable", zeros(*shape), None, False, 1) for shape in ((4, 3), (2, 6 + SUMMARY), (10, 3))
    )

    def step(
        *damped: Any, mixer: Any = mixer, gains: Any = gains, recent: int = 8, end: int = 6, reach: int = 6
    ) -> None:
        index = np.zeros((MATCH_LIMIT, 1), np.uint8), np.zeros(0, np.int32), 4, recent, 1, 1.0, 2, True
        counts = mixer, gains, index, zeros(4, 2), np.zeros((6, 1), np.uint8)
        kernels.step((layer,), (head,), zeros(4, 2), 0, zeros(1, 1, 3), zeros(4), True, counts, end, reach, *damped)

    step()
    step(zeros(4), 0.5, 0.0)
    with pytest.raises(ValueError):
        step(zeros(3), 0.5, 0.0)
    for bad in ({"mixer": gains}, {"gains": head}, {"recent": 2**20}, {"end": 7}, {"reach": 7}, {"reach": 0}):
        with pytest.raises(ValueError):
            step(**bad)
