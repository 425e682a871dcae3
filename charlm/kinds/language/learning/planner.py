"""Choosing whatever the user left open, from the corpus's statistics and the budget. docs/training.md gives the rules.

Nearly every choice follows from two numbers: the tokens that the budget can read, and the passes that they make.
"""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from charlm.arrays import Ids
from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.learning.design import design, has_alphabet, has_large_script, with_tables
from charlm.kinds.language.learning.plan import LanguagePlan
from charlm.kinds.language.modelfile import ModelParts
from charlm.training import hardware
from charlm.training.options import TrainOptions
from charlm.training.processes import Ranks

_Value = TypeVar("_Value")

_DEFAULT_SECONDS = 280.0
_DEFAULT_PASSES, _MOST_PASSES = 16, 40
_FEWEST_TOKENS, _SMALL_RUN_TOKENS = 50_000, 500_000
_START_UP_SHARE = 0.1
_STEP_OVERHEAD = 250_000  # what a token costs besides its products, in weights
_UPDATE_COST = 150  # of one parameter in one step, in weights
_LARGEST_EXACT_SOFTMAX, _CANDIDATES = 1200, 256
_MOST_RENEWALS = 8
_LEAST_BYTES_PER_REAL_TOKEN = 0.3  # once compressed
_RATE_SHARES = {"rnn": 0.3}  # with no gate to damp it, its state blows up at the others' rate
_FINE_TUNING_RATE_SHARE = 0.4
_PROSE_CHARACTERS = 500_000


def make_plan(
    prepared: Corpus, options: TrainOptions, seed: int, base: ModelParts | None, ranks: Ranks
) -> tuple[LanguagePlan, Architecture, dict[str, Ids]]:
    """The plan, and the tables that its network counts from the corpus. `base` is the model of --init."""
    seconds = None if options.epochs or options.steps is not None else options.time or _DEFAULT_SECONDS
    most = _most_tokens(len(prepared.tokens), options)
    reading = _affordable_tokens(prepared, options, base, ranks, seconds, most) if seconds else most
    rows, bptt = _batch_shape(prepared, options, ranks, reading)
    steps = _either(options.steps, math.ceil(most / (rows * bptt)))
    reading = reading if seconds else max(steps, 1) * rows * bptt
    architecture, indexes = with_tables(design(prepared, options, base, reading), prepared, base)

    passes = reading / len(prepared.tokens)
    variety, large_script = _variety(prepared), has_large_script(prepared)
    doublings = math.log2(max(passes, 1)) * variety
    # In a large script the n-grams are words, so their vectors take over more of the learning, and decay faster.
    peak_lr, ngram_lr, table_renewals = (0.009, 0.2, 5.3) if large_script else (0.012, 0.06, 3)
    usual_lr = peak_lr * min(1, math.sqrt(256 / architecture.hidden)) * _RATE_SHARES.get(architecture.cell, 1)
    lr = options.lr or usual_lr * (_FINE_TUNING_RATE_SHARE if base else 1)
    expected_steps = reading / (rows * bptt)
    # Decay is counted in renewals: how often it could replace the weights over the whole run.
    usual_decay = min(0.12, _MOST_RENEWALS / (expected_steps * usual_lr))
    weight_decay = _either(options.weight_decay, max(usual_decay, variety * min(0.7, 4000 / len(prepared.tokens))))
    dropout = _either(options.dropout, min(0.4, 0.016 * doublings**2) if passes > 2 else 0)
    input_dropout = min(0.5, doublings * (0.095 if large_script else 0.115 if architecture.vocabulary > 300 else 0.035))
    plan = LanguagePlan(
        seed=seed,
        steps=steps,
        seconds=seconds,
        batch_size=rows,
        bptt=bptt,
        lr=lr,
        weight_decay=weight_decay,
        clip=_either(options.clip, 1.0),
        dropout=dropout,
        input_dropout=_either(options.dropout, input_dropout),
        weight_dropout=0.75 * dropout if passes > 10 else 0,
        ngram_lr=ngram_lr,
        ngram_dropout=0.3,
        recall_lr=0.01 if passes < 4 else 0.005 if passes < 12 else 0.003,
        table_decay=min(0.02, (1 + table_renewals * min(passes, 4.5)) / expected_steps) if weight_decay else 0,
        candidates=_candidates(architecture),
        validations=min(40, max(8, round(reading / 2e6))),
    )
    return plan, architecture, indexes


def advice(prepared: Corpus, options: TrainOptions) -> Iterator[str]:
    """Pieces learn a large corpus of prose faster than its letters do."""
    facts, tokenizer = prepared.facts, prepared.tokenizer
    if options.tokenizer or facts.characters < _PROSE_CHARACTERS or b" " not in tokenizer.pieces:
        return
    spaces = prepared.counts[tokenizer.pieces.index(b" ")] / len(prepared.tokens)
    if spaces > 0.1 and facts.characters > 60 * facts.sequences and has_alphabet(prepared):
        yield "On this much prose, --tokenizer sentencepiece usually gives a better model in the same time."


def _either(given: _Value | None, usual: _Value) -> _Value:
    return usual if given is None else given


def _variety(prepared: Corpus) -> float:
    """1 for real text, and near 0 for a few lines or a simple pattern repeated, where there is nothing to overfit."""
    sample = prepared.tokens[:50_000]
    return min(1, len(zlib.compress(sample.tobytes())) / len(sample) / _LEAST_BYTES_PER_REAL_TOKEN) ** 2


def _most_tokens(corpus: int, options: TrainOptions) -> float:
    """What the run reads unless time runs out first. For --steps, it is only a guess that settles the batch."""
    if options.steps is not None:
        return options.steps * 1024
    if options.epochs:
        return options.epochs * corpus
    most = max(_MOST_PASSES * corpus, _FEWEST_TOKENS)
    return most if options.time else min(most, max(_DEFAULT_PASSES * corpus, _SMALL_RUN_TOKENS))


def _affordable_tokens(
    prepared: Corpus, options: TrainOptions, base: ModelParts | None, ranks: Ranks, seconds: float, most: float
) -> float:
    """More tokens call for a larger network, which can read fewer. This finds where the two meet."""
    work = (
        seconds
        * (1 - _START_UP_SHARE)
        * hardware.weights_per_second(ranks.device, prepared.facts.sequences / len(prepared.tokens))
        * ranks.size
    )
    reading = most
    for _ in range(12):
        architecture = design(prepared, options, base, reading)
        batch = math.prod(_batch_shape(prepared, options, ranks, reading))
        reading = min(most, math.sqrt(reading * work / _token_cost(architecture, batch)))
    return reading


def _token_cost(architecture: Architecture, batch: int) -> float:
    """In the unit of `hardware.weights_per_second`."""
    columns = min(architecture.vocabulary, _CANDIDATES + batch / 3 if _candidates(architecture) else math.inf)
    hidden, embedding = architecture.hidden, architecture.embedding
    output = embedding * (hidden + columns) if architecture.tied else hidden * columns
    update = _UPDATE_COST * replace(architecture, recall_orders=(), ngram_orders=()).parameters / batch
    return architecture.recurrent_parameters + output + update + _STEP_OVERHEAD


def _candidates(architecture: Architecture) -> int:
    return _CANDIDATES if architecture.vocabulary > _LARGEST_EXACT_SOFTMAX else 0


def _batch_shape(prepared: Corpus, options: TrainOptions, ranks: Ranks, reading: float) -> tuple[int, int]:
    """A short run needs many small steps, and a long one can afford quieter gradients."""
    facts = prepared.facts
    if reading <= _SMALL_RUN_TOKENS:
        rows, bptt = 16, 16
    else:
        growth = min(8, 2 ** int(math.log(max(1, reading / 2e6), 8)))
        far_reaching = facts.carry or len(prepared.tokens) > 48 * facts.sequences
        rows, bptt = (16 * growth, 64) if far_reaching else (32 * growth, 32)
    if ranks.device.type == "cuda":
        rows *= 1 if reading <= 20 * _SMALL_RUN_TOKENS else 4
    return options.batch_size or math.ceil(rows / ranks.size) * ranks.size, options.bptt or bptt
