"""A language model's settings. planner.py chooses them."""

from dataclasses import dataclass

from charlm.training.task import Plan


@dataclass(frozen=True, kw_only=True)
class LanguagePlan(Plan):
    bptt: int
    dropout: float  # on each layer's outputs
    input_dropout: float
    weight_dropout: float  # on the recurrent weights
    candidates: int  # drawn for the sampled softmax; 0 for the exact one
    inherited_tokens: int  # the index starts with these, from the model of --init
    counted_room: int  # the most tokens of this corpus that the index takes
    index_dropout: float  # the share of the rows that see no index, so that the network also works alone
    # For the tables of format version 1
    ngram_lr: float = 0.06
    ngram_dropout: float = 0.3
    recall_lr: float = 0.005
    table_decay: float = 0.0  # in one step at the peak rate

    def __post_init__(self) -> None:
        rates = (self.dropout, self.input_dropout, self.weight_dropout, self.ngram_dropout)
        if min(self.batch_size, self.bptt) < 1 or max(rates) >= 1:
            raise ValueError("the plan is out of range")
