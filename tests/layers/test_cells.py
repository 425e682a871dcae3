"""Each cell against its equations written out by hand, and against torch.nn, on every path that this CPU can run."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytest
import torch

from charlm.arrays import Floats
from charlm.layers import CELLS, Stack
from charlm.training.nn.recurrent import RecurrentStack


@pytest.fixture(autouse=True)
def seeded(path: str) -> None:
    torch.manual_seed(0)


def weights_of(module: RecurrentStack) -> list[dict[str, Floats]]:
    return [{name: weight.detach().numpy() for name, weight in layer.named_parameters()} for layer in module.layers]


def step_by_hand(
    cell: str, weights: Mapping[str, Any], x: list[float], h: list[float], c: list[float]
) -> tuple[list[float], list[float]]:
    """One step on plain numbers, a unit at a time. It shares no code with the package."""
    size = len(h)

    def sigmoid(value: float) -> float:
        return 1 / (1 + math.exp(-value))

    def wx(gate: int, unit: int) -> float:
        row = gate * size + unit
        return float(weights["bias"][row] + sum(w * v for w, v in zip(weights["input_weight"][row], x, strict=True)))

    def u(gate: int, unit: int, vector: list[float] = h) -> float:
        return float(sum(w * v for w, v in zip(weights["hidden_weight"][gate * size + unit], vector, strict=True)))

    new_h, new_c = [], []
    for j in range(size):
        if cell == "rnn":
            new_h.append(math.tanh(wx(0, j) + u(0, j)))
        elif cell == "gru":
            r, z = sigmoid(wx(0, j) + u(0, j)), sigmoid(wx(1, j) + u(1, j))
            n = math.tanh(wx(2, j) + r * (u(2, j) + weights["candidate_bias"][j]))
            new_h.append((1 - z) * n + z * h[j])
        elif cell == "gru-original":
            reset_h = [sigmoid(wx(0, k) + u(0, k)) * h[k] for k in range(size)]
            z, n = sigmoid(wx(1, j) + u(1, j)), math.tanh(wx(2, j) + u(2, j, reset_h))
            new_h.append((1 - z) * h[j] + z * n)
        elif cell == "gru-simple":
            z, n = sigmoid(wx(0, j) + u(0, j)), math.tanh(wx(1, j) + u(1, j))
            new_h.append((1 - z) * h[j] + z * n)
        else:
            v_i, v_f, v_o = weights["peephole"][:, j] if cell == "lstm-peephole" else (0, 0, 0)
            i, f = sigmoid(wx(0, j) + u(0, j) + v_i * c[j]), sigmoid(wx(1, j) + u(1, j) + v_f * c[j])
            new_c.append(f * c[j] + i * math.tanh(wx(2, j) + u(2, j)))
            new_h.append(sigmoid(wx(3, j) + u(3, j) + v_o * new_c[j]) * math.tanh(new_c[j]))
    return new_h, new_c


@pytest.mark.parametrize("cell", CELLS)
def test_cell_follows_its_equations(cell: str) -> None:
    module = RecurrentStack(cell, 3, 5, 1)
    inputs, state = torch.randn(4, 1, 3), torch.randn_like(module.start(1))
    (weights,) = weights_of(module)
    h, c, expected = state[0, 0, :5].tolist(), state[0, 0, 5:].tolist(), []
    for x in inputs[:, 0].tolist():
        h, c = step_by_hand(cell, weights, x, h, c)
        expected.append(h)

    trained = tuple(result.detach().numpy() for result in module(inputs, state))
    for outputs, last_state in (trained, Stack(cell, [weights]).run(inputs.numpy(), state.numpy())):
        np.testing.assert_allclose(outputs[:, 0], expected, atol=2e-6)
        np.testing.assert_allclose(last_state[0, 0], h + c, atol=2e-6)


@pytest.mark.parametrize(("cell", "kind"), [("gru", torch.nn.GRU), ("lstm", torch.nn.LSTM), ("rnn", torch.nn.RNN)])
def test_layers_and_carried_state_match_torch_nn(cell: str, kind: type[torch.nn.RNNBase]) -> None:
    hidden = 19
    theirs, ours = kind(7, hidden, num_layers=3), RecurrentStack(cell, 7, hidden, 3)  # type: ignore[call-arg]
    with torch.no_grad():
        for layer, (input_weight, hidden_weight, bias, hidden_bias) in zip(
            ours.layers, theirs.all_weights, strict=True
        ):
            values = {"input_weight": input_weight, "hidden_weight": hidden_weight, "bias": bias + hidden_bias}
            if cell == "gru":
                values["bias"][-hidden:], values["candidate_bias"] = bias[-hidden:], hidden_bias[-hidden:]
            layer.load_state_dict(values)

        inputs = torch.randn(12, 5, 7)
        expected, expected_state = theirs(inputs)
        stack = Stack(cell, weights_of(ours))
        state, torch_state = stack.start(5), ours.start(5)
        for part in (slice(0, 1), slice(1, 8), slice(8, 12)):
            outputs, state = stack.run(inputs[part].numpy(), state)
            torch_outputs, torch_state = ours(inputs[part], torch_state)
            np.testing.assert_allclose(outputs, expected[part].numpy(), atol=2e-6)
            np.testing.assert_allclose(torch_outputs.numpy(), expected[part].numpy(), atol=2e-6)
    expected_state = torch.cat(expected_state, dim=2) if cell == "lstm" else expected_state
    np.testing.assert_allclose(state, expected_state.numpy(), atol=2e-6)
    np.testing.assert_allclose(torch_state.numpy(), expected_state.numpy(), atol=2e-6)
