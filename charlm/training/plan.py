"""Every setting of a run. planner.py chooses them."""

from dataclasses import dataclass

from charlm.kinds.language.architecture import Architecture


@dataclass(frozen=True, kw_only=True)
class Plan:
    architecture: Architecture
    seed: int
    steps: int | None  # the run ends at whichever of these two comes first
    seconds: float | None
    batch_size: int
    bptt: int
    lr: float
    weight_decay: float
    clip: float
    dropout: float  # on each layer's outputs
    input_dropout: float
    weight_dropout: float  # on the recurrent weights
    ngram_lr: float
    ngram_dropout: float
    recall_lr: float
    table_decay: float  # of the n-gram and recall vectors, in one step at the peak rate
    candidates: int  # drawn for the sampled softmax; 0 for the exact one
    validations: int

    def __post_init__(self) -> None:
        rates = (self.dropout, self.input_dropout, self.weight_dropout, self.ngram_dropout)
        if min(self.batch_size, self.bptt) < 1 or max(rates) >= 1 or self.candidates > self.architecture.vocabulary:
            raise ValueError("the plan is out of range")
