"""The kinds of corpus that need different settings, in one table. planner.py applies them.

Rates, sharpness, embeddings, mixing and averaging were compared on held-out text of the benchmark corpora. Widths and
dropouts are guesses that a few such runs did not better. A second layer did worse on words.
"""

from dataclasses import dataclass, replace

import numpy as np

from charlm.kinds.language.learning.corpus import Corpus

_ALPHABET_NATS = 4.0  # a letter carries about 3 nats, and a Korean syllable or a Chinese character over 4.5
_SHORT_SEQUENCE = 16


@dataclass(frozen=True, kw_only=True)
class Regime:
    width: float  # hidden units, over the square root of the tokens read
    most_width: float  # the same, over the fourth root of the corpus: a wider network would only memorise it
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
    # `counts.reference.Settings`
    neighbours: int
    recent: int
    recent_least: int
    sharpness: float
    mixed_width: int


# A letter says little, so matches are long, and one more letter of match is weak evidence.
LETTERS = Regime(
    width=0.1,
    most_width=6.2,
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
)
# Names and other short entries have next to no text behind them to match. A list is read so often that the network
# comes to know its counts, and would read the answer from the follower that is missing among the mixed vectors.
LIST = replace(
    LETTERS,
    lr=0.006,
    dropout=0.09,
    input_dropout=0.025,
    undropped_doublings=2.8,
    averages=True,
    recent=0,
    mixed_width=0,
)
# Two or three syllables make a word, so one more in a match is strong evidence. Rare ones need their own vectors.
LARGE_SCRIPT = replace(
    LETTERS, least_embedding=96, lr=0.005, input_dropout=0.095, recent=256, recent_least=0, sharpness=2.0, most_width=9
)
# A word that came once tends to come again, whatever stands before it. Most weights are in the vocabulary's vectors.
# A falling rate would let those learn the corpus by heart. Many words can follow a context, so lookups are wide.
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
)
# A guess: pieces lie between syllables and words.
PIECES = replace(WORDS, sharpness=2.0)


def regime_of(corpus: Corpus) -> Regime:
    tokenizer = corpus.tokenizer
    shares = corpus.counts[corpus.counts > 0] / corpus.counts.sum()
    if -(shares @ np.log(shares)) < _ALPHABET_NATS:
        is_list = len(corpus.tokens) < _SHORT_SEQUENCE * corpus.facts.sequences and not corpus.facts.carry
        return LIST if is_list else LETTERS
    if tokenizer.by_character:
        return LARGE_SCRIPT
    return WORDS if tokenizer.implies_spaces else PIECES
