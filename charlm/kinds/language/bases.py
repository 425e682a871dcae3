"""The pretrained character models that come with charlm, and whether a run should start from one. See docs/bases.md."""

import math
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from charlm.errors import OptionError
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.network import LanguageNetwork
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.scoring import total_score
from charlm.options import flag_of
from charlm.storage import container
from charlm.training.options import BASES, TrainOptions

FOLDER = Path(__file__).parents[2] / "bases"
_TRIED_SEQUENCES, _TRIED_CHARACTERS = 24, 120
_FEWEST_CHARACTERS, _SHORTEST_MEAN_SEQUENCE = 500, 14  # a shorter sequence is an entry of a list, not a sentence
_MOST_CHARACTERS = 8_000_000  # a larger corpus teaches nearly as much as a base has learnt
_CHARACTERS_PER_SECOND = 60_000  # with less time for its corpus, a run does better with a smaller network
_MOST_LOSS = 0.8  # of the entropy of single characters: above it, the base does not know the language
_LEAST_COMPRESSED = 0.6  # of the base's loss: text that zlib predicts so much better follows templates


def load_base(name: str) -> StoredLanguageModel:
    path = FOLDER / f"{name}.safetensors"
    base = StoredLanguageModel.unpack(path, container.read(path))
    return replace(base, training={"base": name}, corpus=replace(base.corpus, longest=0))


def choose_base(
    options: TrainOptions, characters: int, sequences: int, texts: Callable[[], list[str]]
) -> StoredLanguageModel | None:
    """The base that --base names or, by default, one that predicts the held-out `texts` well.

    No clock is read, so every process of a run makes the same choice.
    """
    if options.base in BASES:
        base = load_base(options.base)
        if flag := _contradiction(options, base):
            raise OptionError(f"{flag} contradicts --base {options.base}, which has its own. Leave one of them out.")
        return base
    most = min(_MOST_CHARACTERS, (options.seconds or math.inf) * _CHARACTERS_PER_SECOND)
    fits = max(_FEWEST_CHARACTERS, _SHORTEST_MEAN_SEQUENCE * sequences) <= characters <= most
    if options.base == "none" or options.init or not fits:
        return None
    usable = [base for base in map(load_base, BASES) if not _contradiction(options, base)]
    if not (usable and (sample := texts())):
        return None
    text = "\n".join(sample)
    entropy = -sum(count * math.log(count / len(text)) for count in Counter(text).values()) / len(text)
    compressed = 8 * math.log(2) * len(zlib.compress(text.encode())) / len(text)
    loss, base = min(((_loss(base, sample), base) for base in usable), key=lambda pair: pair[0])
    return base if loss < _MOST_LOSS * entropy and compressed > _LEAST_COMPRESSED * loss else None


def _contradiction(options: TrainOptions, base: StoredLanguageModel) -> str | None:
    """A flag that fixes another tokenizer or architecture than the base's."""
    fixed = base.flags(resuming=False) | {"vocab_size": None, "init": None}
    differing = [name for name, value in fixed.items() if getattr(options, name) not in (None, value)]
    return flag_of("no_ngrams" if differing[0] == "ngrams" else differing[0]) if differing else None


def _loss(base: StoredLanguageModel, texts: list[str]) -> float:
    """Nats for each character, on the starts of sequences from all over the text."""
    tried = [text[:_TRIED_CHARACTERS] for text in texts[:: math.ceil(len(texts) / _TRIED_SEQUENCES)]]
    if len(texts) < _TRIED_SEQUENCES:
        text = " ".join(texts)
        starts = range(0, len(text), max(_TRIED_CHARACTERS, len(text) // _TRIED_SEQUENCES))
        tried = [text[start : start + _TRIED_CHARACTERS].partition(" ")[2] or "." for start in starts]
    if len(base.tokenizer.encode(tried).unknown) > sum(map(len, tried)) / 10:
        return math.inf
    total = total_score(
        Runtime(base, LanguageNetwork(base.architecture, base.tensors)), [tried], "line", False, None, 1
    )
    return -total.log_prob / total.characters
