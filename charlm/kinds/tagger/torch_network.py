"""The tagger's network in torch, for training."""

from collections.abc import Callable

from torch import Tensor, nn

from charlm.arrays import Ids
from charlm.kinds.tagger.config import StoredTagger
from charlm.kinds.tagger.planner import RATE
from charlm.training.nn.compiled_scan import linear
from charlm.training.nn.recurrent import TrainableEncoder
from charlm.training.nn.tables import SparseTable

_FEATURE_RATE = 0.05  # of Adagrad, at the usual --lr


class TrainableTagger(nn.Module):
    def __init__(self, stored: StoredTagger, lr: float = RATE) -> None:
        super().__init__()
        shape = stored.architecture
        self.features = SparseTable(len(stored.tensors["features"]), shape.embedding, _FEATURE_RATE * lr / RATE)
        self.encoder = TrainableEncoder(shape.cell, shape.embedding, shape.hidden, shape.layers, shape.bidirectional)
        self.output = nn.Linear(shape.width, len(stored.tagset.states))

    def forward(self, inputs: Tensor, lengths: Ids, drop: Callable[[Tensor], Tensor]) -> Tensor:
        """The logits, from the sums of `features`."""
        return linear(drop(self.encoder(drop(inputs), lengths, drop)), self.output.weight, self.output.bias)
