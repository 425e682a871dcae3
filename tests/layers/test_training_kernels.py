"""The kernels that only training uses, against formulas in NumPy alone, so that an emulator can run this too."""

import numpy as np
import pytest

from charlm.layers import CELLS, compiled
from charlm.layers.cells import Activations, split

pytestmark = [pytest.mark.usefixtures("every_thread"), pytest.mark.parametrize("path", compiled.PATHS[:-1])]


def normal(*shape, scale=1.0):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32)


def scan_by_equations(cell, resets, inputs, state, **weights):
    activations = Activations(lambda x: 1 / (1 + np.exp(-x)), np.tanh)
    parts, outputs = split(state, cell.state_parts), []
    for x, reset in zip(inputs, resets, strict=True):
        projected = x @ weights["input_weight"].T + weights["bias"]
        parts = cell.step(activations, weights, projected, [part * ~reset[:, None] for part in parts])
        outputs.append(parts[0])
    return np.stack(outputs), np.concatenate(parts, axis=1)


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_scan_gradients_match_complex_steps_on_any_threads(path, cell):
    steps, rows, width, hidden = 5, 21, 19, 53
    given = {name: normal(*shape, scale=0.15) for name, shape in cell.weight_shapes(width, hidden).items()}
    given |= {"inputs": normal(steps, rows, width), "state": normal(rows, cell.state_parts * hidden)}
    resets, slopes = normal(steps, rows) > 1, (normal(steps, rows, hidden), given["state"][::-1].copy())

    def gradients(threads):
        kernels, weights, ends = compiled.extension, cell.in_kernel_order(given), map(np.empty_like, slopes)
        layer = kernels.pack_layer(path, cell.name, weights, threads)
        tape = kernels.scan_forward(layer, given["inputs"], None, resets, given["state"], *ends, threads, True)
        found = {name: np.empty_like(array) for name, array in given.items()}
        d_weights = cell.in_kernel_order(found)
        kernels.scan_backward(tape, weights, *slopes, found["inputs"], found["state"], d_weights, threads)
        return found

    alone, together = gradients(1), gradients(3)
    for name, gradient in alone.items():
        direction = np.random.default_rng(0).normal(size=gradient.shape)
        ends = scan_by_equations(cell, resets, **given | {name: given[name] + 1e-20j * direction})
        slope = 1e20 * sum((end.imag * weight).sum() for end, weight in zip(ends, slopes, strict=True))
        assert (gradient * direction).sum() == pytest.approx(slope, abs=1e-4 * float(np.linalg.norm(gradient))), name
        assert np.array_equal(gradient, together[name]), name


@pytest.mark.parametrize("threads", [1, 3])
def test_linear_gradients(path, threads):
    weight, inputs, slopes = normal(45, 37), normal(270, 37), normal(270, 45)
    found = np.empty_like(inputs), np.empty_like(weight), np.empty(45, np.float32)
    compiled.extension.linear_backward(path, weight, inputs, slopes, *found, threads)
    for ours, expected in zip(found, (slopes @ weight, slopes.T @ inputs, slopes.sum(axis=0)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("count", [1, 37, 90_001])
def test_adamw_and_the_sum_of_squares(path, count):
    gradient, weight, mean, root = normal(4, count)
    new_mean, new_variance = 0.9 * mean + 0.1 * gradient / 2, 0.99 * root**2 + 0.01 * (gradient / 2) ** 2
    change = new_mean / (1 - 0.9**7) / (np.sqrt(new_variance / (1 - 0.99**7)) + 1e-3)
    expected = weight - 0.02 * (0.1 * weight + change), new_mean, new_variance
    found = weight, mean, root**2
    compiled.extension.adamw(path, gradient, *found, 7, 0.02, 0.1, 0.5, (0.9, 0.99, 1e-3), 3)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)
    total = np.square(gradient, dtype=np.float64).sum()
    assert compiled.extension.sum_of_squares(path, gradient, 3) == pytest.approx(total, rel=1e-6)


def test_adagrad_moves_each_row_by_its_entries(path):
    table, gradients, rows = normal(40, 19), normal(700, 19), np.arange(2100) % 37
    steps, squares, moved = gradients.repeat(3, axis=0), np.zeros(40), np.zeros((40, 19))
    np.add.at(squares, rows, (steps**2).mean(axis=1))
    np.add.at(moved, rows, steps)
    expected, found = table - 0.1 * moved / np.sqrt(squares + 1e-6)[:, None], np.zeros(40, np.float32)
    compiled.extension.adagrad(path, (table, rows, np.full(700, 3), None), gradients, found, 0.1, 1e-6, False, 3)
    np.testing.assert_allclose(table, expected, atol=1e-5)
    np.testing.assert_allclose(found, squares, rtol=1e-5)


def test_the_gradient_of_a_loss_on_normalised_rows(path):
    inputs, mask, targets = normal(50, 21), normal(2, 50, 21)[0], np.arange(50) % 21

    def loss_of(x):
        centred = x - x.mean(axis=1, keepdims=True)
        logits = mask * centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5)
        return (np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(50), targets]).mean()

    logits, d_logits, d_inputs = np.empty((3, 50, 21), np.float32)
    compiled.extension.layer_norm(path, inputs, mask, None, logits, 1)
    loss = compiled.extension.cross_entropy(path, logits, targets, d_logits, 0, 1)
    compiled.extension.layer_norm(path, inputs, mask, d_logits, d_inputs, 1)
    direction = np.random.default_rng(0).normal(size=inputs.shape)
    exact = loss_of(inputs + 1e-20j * direction)
    assert (loss, (d_inputs * direction).sum()) == pytest.approx((exact.real, exact.imag * 1e20), abs=1e-5)
    with pytest.raises(ValueError, match="outside"):
        compiled.extension.cross_entropy(path, logits, targets + 1, d_logits, 0, 1)
