"""A new run's plan and untrained model: whatever the user left open follows from the corpus and the budget.

Nearly every choice depends on two numbers: the tokens that the budget can read, and the passes that they make. Each
rule is smooth in them, so a machine whose speed drifts gets much the same plan. A `Regime` holds the constants that
differ between kinds of corpus.

`reading` is that number of tokens, a pass is an epoch, and `doublings` is log2 of the epochs.
"""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charlm import limits
from charlm.kinds.language.batches import unknown_rates
from charlm.kinds.language.config import Architecture, LanguagePlan, StoredLanguageModel
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.repeats import IndexedText
from charlm.kinds.language.spool import scratch_file
from charlm.kinds.language.torch_network import grown_weights, initial_weights, with_new_index
from charlm.layers import CELLS, scan_path
from charlm.layers.counts_reference import MATCH_LIMIT, MOST_NEIGHBOURS
from charlm.layers.index import sort_places
from charlm.text.tokenizers import UNK
from charlm.training import hardware
from charlm.training.budget import either, rate_share_for, training_seconds
from charlm.training.distributed import Ranks
from charlm.training.events import Note, Preparing, Report
from charlm.training.nn.compiled_scan import kernel_threads
from charlm.training.options import TrainOptions

_ALPHABET_NATS = 4.0  # a letter carries about 3 nats, and a Korean syllable or a Chinese character over 4.5
_SHORT_SEQUENCE = 16

# The budget
_DEFAULT_PASSES, _MOST_PASSES = 16, 60  # with no flag, and with --time: more would only overfit
_FEWEST_TOKENS, _SMALL_RUN_TOKENS = 50_000, 500_000  # a tiny corpus still needs some hundreds of steps
_VALIDATING_SHARE = 0.05

# What work costs, in the unit of `hardware.weights_per_second`
_TOKEN_COST = 70_000  # besides its products
_LOOKUP_COST = 60_000
_FOLLOWER_COST = 1500  # of each recent token, where they all count
_UPDATE_COST = 150  # of one parameter in one step
_SORTING_COST = 4_500  # of one token of the index

# The index
_FEWEST_COUNTED = 10_000  # in a smaller corpus it would only make samples copy
_MOST_COUNTED, _MOST_COUNTED_BY_NUMPY = 200_000_000, 2**24  # about 1 GB of file, and 1 GB of memory
_SMALL_INDEX = 2_000_000  # tokens. In a larger one, a few rows no longer reach the shorter matches
_INDEX_DROPOUT = 0.66  # a larger share costs the model with its index, and a smaller one the model alone
_LARGE_CORPUS_RELIEF = 0.2  # the most that is taken off that share
_SORTING_SHARE = 0.25  # the most of the time budget that building it may take

# The network. The widest bounds the memory of sampling and scoring.
_NARROWEST, _WIDEST, _WIDEST_TIED = 96, 704, 256
_LARGEST_EXACT_SOFTMAX = 1200

# Learning
_FULL_RATE_WIDTH = 256  # a wider network takes a lower rate
_NEW_TEXT_BATCH, _ENOUGH_STEPS = 3072, 4000  # the batch grows to that many tokens while the run keeps that many steps
_PRETRAINED_RATIO = 10  # a model of this many times as much text is fine-tuned like a base
_TUNING_PASSES, _FEWEST_TUNING_TOKENS = 4, 20_000
_TUNING_RATE_SHARE, _TUNING_DECAY, _TUNING_DROPOUT = 0.2, 0.05, 0.03  # the last is for each doubling of the passes
_USUAL_DECAY, _MOST_DECAY = 0.12, 0.7
_MOST_RENEWALS = 8  # how often decay could replace the weights over the whole run
_DECAYED_TOKENS = 4000  # a corpus this small gets a decay of 1
_MOST_DROPOUT, _MOST_INPUT_DROPOUT = 0.4, 0.5
_WEIGHT_DROPOUT, _WEIGHT_DROPPED_DOUBLINGS = 0.15, 2.5  # for each doubling beyond those
_UNAVERAGED_DOUBLINGS, _AVERAGED_DOUBLINGS = 0.5, 2.0  # between them, weight averaging replaces learning rate decay
_LEAST_BYTES_PER_REAL_TOKEN = 0.3  # once compressed
_LARGEST_UNMAPPED = 2**24  # tokens


@dataclass(frozen=True, kw_only=True)
class Regime:
    width: float  # hidden units, over the square root of the tokens read
    most_width: float  # the same, over the fourth root of the corpus: a wider network would only memorise it
    deep_width: float  # from this width on, two layers share the weights
    embedding_share: float  # of the hidden units
    least_embedding: int
    largest_untied: int  # a larger vocabulary shares its vectors between input and output
    lr: float  # at up to 256 units
    dropout: float  # these two are for each doubling of the passes
    input_dropout: float
    undropped_doublings: float  # before `dropout` starts to grow: text that is new cannot be overfitted
    averages: bool  # whether a run of several passes averages its weights, and so needs less dropout
    candidates: int  # drawn for a sampled softmax
    bptt: int  # where sequences are long
    # `counts_reference.Settings`
    neighbours: int  # in a small index
    recent: int
    recent_least: int
    sharpness: float
    mixed_width: int
    kneser_ney: bool


# A letter says little, so matches are long, and one more letter of match is weak evidence.
LETTERS = Regime(
    width=0.1,
    most_width=6.2,
    deep_width=224,
    embedding_share=0.25,
    least_embedding=64,
    largest_untied=12_000,
    lr=0.008,
    dropout=0.06,
    input_dropout=0.035,
    undropped_doublings=0.5,
    averages=False,
    candidates=256,
    bptt=64,
    neighbours=64,
    recent=2048,
    recent_least=2,
    sharpness=1.0,
    mixed_width=48,
    kneser_ney=True,
)
# Names and other short entries are too short for a cache. A list gets so many epochs that the network memorises its
# counts, so the mixed vectors are off: the target would leak, as the one follower that leave-one-out removed.
LIST = replace(
    LETTERS,
    deep_width=math.inf,
    lr=0.006,
    dropout=0.09,
    input_dropout=0.025,
    undropped_doublings=2.8,
    averages=True,
    recent=0,
    mixed_width=0,
    kneser_ney=False,
)
# Two or three syllables make a word, so one more in a match is strong evidence. Rare ones need their own vectors.
LARGE_SCRIPT = replace(
    LETTERS,
    most_width=9,
    deep_width=math.inf,
    least_embedding=96,
    lr=0.005,
    input_dropout=0.095,
    recent=256,
    recent_least=0,
    sharpness=2.0,
)
# A word that came once tends to come again, whatever stands before it. Most weights are in the vocabulary's vectors.
# Learning rate decay would let those memorise the corpus. Many words can follow a context, so lookups are wide.
WORDS = replace(
    LARGE_SCRIPT,
    most_width=12,
    embedding_share=1,
    largest_untied=300,
    lr=0.007,
    dropout=0.04,
    input_dropout=0.095,
    averages=True,
    candidates=1000,
    bptt=32,
    neighbours=128,
    recent=448,
    sharpness=3.0,
    mixed_width=128,
    kneser_ney=False,
)
# Not tuned: pieces lie between syllables and words.
PIECES = replace(WORDS, sharpness=2.0)


def regime_of(corpus: LanguageDataset) -> Regime:
    tokenizer = corpus.tokenizer
    shares = corpus.counts[corpus.counts > 0] / corpus.counts.sum()
    if -(shares @ np.log(shares)) < _ALPHABET_NATS:
        is_list = len(corpus.tokens) < _SHORT_SEQUENCE * corpus.facts.sequences and not corpus.facts.carry
        return LIST if is_list else LETTERS
    if tokenizer.by_character:
        return LARGE_SCRIPT
    return WORDS if tokenizer.implies_spaces else PIECES


@dataclass(frozen=True)
class Machine:
    weights_per_second: float  # of all processes. Only a run against the clock needs it.
    cpu_speed: float  # the same for one process on the CPU, where lookups, sorting and Python run beside a GPU
    processes: int = 1
    has_gpu: bool = False
    recurrent_gain: float = 1


class Planner:
    """`parent` is the model that training starts from: that of --init, a pretrained base, or None."""

    def __init__(
        self, corpus: LanguageDataset, options: TrainOptions, parent: StoredLanguageModel | None, machine: Machine
    ) -> None:
        self._corpus, self._options, self._parent, self._machine = corpus, options, parent, machine
        self._regime, self._seconds = regime_of(corpus), options.seconds
        # Copies add nothing to learn. But where nothing is held out, the corpus is there to be learnt by heart.
        self._size = corpus.repeats.distinct_tokens if corpus.valid else len(corpus.tokens)
        self._inherited = len(corpus.repeats.inherited.tokens)
        # A start that has read far more than this corpus needs only a few gentle passes over it.
        self._is_pretrained = bool(
            parent
            and (parent.training.get("base") or parent.corpus.characters > _PRETRAINED_RATIO * corpus.facts.characters)
        )
        self._room = self._counted_room()
        self._reach = math.inf if corpus.facts.carry else len(corpus.tokens) / corpus.facts.sequences

    def choose(self, seed: int) -> tuple[LanguagePlan, Architecture]:
        """The architecture's `counted_tokens` is a bound, until the index is made."""
        options, regime, most = self._options, self._regime, self._most_tokens()
        reading = self._affordable_tokens(self._seconds, most) if self._seconds else most
        rows, bptt = self._batch_shape(reading)
        steps = either(options.steps, math.ceil(most / (rows * bptt)))
        reading = reading if self._seconds else max(steps, 1) * rows * bptt
        architecture = self._architecture(reading)

        usual_lr = regime.lr * min(1, math.sqrt(_FULL_RATE_WIDTH / architecture.hidden))
        usual_lr *= rate_share_for(architecture.cell)
        lr = options.lr or usual_lr * rate_share_for(None, fine_tuning=bool(self._parent))
        variety = self._variety()
        long_run_decay = min(_USUAL_DECAY, _MOST_RENEWALS * rows * bptt / (reading * usual_lr))
        small_corpus_decay = variety * min(_MOST_DECAY, _DECAYED_TOKENS / self._size)
        doublings = variety * math.log2(max(reading / self._size, 1))
        dropout = min(_MOST_DROPOUT, regime.dropout * max(0, doublings - regime.undropped_doublings))
        dropout = either(options.dropout, dropout)
        input_dropout = either(options.dropout, min(_MOST_INPUT_DROPOUT, regime.input_dropout * doublings))
        decay, averaging = max(long_run_decay, small_corpus_decay), self._averaging(doublings)
        if self._is_pretrained:
            lr, decay, averaging = options.lr or _TUNING_RATE_SHARE * usual_lr, _TUNING_DECAY, 0.0
            dropout = input_dropout = either(options.dropout, min(_MOST_DROPOUT, _TUNING_DROPOUT * doublings))
        plan = LanguagePlan(
            seed=seed,
            steps=steps,
            seconds=self._seconds,
            batch_size=rows,
            bptt=bptt,
            lr=lr,
            weight_decay=either(options.weight_decay, decay),
            clip=either(options.clip, 1.0),
            dropout=dropout,
            input_dropout=input_dropout,
            weight_dropout=min(dropout, _WEIGHT_DROPOUT * max(0, doublings - _WEIGHT_DROPPED_DOUBLINGS)),
            candidates=self._candidates(architecture),
            validations=min(40, max(8, round(reading / 2e6))),
            averaging=averaging,
            inherited_tokens=self._inherited,
            counted_room=self._room,
            index_dropout=self._index_dropout(reading) if architecture.counted_tokens else 0.0,
        )
        return plan, architecture

    def _most_tokens(self) -> float:
        """What the run reads unless time runs out first. For --steps, it is only a guess that settles the batch."""
        options = self._options
        if options.steps is not None:
            return options.steps * 1024
        if options.epochs:
            return options.epochs * len(self._corpus.tokens)
        if self._is_pretrained:
            return max(_TUNING_PASSES * self._size, _FEWEST_TUNING_TOKENS)
        most = max(_MOST_PASSES * self._size, _FEWEST_TOKENS)
        return most if options.time else min(most, max(_DEFAULT_PASSES * self._size, _SMALL_RUN_TOKENS))

    def _affordable_tokens(self, seconds: float, most: float) -> float:
        """More tokens call for a larger network, which can read fewer. This finds where the two meet."""
        speed = self._machine.weights_per_second
        sorting = _SORTING_COST * (self._inherited + min(self._room, self._size)) / self._machine.cpu_speed
        left = training_seconds(seconds, self._corpus.seconds_to_read + sorting)
        work, reading = left * (1 - _VALIDATING_SHARE) * speed, most
        for _ in range(12):
            cost = self._token_cost(self._architecture(reading), math.prod(self._batch_shape(reading)))
            reading = min(most, math.sqrt(reading * work / cost))
        return reading

    def _token_cost(self, architecture: Architecture, batch: int) -> float:
        candidates = self._candidates(architecture)
        columns = min(architecture.vocabulary, candidates + batch / 3 if candidates else math.inf)
        hidden, embedding = architecture.hidden, architecture.embedding
        output = embedding * (hidden + columns) if architecture.tied else hidden * columns
        update = _UPDATE_COST * architecture.without_old_tables().parameters / batch
        followers = 0 if architecture.recent_least else min(architecture.recent, self._reach)
        lookup = (
            _LOOKUP_COST * math.sqrt(architecture.neighbours / self._regime.neighbours) + _FOLLOWER_COST * followers
        )
        machine = self._machine
        on_cpu = (_TOKEN_COST + lookup) * machine.weights_per_second / (machine.cpu_speed * machine.processes)
        return architecture.recurrent_parameters / machine.recurrent_gain + output + update + on_cpu

    def _candidates(self, architecture: Architecture) -> int:
        return self._regime.candidates if architecture.vocabulary > _LARGEST_EXACT_SOFTMAX else 0

    def _index_dropout(self, reading: float) -> float:
        """A run that reads only a part of its corpus gets most of what it knows from the index."""
        return _INDEX_DROPOUT - _LARGE_CORPUS_RELIEF * max(0, 1 - reading / self._size)

    def _averaging(self, doublings: float) -> float:
        """Averaged weights must be calibrated, which needs validation text."""
        share = (doublings - _UNAVERAGED_DOUBLINGS) / (_AVERAGED_DOUBLINGS - _UNAVERAGED_DOUBLINGS)
        return min(1, max(0, share)) if self._regime.averages and self._corpus.valid else 0

    def _counted_room(self) -> int:
        """The most tokens of this corpus that go into the index."""
        options, wanted = self._options, self._options.recall
        if wanted is None and self._parent and not self._corpus.pretrained:
            wanted = _had_index(self._parent) and options.fingerprints
        elif wanted is None:
            wanted = self._size >= _FEWEST_COUNTED and options.fingerprints and options.ngrams is not False
        room: float = _MOST_COUNTED_BY_NUMPY if scan_path() == "numpy" else _MOST_COUNTED
        if self._seconds:
            sortable = _SORTING_SHARE * self._seconds * self._machine.cpu_speed / _SORTING_COST
            room = min(room, max(_SMALL_RUN_TOKENS, sortable))
        return int(min(room, len(self._corpus.tokens), limits.COUNTED_TOKENS - self._inherited)) if wanted else 0

    def _architecture(self, reading: float) -> Architecture:
        architecture = self._parent.architecture if self._parent else self._network(reading)
        corpus, regime, counted = self._corpus, self._regime, self._inherited + self._room
        architecture = replace(architecture, vocabulary=corpus.tokenizer.size, labels=len(corpus.labels))
        architecture = replace(architecture, index_optional=True)
        had_ngrams = architecture.matches_recent
        if not self._options.with_corpus:
            architecture = architecture.without_old_tables()
        if corpus.pretrained:
            architecture = replace(architecture, carried=corpus.facts.carry)
        growth = math.sqrt(counted / _SMALL_INDEX) if regime.kneser_ney else 1
        neighbours = _rounded(min(MOST_NEIGHBOURS, regime.neighbours * max(1, growth)))
        indexed = replace(architecture, counted_tokens=counted, neighbours=neighbours, kneser_ney=regime.kneser_ney)
        if self._parent and architecture.has_counts:
            return replace(architecture, counted_tokens=counted) if _had_index(self._parent) else indexed
        recent = self._recent() if not self._parent or (had_ngrams and not architecture.matches_recent) else 0
        if not (counted or recent):
            return architecture
        return replace(
            indexed,
            recent=recent,
            recent_least=regime.recent_least,
            sharpness=regime.sharpness,
            mixed_width=min(regime.mixed_width, architecture.embedding),
            carried=corpus.facts.carry,
        )

    def _recent(self) -> int:
        """The cache's size in tokens. Without carry, it need not exceed one sequence."""
        options, facts = self._options, self._corpus.facts
        usual = self._regime.recent if facts.carry else min(self._regime.recent, facts.longest + 1)
        if options.ngrams is None:
            return usual if self._size >= _FEWEST_COUNTED else 0
        return max(usual, 32) if options.ngrams else 0

    def _network(self, reading: float) -> Architecture:
        options, regime, vocabulary = self._options, self._regime, self._corpus.tokenizer.size
        width = min(_WIDEST, regime.width * math.sqrt(reading), regime.most_width * self._size**0.25)
        layers = options.layers or (2 if width >= regime.deep_width and not options.hidden else 1)
        # Each further layer has input weights too, so this keeps the number of weights.
        hidden = options.hidden or _rounded(max(_NARROWEST, width / math.sqrt(2 * layers - 1)))
        embedding = max(regime.least_embedding, min(_WIDEST_TIED, regime.embedding_share * hidden))
        return Architecture(
            cell=options.cell or "lstm",
            layers=layers,
            hidden=hidden,
            embedding=options.embedding or _rounded(embedding),
            vocabulary=vocabulary,
            tied=vocabulary > regime.largest_untied,
        )

    def _batch_shape(self, reading: float) -> tuple[int, int]:
        """A short run needs many small steps, and a long one can afford quieter gradients."""
        facts, machine = self._corpus.facts, self._machine
        far_reaching = facts.carry or len(self._corpus.tokens) > 48 * facts.sequences
        if self._is_pretrained:
            rows, bptt = 16, 32 if reading <= _SMALL_RUN_TOKENS * 2 else 64
        elif reading <= _SMALL_RUN_TOKENS:
            rows, bptt = 16, 16
        else:
            bptt = self._regime.bptt if far_reaching else 32
            tokens: float = 1024 * min(8, max(1, (reading / 6e6) ** (1 / 3)))
            # A noisy gradient only helps against overfitting, so much distinct text takes larger batches sooner.
            if not machine.has_gpu:
                tokens = max(tokens, min(_NEW_TEXT_BATCH, min(reading, self._size) / _ENOUGH_STEPS))
            rows = 8 * round(tokens / bptt / 8)
        if machine.has_gpu and reading > 20 * _SMALL_RUN_TOKENS:
            rows *= 4
        rows = math.ceil(rows / machine.processes) * machine.processes
        return self._options.batch_size or rows, self._options.bptt or bptt

    def _variety(self) -> float:
        """1 for real text, and near 0 for a simple pattern repeated, where there is nothing to overfit."""
        sample = self._corpus.tokens[:50_000]
        distinct = len(sample) * self._size / len(self._corpus.tokens)
        return min(1, len(zlib.compress(sample.tobytes())) / distinct / _LEAST_BYTES_PER_REAL_TOKEN) ** 4


def _rounded(size: float) -> int:
    """The kernels work on 16 columns at once."""
    return 16 * round(size / 16)


def initialize(
    corpus: LanguageDataset,
    options: TrainOptions,
    seed: int,
    parent: StoredLanguageModel | None,
    ranks: Ranks,
    report: Report,
) -> tuple[LanguagePlan, StoredLanguageModel]:
    parent = parent or corpus.pretrained
    resets = corpus.facts.sequences / len(corpus.tokens)
    speed, cpu_speed = hardware.speeds(ranks.device, resets) if options.seconds else (0, 0)
    has_gpu, gain = ranks.device.type == "cuda", hardware.recurrent_gain(ranks.device)
    machine = Machine(speed * ranks.size, cpu_speed, ranks.size, has_gpu, gain)
    plan, shape = Planner(corpus, options, parent, machine).choose(seed)
    floats = shape.layers * shape.hidden * (2 * len(CELLS[shape.cell].gates) + 6)
    floats += 8 * shape.embedding + 4 * (plan.candidates or shape.vocabulary)
    hardware.check_memory(shape.parameters, floats * plan.bptt * plan.batch_size, ranks)

    selection = IndexedText(corpus.repeats, plan.counted_room)
    shape = replace(shape, counted_tokens=plan.inherited_tokens + selection.tokens)
    for note in _notes(corpus, plan, selection, parent):
        report(Note(note))
    facts, fingerprints = corpus.facts, corpus.fingerprints
    if parent:
        inherited = dict(parent.tensors)
        if kept := [row for row, label in enumerate(parent.labels) if label in corpus.labels]:
            inherited["label_vectors"] = inherited["label_vectors"][kept]
        else:
            inherited.pop("label_vectors", None)
        weights = grown_weights(inherited, shape, corpus.counts, seed)
        if shape.counted_tokens and parent.architecture.has_counts and not _had_index(parent):
            weights |= with_new_index(weights, shape)
        facts = replace(facts, longest=max(facts.longest, parent.corpus.longest))
        if parent.fingerprints and parent.fingerprints.exact:
            fingerprints = fingerprints and fingerprints | parent.fingerprints
    else:
        counts = corpus.counts.astype(float)
        counts[UNK] += counts @ unknown_rates(corpus)
        weights = initial_weights(shape, counts, seed)
    return plan, StoredLanguageModel(
        architecture=shape,
        tensors=weights | _index(shape, selection, corpus.tokens.dtype, report),
        tokenizer=corpus.tokenizer,
        corpus=facts,
        fingerprints=fingerprints,
        labels=corpus.labels,
        training={"base": parent.training.get("base") if parent else None},
    )


def _had_index(model: StoredLanguageModel) -> bool:
    """Also true of a model that is without its corpus file."""
    return model.architecture.holds_phrases or bool(model.training.get("index_dropout"))


def _index(shape: Architecture, selection: IndexedText, ids: np.dtype[Any], report: Report) -> dict[str, NDArray[Any]]:
    if not (tokens := shape.counted_tokens):
        return {}
    text, order, filled = _room(MATCH_LIMIT + tokens, ids), _room(tokens, np.dtype(np.int32)), 0
    for part in selection.text():
        text[filled : filled + len(part)] = part
        filled += len(part)
    sort_places(text, order, kernel_threads(), lambda done: report(Preparing("counting", done, tokens)))
    return {"counted_text": text, "counted_order": order}


def _room(length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A large array lies in a file, so that the system can take its memory back."""
    if length <= _LARGEST_UNMAPPED:
        return np.empty(length, dtype)
    with scratch_file() as file:
        # A sparse file would crash the process when the disk fills up, where this raises an error.
        for _ in range(0, length * dtype.itemsize, 2**20):
            file.write(bytes(2**20))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=length))


def _notes(
    corpus: LanguageDataset, plan: LanguagePlan, selection: IndexedText, parent: StoredLanguageModel | None
) -> Iterator[str]:
    if 0 < plan.counted_room < selection.countable_tokens:
        bound = "time and memory" if plan.seconds else "memory"
        share = selection.tokens / selection.countable_tokens
        yield f"The index counts {share:.0%} of the corpus, taken evenly from all over it, to bound its {bound}."
    if (
        parent
        and not corpus.pretrained
        and corpus.fingerprints
        and not (parent.fingerprints and parent.fingerprints.exact)
    ):
        yield "The model given to --init has no exact fingerprints, so --novel will know only this corpus."
