"""The translator's network on NumPy. It reads sources of one length together, so that nothing is padded."""

import numpy as np

from charlm.arrays import Floats, Ids
from charlm.kinds.translator.config import StoredTranslator
from charlm.layers.cells import CELLS
from charlm.layers.encoder import Encoder
from charlm.layers.ops import Linear, log_softmax
from charlm.layers.stack import Stack
from charlm.text.tokenizers import UNK


class TranslatorNetwork:
    def __init__(self, stored: StoredTranslator) -> None:
        shape, tensors = stored.architecture, stored.tensors
        self._shape, self._attends, self.source_vectors = shape, stored.attention, tensors["source_vectors"]
        self.encoder = Encoder(shape.cell, shape.layers, shape.bidirectional, tensors)
        names = CELLS[shape.cell].weight_shapes(1, 1)
        layers = [{name: tensors[f"decoder.layers.{index}.{name}"] for name in names} for index in range(shape.layers)]
        self._decoder = Stack(shape.cell, layers, tensors["target_vectors"])
        self._bridge, self._readout, self._output = (
            Linear(tensors[f"{name}.weight"], tensors[f"{name}.bias"]) for name in ("bridge", "readout", "output")
        )

    def encode(self, sources: Ids, threads: int = 1) -> tuple[Floats, Floats]:
        """For ids [sources, length]: the encoder's outputs, and the decoder's first state [layers, sources, ...]."""
        count, length = sources.shape
        memory = self.encoder(self.source_vectors[sources.ravel()], np.full(count, length), threads)
        memory, hidden = memory.reshape(count, length, -1), self._shape.hidden
        ends = np.hstack([memory[:, -1, :hidden], memory[:, 0, hidden:]])
        state = np.tanh(self._bridge(ends, threads)).reshape(count, self._shape.layers, -1)
        return memory, state.swapaxes(0, 1)

    def step(
        self, memory: Floats, tokens: Ids, state: Floats, threads: int = 1
    ) -> tuple[Floats, Floats, Floats | None]:
        """Read `tokens` [sources, beam]. Gives log-probabilities for each row, the new state, and the attention."""
        outputs, state = self._decoder.run(tokens.reshape(1, -1), state, threads=threads)
        outputs, attention = outputs.reshape(*tokens.shape, -1), None
        if self._attends:
            scores = outputs @ memory.swapaxes(1, 2)
            attention = np.exp(scores - scores.max(axis=2, keepdims=True))
            attention /= attention.sum(axis=2, keepdims=True)
            outputs = np.concatenate([outputs, attention @ memory], axis=2)
        logits = self._output(np.tanh(self._readout(outputs.reshape(tokens.size, -1), threads)), threads)
        logits[:, UNK] = -np.inf
        return log_softmax(logits, threads), state, attention
