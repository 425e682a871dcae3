"""The inference kernels against the NumPy reference, on every path that this CPU can run."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

from charlm.arrays import Floats
from charlm.layers import CELLS, Linear, Stack, Stepper, draw, log_softmax, reference, scan_path
from charlm.layers.ops import sum_bags

# Steps, rows, inputs, hidden: around the edges of vectors, tiles, blocks of rows and chunks of steps.
SIZES = [(1, 1, 1, 1), (5, 3, 7, 9), (131, 1, 5, 113), (3, 2, 16, 64), (17, 23, 33, 70), (2, 135, 17, 31)]

pytestmark = pytest.mark.usefixtures("path")


@pytest.fixture
def rng() -> np.random.Generator:
    return np.random.default_rng(0)


def normal(rng: np.random.Generator, *shape: int, scale: float = 1) -> Floats:
    return rng.normal(0, scale, shape).astype(np.float32)


def new_layers(rng: np.random.Generator, cell: str, inputs: int, hidden: int) -> list[dict[str, Floats]]:
    shapes = [CELLS[cell].weight_shapes(width, hidden) for width in (inputs, hidden)]
    return [{name: normal(rng, *shape, scale=0.7 * hidden**-0.5) for name, shape in layer.items()} for layer in shapes]


def assert_close(actual: tuple[Floats, ...], expected: tuple[Floats, ...]) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("cell", CELLS)
def test_stack_matches_reference(rng: np.random.Generator, cell: str) -> None:
    for steps, rows, width, hidden in [*SIZES, (0, 2, 3, 4), (2, 0, 3, 4)]:
        layers, table = new_layers(rng, cell, width, hidden), normal(rng, 11, width)
        ids, resets = rng.integers(11, size=(steps, rows)), rng.random((steps, rows)) < 0.2
        state = normal(rng, 2, rows, CELLS[cell].state_parts * hidden)
        before = state.copy()
        expected = reference.run_stack(CELLS[cell], layers, table, ids, state, resets)
        assert_close(Stack(cell, layers, table).run(ids, state, resets), expected)
        assert_close(Stack(cell, layers).run(table[ids], state, resets, threads=3), expected)
        assert (state == before).all()


def test_large_table_and_strided_arguments(rng: np.random.Generator) -> None:
    layers, table = new_layers(rng, "lstm", 3, 40), normal(rng, 3, 20_000).T
    layers[0]["hidden_weight"] = np.asfortranarray(layers[0]["hidden_weight"])
    ids, resets, state = rng.integers(20_000, size=(4, 6)).T, (rng.random((4, 6)) < 0.3).T, normal(rng, 80, 4, 2).T
    expected = reference.run_stack(CELLS["lstm"], layers, table, ids, state, resets)
    assert_close(Stack("lstm", layers, table).run(ids, state, resets), expected)


@pytest.mark.parametrize("cell", CELLS)
def test_huge_inputs_saturate(rng: np.random.Generator, cell: str) -> None:
    layers = new_layers(rng, cell, 1, 21)
    inputs = np.array([1e4, -1e4, 1e30, -1e30, 0, 1e-40, 90, -90], np.float32).reshape(4, 2, 1)
    stack = Stack(cell, layers)
    expected = reference.run_stack(CELLS[cell], layers, None, inputs, stack.start(2), None)
    assert_close(stack.run(inputs, stack.start(2)), expected)


@pytest.mark.parametrize("cell", CELLS)
def test_nan_stays_in_its_row_until_a_reset(rng: np.random.Generator, cell: str) -> None:
    stack, inputs = Stack(cell, new_layers(rng, cell, 4, 9)), normal(rng, 6, 3, 4)
    resets, poisoned = np.zeros((2, 6, 3), bool)
    inputs[1, 1, 2], resets[4, 1], poisoned[1:4, 1] = np.nan, True, True
    outputs, _ = stack.run(inputs, stack.start(3), resets)
    assert (np.isnan(outputs) == poisoned[:, :, None]).all()


@pytest.mark.usefixtures("every_thread")
def test_rows_depend_on_neither_neighbours_nor_threads(rng: np.random.Generator) -> None:
    stack, inputs = Stack("gru", new_layers(rng, "gru", 40, 100)), normal(rng, 20, 37, 40)
    outputs, _ = stack.run(inputs, stack.start(37))
    assert_close((stack.run(inputs[:, 9:10], stack.start(1))[0],), (outputs[:, 9:10],))
    with ThreadPoolExecutor(4) as pool:
        for again, _ in pool.map(lambda threads: stack.run(inputs, stack.start(37), None, threads), [1, 2, 5, 999]):
            assert (again == outputs).all()


@pytest.mark.usefixtures("every_thread")
def test_python_threads_can_share_the_pool(rng: np.random.Generator) -> None:
    layer = Linear(normal(rng, 96, 80), normal(rng, 96))
    batches = [normal(rng, rows, 80) for rows in range(60, 300, 12)]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda x: [layer(x, threads) for threads in (2, 5, 3)], batches))
    for x, outputs in zip(batches, results, strict=True):
        assert all(np.array_equal(each, layer(x, 1)) for each in outputs)


def test_kernels_leave_denormals_as_they_were(rng: np.random.Generator) -> None:
    tiny = np.array([1e-30], np.float32)
    with np.errstate(under="ignore"):
        before = (tiny * 1e-10).tobytes()
        log_softmax(normal(rng, 2, 5))
        assert (tiny * 1e-10).tobytes() == before


@pytest.mark.parametrize("normalize", [False, True])
def test_linear_matches_reference(rng: np.random.Generator, normalize: bool) -> None:
    sizes = [(rows, 5, outputs) for rows in range(10) for outputs in (1, 16, 27, 48, 65, 96, 100)]
    for rows, inputs, outputs in [*sizes, (1, 1, 1), (1, 96, 20_001), (130, 67, 1003), (1500, 128, 65)]:
        weight, bias, x = normal(rng, outputs, inputs, scale=0.1), normal(rng, outputs), normal(rng, rows, inputs)
        for threads in (1, 3):
            actual = Linear(weight, bias, normalize)(x, threads)
            assert_close((actual,), (reference.linear(weight, bias, normalize, x),))


def test_normalising_survives_offsets_and_huge_rows(rng: np.random.Generator) -> None:
    weight, bias, row = normal(rng, 7, 21), normal(rng, 7), normal(rng, 21)
    x = np.stack([row + 1000, row * 1e30, row * 0, row * 0 + 3])
    assert_close((Linear(weight, bias, True)(x),), (reference.linear(weight, bias, True, x),))


def test_bags_are_summed_and_checked(rng: np.random.Generator) -> None:
    table, rows, weights = normal(rng, 9, 21), np.array([3, 3, 8, 0, 5]), normal(rng, 5)
    expected = [np.zeros(21), weights[:3] @ table[rows[:3]], np.zeros(21), weights[3:] @ table[rows[3:]], np.zeros(21)]
    np.testing.assert_allclose(sum_bags(table, rows, np.array([0, 3, 0, 2, 0]), weights), expected, atol=1e-6)
    assert not sum_bags(table, rows[:0], np.array([0, 0])).any()
    for bad_rows, sizes in [([9], [1]), ([-1], [1]), ([1, 2], [1]), ([1, 2], [3]), ([1, 2], [3, -1])]:
        with pytest.raises(ValueError):
            sum_bags(table, np.array(bad_rows), np.array(sizes))


def test_log_softmax_in_place(rng: np.random.Generator) -> None:
    for rows, columns in [(0, 3), (3, 0), (1, 1), (5, 27), (3, 64), (9, 40_001)]:
        logits = normal(rng, rows, columns, scale=5)
        exact = logits - np.log(np.exp(logits.astype(np.float64)).sum(axis=1, keepdims=True) + 1e-300)
        assert log_softmax(logits, threads=3) is logits
        assert_close((logits,), (exact.astype(np.float32),))
    extremes = np.array([[1e30, 0, -np.inf], [-1e30, -1e30, -np.inf], [0, np.nan, 1]], np.float32)
    expected = np.array([[0, -1e30, -np.inf], [-math.log(2), -math.log(2), -np.inf], [np.nan] * 3], np.float32)
    assert_close((log_softmax(extremes),), (expected,))


@pytest.mark.parametrize("count", [3, 27, 700])
def test_draw_inverts_the_cumulative_distribution(rng: np.random.Generator, count: int) -> None:
    logits = normal(rng, count, scale=2)
    logits[: count // 3] = logits[-(count // 3) :] = -np.inf
    for temperature in (1e-300, 0.5, 1, 1e300):
        for uniform in rng.random(30):
            index = draw(logits, temperature, uniform)
            assert reference.draw(logits, temperature, max(0, uniform - 1e-6)) <= index
            assert index <= reference.draw(logits, temperature, min(1, uniform + 1e-6))
        assert np.isfinite(logits[[draw(logits, temperature, 0), draw(logits, temperature, 1)]]).all()
    assert draw(logits, 0, 0.9) == logits.argmax()


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("entries", [0, 11, 200_000])
def test_stepper_matches_the_separate_kernels(rng: np.random.Generator, cell: str, entries: int) -> None:
    table = normal(rng, entries, 3) if entries else None
    stack = Stack(cell, new_layers(rng, cell, 3, 19), table)
    head = [Linear(normal(rng, 33, 19), normal(rng, 33), True), Linear(normal(rng, 5, 33, scale=0.1), normal(rng, 5))]
    inputs = rng.integers(entries, size=(6, 1)) if entries else normal(rng, 6, 1, 3)
    state = normal(rng, *stack.start(1).shape)
    stepper = Stepper(stack, head, state)
    stepped = np.stack([stepper.step(token) for (token,) in inputs])
    outputs, last_state = stack.run(inputs, state)
    assert_close((stepped, stepper.state), (log_softmax(head[1](head[0](outputs[:, 0]))), last_state))


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("all_fit", [True, False])
def test_one_row_of_half_precision_weights_gives_the_same_bits(
    rng: np.random.Generator, cell: str, all_fit: bool
) -> None:
    if scan_path() == "numpy":
        pytest.skip("NumPy's sums depend on the number of rows")
    layers, weight = new_layers(rng, cell, 11, 61), normal(rng, 29, 61)
    for each in [weight, *(each for layer in layers for each in layer.values())]:
        each.flat[0] = 1e-6  # denormal as a half
        rounded = each.ravel()[: None if all_fit else -1]
        rounded[:] = rounded.astype(np.float16)
    stack, head, inputs = Stack(cell, layers), Linear(weight, normal(rng, 29)), normal(rng, 1, 4, 11)
    state = normal(rng, *stack.start(4).shape)
    together = head(stack.run(inputs, state)[0][0])
    assert np.array_equal(Stepper(stack, [head], state[:, :1]).step(inputs[0, 0], softmax=False), together[0])


def test_bad_arguments_are_refused(rng: np.random.Generator) -> None:
    layers = new_layers(rng, "lstm", 3, 4)
    by_vector, by_id = Stack("lstm", layers), Stack("lstm", layers, normal(rng, 5, 3))
    x, ids, state, logits = normal(rng, 2, 1, 3), np.zeros((2, 1), np.int64), by_id.start(1), normal(rng, 4, 4)
    linear = Linear(logits, logits[0])
    frozen = logits.copy()
    frozen.flags.writeable = False
    refusals: list[tuple[type[Exception], Callable[..., Any], tuple[Any, ...]]] = [
        (TypeError, by_vector.run, (x.astype(np.float64), state)),
        (TypeError, by_vector.run, (x.astype(">f4"), state)),
        (TypeError, by_vector.run, (x, state.astype(np.int32))),
        (TypeError, by_vector.run, (x, state, ids)),
        (TypeError, by_vector.run, (ids, state)),
        (TypeError, by_id.run, (ids.astype(np.int32), state)),
        (TypeError, by_id.run, (x, state)),
        (ValueError, by_vector.run, (x[0], state)),
        (ValueError, by_vector.run, (x[:, :, :2], state)),
        (ValueError, by_vector.run, (x, state[:1])),
        (ValueError, by_vector.run, (x, state[:, :, :4])),
        (ValueError, by_vector.run, (x, by_id.start(2))),
        (ValueError, by_vector.run, (x, state, np.zeros((1, 1), bool))),
        (ValueError, by_id.run, (ids + 5, state)),
        (ValueError, by_id.run, (ids - 1, state)),
        (ValueError, Stack, ("gru", layers)),
        (ValueError, Stack, ("lstm", layers[::-1])),
        (ValueError, Stack, ("lstm", layers, logits)),
        (ValueError, Stepper(by_id, [linear], state).step, (5,)),
        (ValueError, Stepper(by_id, [linear], state).step, (-1,)),
        (ValueError, Stepper(by_id, [linear], by_id.start(2)).step, (0,)),
        (ValueError, Stepper(by_id, [Linear(x[0], x[0, :, 0])], state).step, (0,)),
        (ValueError, Stepper(by_vector, [linear], state).step, (logits[0],)),
        (ValueError, Linear, (logits, logits[0, :3])),
        (ValueError, linear, (x[0],)),
        (TypeError, linear, (logits.astype(np.float16),)),
        (ValueError, log_softmax, (logits.T,)),
        (ValueError, log_softmax, (logits[0],)),
        (ValueError, log_softmax, (frozen,)),
        (ValueError, draw, (logits, 1, 0.5)),
        (ValueError, draw, (logits[0], -1, 0.5)),
        (ValueError, draw, (logits[0], math.nan, 0.5)),
        (ValueError, draw, (logits[0], 1, 1.5)),
    ]
    for values in ([], [0, math.nan], [0, math.inf], [-math.inf] * 2):
        refusals += [(ValueError, draw, (np.array(values, np.float32), temperature, 0.5)) for temperature in (0, 1)]
    for error, function, arguments in refusals:
        with pytest.raises(error):
            function(*arguments)
