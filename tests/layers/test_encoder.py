"""The encoder's twins, against torch's own LSTM and against each other."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from charlm.layers import CELLS
from charlm.layers.encoder import Encoder, directions, encoder_shapes, routes
from charlm.training.nn.recurrent import TrainableEncoder

LENGTHS = np.array([3, 11, 1, 0, 4, 2, 7, 1, 0])


def twins(cell, layers, bidirectional):
    torch.manual_seed(0)
    trainable = TrainableEncoder(cell, 5, 6, layers, bidirectional)
    weights = {name: weight.detach().numpy() for name, weight in trainable.named_parameters()}
    assert {name: each.shape for name, each in weights.items()} == encoder_shapes(cell, 5, 6, layers, bidirectional)
    return trainable, Encoder(cell, layers, bidirectional, weights, prefix="")


@pytest.mark.parametrize("bidirectional", [True, False])
def test_outputs_and_gradients_are_those_of_torchs_lstm(bidirectional):
    trainable, encoder = twins("lstm", 2, bidirectional)
    lstm = torch.nn.LSTM(5, 6, 2, bidirectional=bidirectional)
    theirs = {}
    for index, layer in enumerate(trainable.layers):
        for direction, suffix in zip(directions(bidirectional), ("", "_reverse"), strict=False):
            ours, end = layer[direction], f"l{index}{suffix}"
            theirs |= {f"weight_ih_{end}": ours.input_weight, f"weight_hh_{end}": ours.hidden_weight}
            theirs |= {f"bias_ih_{end}": ours.bias, f"bias_hh_{end}": torch.zeros(24)}
    lstm.load_state_dict(theirs)
    inputs = torch.randn(LENGTHS.sum(), 5, requires_grad=True)
    packed = pack_sequence(inputs.split(LENGTHS[LENGTHS > 0].tolist()), enforce_sorted=False)
    expected, found = torch.cat(unpack_sequence(lstm(packed)[0])), trainable(inputs, LENGTHS)

    torch.testing.assert_close(found, expected)
    np.testing.assert_allclose(encoder(inputs.detach().numpy(), LENGTHS), expected.detach(), atol=1e-5)
    slopes = torch.randn(expected.shape)
    torch.testing.assert_close(
        torch.autograd.grad(found, [inputs, trainable.layers[0]["rightward"].hidden_weight], slopes),
        torch.autograd.grad(expected, [inputs, lstm.weight_hh_l0], slopes),
    )


@pytest.mark.parametrize("cell", CELLS)
def test_the_twins_agree_and_no_sequence_depends_on_its_neighbours(cell):
    trainable, encoder = twins(cell, 2, True)
    inputs = torch.randn(LENGTHS.sum(), 5)
    alone = [encoder(each.numpy(), np.array([len(each)])) for each in inputs.split(LENGTHS.tolist())]
    np.testing.assert_allclose(encoder(inputs.numpy(), LENGTHS), np.concatenate(alone), atol=1e-5)
    np.testing.assert_allclose(trainable(inputs, LENGTHS).detach(), np.concatenate(alone), atol=1e-5)


def test_dropout_acts_between_layers_only():
    inputs = torch.randn(LENGTHS.sum(), 5)
    for layers, same in ((1, True), (2, False)):
        trainable, _ = twins("gru", layers, True)
        assert torch.equal(trainable(inputs, LENGTHS, torch.zeros_like), trainable(inputs, LENGTHS)) == same


@pytest.mark.parametrize("lengths", [[9] * 20 + [10] * 12, [5000] + [3] * 2000, list(range(60)) * 20])
def test_rows_hold_little_padding(lengths):
    (route,) = routes(np.array(lengths), bidirectional=False)
    assert route.positions.size < max(1.1 * sum(lengths), sum(lengths) + max(lengths))
