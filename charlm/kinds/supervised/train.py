"""The part of a `Task` that the three kinds share: batches, dropout, the last figures, and what a run shows."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from charlm.arrays import Ids
from charlm.kinds.supervised.config import StoredSupervisedModel
from charlm.kinds.supervised.dataset import ExampleBatches, SupervisedDataset
from charlm.kinds.supervised.model import EvaluateOptions, Evaluation, EvaluationMixin
from charlm.kinds.supervised.planner import SupervisedPlan
from charlm.storage.stored_model import StoredModel
from charlm.training.distributed import Ranks
from charlm.training.events import counted
from charlm.training.nn.dropout import Dropout
from charlm.training.task import Cursor, Loss, RandomStream, Task

_MASK_VALUES = 2**20
_PREVIEW_CHARACTERS = 50


class SupervisedTask(Task):
    """A kind sets `network` and `blind_loss`, and writes `batch_loss`, `validate` and `preview`.

    `lengths` holds the tokens of each of `examples.train`.
    """

    plan_class = SupervisedPlan

    def __init__(
        self,
        examples: SupervisedDataset,
        plan: SupervisedPlan,
        stored: StoredSupervisedModel,
        cursor: Cursor,
        ranks: Ranks,
        threads: int,
        lengths: Ids,
    ) -> None:
        self.examples, self.plan, self.initial = examples, plan, stored
        self.ranks, self.threads, self.lengths = ranks, threads, lengths
        self.random = np.random.default_rng(plan.seed)  # this process's own, made anew for each step
        self._batches = ExampleBatches(lengths, plan.batch_size, plan.seed, cursor)
        self._dropouts: dict[float, Dropout] = {}

    @abstractmethod
    def batch_loss(self, places: Ids, progress: float) -> Tensor:
        """The mean loss on these of `examples.train`, which are this process's share of the batch."""

    def loss(self, random: np.random.Generator, progress: float) -> Loss:
        batch, ranks = self._batches.next(), self.ranks
        self.random = random if ranks.size == 1 else random.spawn(ranks.size)[ranks.rank]
        return Loss(self.batch_loss(batch[ranks.rank :: ranks.size], progress), int(self.lengths[batch].sum()))

    def drop(self, values: Tensor, rate: float | None = None) -> Tensor:
        """Dropout, at the plan's rate unless another is given. Each rate keeps a pool of masks, so use few."""
        rate = self.plan.dropout if rate is None else rate
        if rate not in self._dropouts:
            random = RandomStream.DROPOUT.generator(self.plan.seed)
            self._dropouts[rate] = Dropout(rate, _MASK_VALUES, random, self.ranks.device)
        return self._dropouts[rate](values, self.random)

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.ranks.device)

    def previewed(self, count: int) -> list[Any]:
        """The inputs of a few examples from all over the corpus, held-out ones if there are any."""
        examples = self.examples.valid or self.examples.train
        return [text for text, _ in examples[:: max(1, len(examples) // count)][:count]]

    def evaluation(self, stored: Any) -> Evaluation:
        """Of the model that `stored` make, on the held-out examples."""
        model_class: Any = self.examples.model_class
        model: EvaluationMixin = model_class(stored)
        return model.measure([self.examples.valid], EvaluateOptions(threads=self.threads))

    def finish(self, stored: Any) -> tuple[StoredModel, dict[str, Any] | None]:
        if not self.examples.valid:
            return stored, None
        evaluation = self.evaluation(stored)
        overlap = {"overlap": stored.corpus.overlap} if stored.corpus.overlap else {}
        return stored, {"examples": evaluation.examples, **overlap, **evaluation.figures()}

    def describe(self) -> dict[str, str]:
        plan, stored, shape = self.plan, self.initial, self.initial.architecture
        return {
            "Corpus": f"{counted(len(self.examples.train), 'example')} to train on, {self.lengths.sum():,} tokens",
            "Example": self.examples.shown(self.examples.train[0]),
            "Held out": f"{counted(len(self.examples.valid), 'example')} for validation",
            **self.describe_kind(),
            "Model": f"{stored.kind}, {shape.cell} {shape.layers} x {shape.hidden}{' each way' * shape.bidirectional}, "
            f"embedding {shape.embedding}, {stored.parameters:,} parameters",
            "Training": f"batch {plan.batch_size}, rate {plan.lr:.2g}, dropout {plan.dropout:.2g}, "
            f"decay {plan.weight_decay:.2g}, seed {plan.seed}",
        }

    def describe_kind(self) -> dict[str, str]:
        """The kind's own lines of the plan, such as its labels."""
        return {}

    def summary(self, stored: Any) -> str:
        if not (valid := stored.training.get("valid")):
            return "Nothing was held out, so there is no figure."
        figures = ", ".join(f"{name} {value:.1f}" for name, value in valid.items() if isinstance(value, float))
        return f"On {counted(valid['examples'], 'held-out example')}: {figures}."


def weighted(loss: Tensor, weight: float) -> Tensor:
    """A mean over tokens whose gradient is scaled, so that a token of a long batch teaches as much as any other."""
    loss.register_hook(lambda gradient: gradient * weight)
    return loss


def shortened(text: str) -> str:
    return " ".join(text[:_PREVIEW_CHARACTERS].split()) + "…" * (len(text) > _PREVIEW_CHARACTERS)
