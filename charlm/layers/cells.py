"""Each cell's weights and step equations, written once for NumPy arrays and torch tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = Any  # a NumPy array or a torch tensor
Weights: TypeAlias = Mapping[str, Array]
State: TypeAlias = Sequence[Array]
Traced: TypeAlias = tuple[State, Sequence[Array]]


class Activations(NamedTuple):
    """The two functions that an array library must supply."""

    sigmoid: Callable[[Array], Array]
    tanh: Callable[[Array], Array]


@dataclass(frozen=True)
class Cell:
    """A recurrent cell.

    `trace(activations, weights, projected, state)` gives the next state, whose first part is the output, and the
    values of `gates`.
    `projected` is the input product `x @ input_weight.T + bias`, which does not depend on the state.
    """

    name: str
    gates: tuple[str, ...]
    trace: Callable[[Activations, Weights, Array, State], Traced] = field(repr=False)
    state_parts: int = 1
    # The name of a further weight, if any, and its shape less the last axis, which is the hidden size.
    extra_weight: str | None = None
    extra_shape: tuple[int, ...] = ()

    def step(self, act: Activations, weights: Weights, projected: Array, state: State) -> State:
        return self.trace(act, weights, projected, state)[0]

    def weight_shapes(self, inputs: int, hidden: int) -> dict[str, tuple[int, ...]]:
        """The name and shape of each weight of one layer. Rows are grouped by gate."""
        rows = len(self.gates) * hidden
        shapes: dict[str, tuple[int, ...]] = {
            "input_weight": (rows, inputs),
            "hidden_weight": (rows, hidden),
            "bias": (rows,),
        }
        if self.extra_weight:
            shapes[self.extra_weight] = (*self.extra_shape, hidden)
        return shapes

    def in_kernel_order(self, weights: Weights) -> tuple[Array | None, ...]:
        """One layer's weights as the compiled scan takes them, with None for any that is absent."""
        return tuple(weights.get(name) for name in ("input_weight", "hidden_weight", "bias", self.extra_weight or ""))


def split(columns: Array, parts: int) -> list[Array]:
    """Cut the last axis into equal parts."""
    width = columns.shape[-1] // parts
    return [columns[..., part * width : (part + 1) * width] for part in range(parts)]


def _gru(act: Activations, weights: Weights, projected: Array, state: State) -> Traced:
    (h,) = state
    input_r, input_z, input_n = split(projected, 3)
    hidden_r, hidden_z, hidden_n = split(h @ weights["hidden_weight"].T, 3)
    r = act.sigmoid(input_r + hidden_r)
    z = act.sigmoid(input_z + hidden_z)
    n = act.tanh(input_n + r * (hidden_n + weights["candidate_bias"]))
    # As in torch and cuDNN, z keeps the old state. In the other two GRUs it takes the new one.
    return [(1 - z) * n + z * h], (r, z, n)


def _lstm(act: Activations, weights: Weights, projected: Array, state: State) -> Traced:
    h, c = state
    i, f, g, o = split(projected + h @ weights["hidden_weight"].T, 4)
    i, f, g, o = act.sigmoid(i), act.sigmoid(f), act.tanh(g), act.sigmoid(o)
    c = f * c + i * g
    return [o * act.tanh(c), c], (i, f, g, o)


def _rnn(act: Activations, weights: Weights, projected: Array, state: State) -> Traced:
    (h,) = state
    h = act.tanh(projected + h @ weights["hidden_weight"].T)
    return [h], (h,)


def _gru_original(act: Activations, weights: Weights, projected: Array, state: State) -> Traced:
    (h,) = state
    input_r, input_z, input_n = split(projected, 3)
    weight_r, weight_z, weight_n = split(weights["hidden_weight"].T, 3)
    r = act.sigmoid(input_r + h @ weight_r)
    z = act.sigmoid(input_z + h @ weight_z)
    n = act.tanh(input_n + (r * h) @ weight_n)
    return [(1 - z) * h + z * n], (r, z, n)


def _gru_simple(act: Activations, weights: Weights, projected: Array, state: State) -> Traced:
    (h,) = state
    z, n = split(projected + h @ weights["hidden_weight"].T, 2)
    z, n = act.sigmoid(z), act.tanh(n)
    return [(1 - z) * h + z * n], (z, n)


def _lstm_peephole(act: Activations, weights: Weights, projected: Array, state: State) -> Traced:
    h, c = state
    i, f, g, o = split(projected + h @ weights["hidden_weight"].T, 4)
    peep_i, peep_f, peep_o = weights["peephole"]
    i, f, g = act.sigmoid(i + peep_i * c), act.sigmoid(f + peep_f * c), act.tanh(g)
    c = f * c + i * g
    o = act.sigmoid(o + peep_o * c)
    return [o * act.tanh(c), c], (i, f, g, o)


CELLS: Mapping[str, Cell] = MappingProxyType(
    {
        cell.name: cell
        for cell in (
            Cell("gru", ("r", "z", "n"), _gru, extra_weight="candidate_bias"),
            Cell("lstm", ("i", "f", "g", "o"), _lstm, state_parts=2),
            Cell("rnn", ("h",), _rnn),
            Cell("gru-original", ("r", "z", "n"), _gru_original),
            Cell("gru-simple", ("z", "n"), _gru_simple),
            Cell("lstm-peephole", ("i", "f", "g", "o"), _lstm_peephole, 2, extra_weight="peephole", extra_shape=(3,)),
        )
    }
)
