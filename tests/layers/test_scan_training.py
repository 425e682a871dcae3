"""Gradients of the compiled scan and of the torch fallback, against the cells' equations in float64."""

import copy
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.nn import functional

from charlm.layers import CELLS
from charlm.layers.cells import Activations, split
from charlm.training.hardware import recurrent_gain, using_threads
from charlm.training.nn.compiled_scan import IGNORED, cross_entropy, layer_norm, linear, look_up
from charlm.training.nn.optimizer import AdamW
from charlm.training.nn.recurrent import RecurrentStack
from charlm.training.nn.tables import SparseTable

# Steps, rows, inputs and hidden units.
SIZES = [(1, 1, 1, 1), (5, 3, 7, 9), (14, 19, 33, 70), (3, 131, 16, 32), (33, 9, 5, 49)]


@pytest.fixture(autouse=True)
def seeded_on_one_thread() -> Iterator[None]:
    torch.manual_seed(0)
    with using_threads(1):
        yield


class Problem:
    """A stack with random arguments, and a random linear loss on its outputs and last state."""

    def __init__(self, cell: str, steps: int, rows: int, width: int, hidden: int) -> None:
        self.module = RecurrentStack(cell, width, hidden, 2)
        self.inputs = torch.randn(steps, rows, width)
        self.ids: Tensor | None = None
        self.resets: Tensor | None = torch.rand(steps, rows) < 0.2
        self.state = torch.randn_like(self.module.start(rows))
        self.slopes = torch.randn(steps, rows, hidden), torch.randn_like(self.state)
        self.weight_masks = [2.0 * (torch.rand(len(CELLS[cell].gates) * hidden, hidden) < 0.5) for _ in range(2)]
        self.between_masks = [2.0 * (torch.rand(rows, hidden) < 0.5)]

    def with_table(self, entries: int) -> "Problem":
        self.ids, self.inputs = (
            torch.randint(entries, self.inputs.shape[:2]),
            torch.randn(entries, self.inputs.shape[2]),
        )
        return self

    def results(self, device: str = "cpu") -> list[Tensor]:
        """The outputs, the last state, and the gradients for the inputs, the first state and each weight."""
        module = copy.deepcopy(self.module).to(device)
        inputs, state = (tensor.to(device, copy=True).requires_grad_() for tensor in (self.inputs, self.state))
        resets = None if self.resets is None else self.resets.to(device)
        masks = {name: [m.to(device) for m in getattr(self, name)] for name in ("weight_masks", "between_masks")}
        ids = None if self.ids is None else self.ids.to(device)
        return self._with_gradients(module(inputs, state, resets, ids=ids, **masks), inputs, state, module)

    def expected(self) -> list[Tensor]:
        module = copy.deepcopy(self.module).double()
        inputs, state = self.inputs.double().requires_grad_(), self.state.double().requires_grad_()
        vectors, last_states = inputs if self.ids is None else inputs[self.ids], []
        for index, layer in enumerate(module.layers):
            weights: dict[str, Tensor] = dict(layer.named_parameters())
            weights["hidden_weight"] = weights["hidden_weight"] * self.weight_masks[index]
            parts: Sequence[Tensor] = split(state[index], module.cell.state_parts)
            outputs = []
            for step, x in enumerate(vectors * self.between_masks[0] if index else vectors):
                if self.resets is not None:
                    parts = [part * ~self.resets[step, :, None] for part in parts]
                projected = x @ weights["input_weight"].T + weights["bias"]
                parts = module.cell.step(Activations(torch.sigmoid, torch.tanh), weights, projected, parts)
                outputs.append(parts[0])
            vectors = torch.stack(outputs)
            last_states.append(torch.cat(list(parts), dim=1))
        return self._with_gradients((vectors, torch.stack(last_states)), inputs, state, module)

    def _with_gradients(self, ends: Sequence[Tensor], inputs: Tensor, state: Tensor, module: Any) -> list[Tensor]:
        slopes = [slope.to(ends[0]) for slope in self.slopes]
        return [*ends, *torch.autograd.grad(ends, [inputs, state, *module.parameters()], slopes)]


def assert_close(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = 2e-5) -> None:
    for ours, theirs in zip(actual, expected, strict=True):
        scale = max(1, theirs.abs().max().item()) if theirs.numel() else 1
        torch.testing.assert_close(ours.cpu().double(), theirs.double(), rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("cell", CELLS)
def test_gradients_match_the_equations(path: str, cell: str) -> None:
    for size in SIZES:
        for problem in (Problem(cell, *size), Problem(cell, *size).with_table(11)):
            assert_close(problem.results(), problem.expected())


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.usefixtures("every_thread")
def test_wide_layers_on_amx_are_near_the_equations_in_training_and_exact_otherwise(cell: str) -> None:
    if recurrent_gain(torch.device("cpu")) == 1:
        pytest.skip("needs AMX")
    for size in [(3, 16, 64, 128), (8, 38, 21, 144), (5, 67, 48, 130)]:
        for problem in (Problem(cell, *size), Problem(cell, *size).with_table(11)):
            alone, expected = problem.results(), problem.expected()
            assert_close(alone, expected, tolerance=0.02)  # bfloat16 keeps 8 bits of each factor
            with using_threads(3):
                assert_close(problem.results(), alone, tolerance=0)
            with torch.no_grad():
                masks = {"weight_masks": problem.weight_masks, "between_masks": problem.between_masks}
                ends = problem.module(problem.inputs, problem.state, problem.resets, ids=problem.ids, **masks)
            assert_close(ends, expected[:2])


@pytest.mark.parametrize("cell", CELLS)
def test_gradients_without_resets_inside_a_row(path: str, cell: str) -> None:
    problem = Problem(cell, 4, 3, 5, 6)
    for resets in (None, torch.arange(12).view(4, 3) == 1):
        problem.resets = resets
        assert_close(problem.results(), problem.expected())


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.usefixtures("every_thread")
def test_the_number_of_threads_changes_no_bit(path: str, cell: str) -> None:
    if path == "numpy":
        pytest.skip("torch's sums depend on its threads")
    for problem in [Problem(cell, 9, rows, 21, 70) for rows in (2, 7, 67)] + [
        Problem(cell, 9, 7, 21, 70).with_table(5)
    ]:
        alone = problem.results()
        for threads in (2, 3, 7):
            with using_threads(threads):
                assert_close(problem.results(), alone, tolerance=0)


@pytest.mark.parametrize("cell", CELLS)
def test_gradients_match_finite_differences(path: str, cell: str) -> None:
    problem = Problem(cell, 5, 2, 3, 4)
    gradients = problem.results()[2:]
    for tensor, gradient in zip([problem.inputs, problem.state, *problem.module.parameters()], gradients, strict=True):
        nudge, losses = 3e-3 * torch.randn_like(tensor), []
        for change in (nudge, -2 * nudge):
            tensor.detach().add_(change)
            ends = problem.results()[:2]
            losses.append(
                sum((end.double() * slope).sum().item() for end, slope in zip(ends, problem.slopes, strict=True))
            )
        tensor.detach().add_(nudge)
        assert (losses[0] - losses[1]) / 2 == pytest.approx((gradient * nudge).sum().item(), rel=5e-3, abs=3e-6)


@pytest.mark.parametrize("cell", CELLS)
def test_huge_inputs_saturate_and_nan_reaches_the_gradients(path: str, cell: str) -> None:
    problem = Problem(cell, 6, 3, 1, 9)
    problem.inputs[::2] = problem.inputs[::2].sign() * 1e20
    assert_close(problem.results(), problem.expected())
    problem.inputs[2, 1] = torch.nan
    outputs, _, _, _, *weight_gradients = problem.results()
    assert outputs[2, 1].isnan().all()
    assert all(gradient.isnan().any() for gradient in weight_gradients)


def test_retained_graph_and_no_grad(path: str) -> None:
    problem = Problem("gru", 5, 3, 4, 6)
    outputs, _ = problem.module(problem.inputs.transpose(0, 1).contiguous().transpose(0, 1), problem.state)
    weights = list(problem.module.parameters())
    first = torch.autograd.grad(outputs.sum(), weights, retain_graph=True)
    assert_close(torch.autograd.grad(outputs.sum(), weights), first, tolerance=0)
    with torch.inference_mode():
        assert_close(problem.module(problem.inputs, problem.state)[:1], [outputs])


def test_only_float32_takes_the_compiled_scan(path: str) -> None:
    module = RecurrentStack("rnn", 2, 3, 1)
    for dtype in (torch.float32, torch.float64):
        outputs, _ = module.to(dtype)(torch.zeros(1, 1, 2, dtype=dtype), module.start(1))
        assert outputs.dtype == dtype
        assert (type(outputs.grad_fn).__name__ == "_ScanBackward") == (path != "numpy" and dtype == torch.float32)


@pytest.mark.usefixtures("every_thread")
def test_linear_matches_torch_on_any_threads(path: str) -> None:
    for *rows, inputs, outputs in [(1, 1, 1), (0, 3, 4), (3, 4), (2, 5, 7, 9), (300, 70, 27), (67, 33, 515)]:
        for with_bias in (False, True):
            single = [torch.randn(*rows, inputs), torch.randn(inputs, outputs).T, torch.randn(outputs)][: 2 + with_bias]
            slopes, results = torch.randn(*rows, outputs), []
            runs = (functional.linear, torch.float64, 1), (linear, torch.float32, 1), (linear, torch.float32, 3)
            for function, dtype, threads in runs:
                arguments = [tensor.to(dtype, copy=True).requires_grad_() for tensor in single]
                with using_threads(1 if path == "numpy" else threads):
                    y = function(*arguments)
                    results.append([y, *torch.autograd.grad(y, arguments, slopes.to(dtype))])
            exact, alone, together = results
            assert_close(alone, exact)
            assert_close(together, alone, tolerance=0)


@pytest.mark.usefixtures("every_thread")
@pytest.mark.parametrize(("columns", "smoothing", "factor"), [(5, 0, 1), (67, 0.1, 1), (700, 0, 0.5)])
def test_norm_and_loss_match_torch_on_any_threads(path: str, columns: int, smoothing: float, factor: float) -> None:
    first, targets = torch.randn(30, 9, columns) * 3 + 1, torch.randint(columns, (270,))
    targets[::7] = IGNORED
    for mask in (None, 4.0 * (torch.rand(9, columns) < 0.7)):
        x = first.double().requires_grad_()
        normal = functional.layer_norm(x, (columns,)) * (1 if mask is None else mask)
        loss = factor * functional.cross_entropy(normal.flatten(0, 1), targets, label_smoothing=smoothing)
        exact, results = [normal, loss, 270 * torch.autograd.grad(loss, x)[0]], []
        for threads in (1, 1 if path == "numpy" else 3):
            with using_threads(threads):
                normal = layer_norm(x := first.clone().requires_grad_(), mask)
                loss = factor * cross_entropy(normal.flatten(0, 1), targets, smoothing)
                results.append([normal, loss, 270 * torch.autograd.grad(loss, x)[0]])
        assert_close(results[0], exact, tolerance=1e-4)
        assert_close(*results, tolerance=0)


@pytest.mark.usefixtures("every_thread")
def test_looked_up_rows_and_a_layer_on_fixed_inputs_learn_as_in_torch(path: str) -> None:
    ids, x, slopes = torch.randint(1, 40, (70, 9)), torch.randn(70, 9, 5), torch.randn(70, 9, 19)
    first, results = (torch.randn(50, 19), torch.randn(19, 5)), []
    for rows_of, layer in ((lambda table, ids: table[ids], functional.linear), (look_up, linear)):
        table, weight = (each.clone().requires_grad_() for each in first)
        with using_threads(1 if path == "numpy" else 3):
            y = rows_of(table, ids) + layer(x, weight)
            results.append([y, *torch.autograd.grad(y, (table, weight), slopes)])
    assert_close(results[1], results[0])


def test_a_loss_that_has_overflowed_is_not_finite(path: str) -> None:
    for bad in (torch.nan, torch.inf):
        assert not cross_entropy(torch.tensor([[0, bad, 1]]), torch.tensor([0])).isfinite()
    assert cross_entropy(torch.tensor([[0, -torch.inf, 0]]), torch.tensor([0])).exp().item() == pytest.approx(2)


@pytest.mark.usefixtures("every_thread")
def test_adamw_matches_torch_on_any_threads(path: str) -> None:
    first = [torch.randn(301, 333), torch.randn(13), torch.randn(2, 2)]
    gradients = [[scale * torch.randn_like(weight) for weight in first[:2]] for scale in (1, 1e-3, 0, 1e-4, 30)]
    exact = [weight.double() for weight in first]
    groups = [{"params": exact[::2], "weight_decay": 0.1}, {"params": exact[1:2], "weight_decay": 0}]
    theirs, norms = torch.optim.AdamW(groups, lr=0.02, betas=(0.9, 0.99)), []
    for step in gradients:
        exact[0].grad, exact[1].grad = (gradient.double() for gradient in step)
        norms.append(torch.nn.utils.clip_grad_norm_(exact, 1).item())
        theirs.step()

    results = []
    for threads in (1, 1 if path == "numpy" else 3):
        weights = [weight.clone() for weight in first]
        ours = AdamW(dict(zip(("matrix", "bias", "unused"), weights, strict=True)), weight_decay=0.1)
        with using_threads(threads):
            for step, norm in zip(gradients, norms, strict=True):
                weights[0].grad, weights[1].grad = (gradient.clone() for gradient in step)
                assert ours.gradient_norm() == pytest.approx(norm, rel=1e-5)
                ours.update(0.02, ours.gradient_norm())
        assert_close(weights, exact, tolerance=1e-6)
        results.append(weights)
    assert_close(*results, tolerance=0)


@pytest.mark.usefixtures("every_thread")
@pytest.mark.parametrize(("width", "weighted", "padding"), [(2, False, True), (37, True, True), (16, True, False)])
def test_a_sparse_table_learns_by_adagrad_on_any_threads(path: str, width: int, weighted: bool, padding: bool) -> None:
    first, sizes = torch.randn(300, width), torch.randint(12, (500,))
    rows, slopes = torch.randint(280, (int(sizes.sum()),)), torch.randn(500, width)
    weights = torch.randn(len(rows)) if weighted else torch.ones(len(rows))
    # A dense matrix [entries, bags], and one [entries, table rows], say the same as the bags.
    in_bag = functional.one_hot(torch.repeat_interleave(sizes), 500) * weights[:, None]
    of_row = functional.one_hot(rows, 300).float()
    learnt, gradients = of_row * (torch.arange(300) >= padding), in_bag @ slopes
    squares = learnt.T @ gradients.square().mean(dim=1)
    expected = in_bag.T @ of_row @ first, squares, first - 0.05 * learnt.T @ gradients / (squares[:, None] + 3).sqrt()

    results = []
    for threads in (1, 1 if path == "numpy" else 3):
        table = SparseTable(300, width, rate=0.1, padding=padding, epsilon=3)
        table.vectors.copy_(first)
        with using_threads(threads):
            sums = table(rows, sizes, weights if weighted else None)
            sums.backward(slopes)
            table.update(1, 0.5, SimpleNamespace(size=1))
        results.append([sums.detach(), table.squares, table.vectors])
    assert_close(results[0], expected)
    assert_close(*results, tolerance=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("cell", CELLS)
def test_cuda_matches_the_equations(cell: str) -> None:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for size in SIZES:
            problem = Problem(cell, *size)
            for resets in (problem.resets, None):
                problem.resets = resets
                assert_close(problem.results("cuda"), problem.expected(), tolerance=2e-4)
