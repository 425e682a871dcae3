"""The translator's network in torch, for training."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from charlm.arrays import Ids
from charlm.kinds.supervised.dataset import grid
from charlm.kinds.translator.config import StoredTranslator
from charlm.text.tokenizers import EOS
from charlm.training.nn.compiled_scan import linear, look_up
from charlm.training.nn.recurrent import RecurrentStack, TrainableEncoder


class TrainableTranslator(nn.Module):
    def __init__(self, stored: StoredTranslator) -> None:
        super().__init__()
        self._shape = shape = stored.architecture
        self._attends = stored.attention
        self.source_vectors = nn.Parameter(torch.empty(stored.tensors["source_vectors"].shape))
        self.target_vectors = nn.Parameter(torch.empty(stored.tensors["target_vectors"].shape))
        self.encoder = TrainableEncoder(shape.cell, shape.embedding, shape.hidden, shape.layers, shape.bidirectional)
        self.decoder = RecurrentStack(shape.cell, shape.embedding, shape.width, shape.layers)
        self.bridge, self.readout, self.output = (
            nn.Linear(*stored.tensors[f"{name}.weight"].shape[::-1]) for name in ("bridge", "readout", "output")
        )

    def forward(
        self, sources: Ids, source_lengths: Ids, targets: Ids, target_lengths: Ids, drop: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The logits of each of `targets`, given those before it. Both sides' ids lie end to end."""
        shape, device = self._shape, self.source_vectors.device

        def tensor(array: Any) -> Tensor:
            return torch.from_numpy(array).to(device)

        memory = self.encoder(drop(look_up(self.source_vectors, tensor(sources))), source_lengths, drop)
        places, is_source = grid(source_lengths)
        memory = memory.index_select(0, tensor(places.ravel())).view(*places.shape, -1)
        ends = torch.cat([memory[:, -1, : shape.hidden], memory[:, 0, shape.hidden :]], dim=1)
        state = _applied(self.bridge, ends).tanh().view(len(ends), shape.layers, -1).transpose(0, 1)

        places, is_target = grid(target_lengths)
        before = np.append(EOS, targets)[places.T.copy()]
        inputs = drop(look_up(self.target_vectors, tensor(before)))
        between = [drop(inputs.new_ones(*before.shape, shape.width)) for _ in range(shape.layers - 1)]
        outputs = self.decoder(inputs, state, between_masks=between)[0].transpose(0, 1)
        if self._attends:
            barred = tensor(np.where(is_source, 0, -np.inf).astype(np.float32))[:, None]
            attention = torch.baddbmm(barred, outputs, memory.transpose(1, 2)).softmax(dim=2)
            outputs = torch.cat([outputs, attention @ memory], dim=2)
        outputs = outputs.flatten(0, 1).index_select(0, tensor(np.flatnonzero(is_target)))
        return _applied(self.output, _applied(self.readout, drop(outputs)).tanh())


def _applied(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return linear(inputs, layer.weight, layer.bias)
