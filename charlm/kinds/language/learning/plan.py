"""A language model's settings."""

from dataclasses import dataclass

from charlm.training.task import Plan


@dataclass(frozen=True, kw_only=True)
class LanguagePlan(Plan):
    bptt: int
    dropout: float  # on each layer's outputs
    input_dropout: float
    weight_dropout: float  # on the recurrent weights
    ngram_lr: float
    ngram_dropout: float
    recall_lr: float
    table_decay: float  # of the n-gram and recall vectors, in one step at the peak rate
    candidates: int  # drawn for the sampled softmax; 0 for the exact one

    def __post_init__(self) -> None:
        rates = (self.dropout, self.input_dropout, self.weight_dropout, self.ngram_dropout)
        if min(self.batch_size, self.bptt) < 1 or max(rates) >= 1:
            raise ValueError("the plan is out of range")
