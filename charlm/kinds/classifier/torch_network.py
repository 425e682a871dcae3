"""The classifier's network in torch, for training."""

import torch
from torch import nn

from charlm.kinds.classifier.config import StoredClassifier
from charlm.kinds.classifier.planner import RATE
from charlm.training.nn.recurrent import TrainableEncoder
from charlm.training.nn.tables import SparseTable

_VECTOR_RATE, _LINEAR_RATE = 0.05, 0.15  # of Adagrad, at the usual --lr
# A multi-label model scales each weight's gradient itself. A large epsilon keeps Adagrad from undoing that.
_MULTI_LABEL_RATE, _MULTI_LABEL_EPSILON = 4.0, 0.01


class TrainableClassifier(nn.Module):
    def __init__(self, stored: StoredClassifier, lr: float) -> None:
        super().__init__()
        shape, tensors = stored.architecture, stored.tensors
        self.vectors = SparseTable(len(tensors["vectors"]), shape.embedding, _VECTOR_RATE * lr / RATE, padding=False)
        self.encoder = TrainableEncoder(shape.cell, shape.embedding, shape.hidden, shape.layers, shape.bidirectional)
        self.output_weight = nn.Parameter(torch.empty(tensors["output_weight"].shape))
        self.output_bias = nn.Parameter(torch.empty(tensors["output_bias"].shape))
        self.linear_weight = SparseTable(
            len(tensors["keys"]), len(tensors["linear_bias"]), _LINEAR_RATE * lr / RATE, padding=False
        )
        if stored.multi_label:
            self.linear_weight.rate, self.linear_weight.epsilon = _MULTI_LABEL_RATE * lr / RATE, _MULTI_LABEL_EPSILON
        self.linear_bias = nn.Parameter(torch.empty(tensors["linear_bias"].shape))
