"""The interface of the `kenlm` module, on a charlm language model. Logs are to base 10. See docs/decoding.md."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from charlm.errors import CharlmError
from charlm.kinds import load
from charlm.kinds.language.incremental import TextState

__all__ = ["ARPALoadComplain", "Config", "FullScoreReturn", "LanguageModel", "LoadMethod", "Model", "State"]

_BEGIN, _END, _UNKNOWN = "<s>", "</s>", "<unk>"
_NEVER = -99.0  # an ARPA file's log probability of <s>
_ORDER = 6  # the most that a usual build of KenLM takes; a recurrent model has no such limit
_LN_10 = math.log(10)
_WORD = re.compile(r"\S+", re.ASCII)


class LoadMethod(IntEnum):
    LAZY = 0
    POPULATE_OR_LAZY = 1
    POPULATE_OR_READ = 2
    READ = 3
    PARALLEL_READ = 4


class ARPALoadComplain(IntEnum):
    ALL = 0
    EXPENSIVE = 1
    NONE = 2


class Config:
    """It takes KenLM's settings for loading, none of which has any effect."""

    load_method = LoadMethod.POPULATE_OR_READ
    show_progress = True
    arpa_complain = ARPALoadComplain.ALL


class FullScoreReturn(NamedTuple):
    log_prob: float
    ngram_length: int
    oov: bool


class _Context(NamedTuple):
    """What a state holds. It never changes, so copies of the state share it."""

    text: TextState
    length: int  # of the context in words, <s> included, up to the order less one
    has_words: bool


@dataclass(order=True, unsafe_hash=True, repr=False)
class State:
    """A mutable state, as in KenLM: `BaseScore` writes to it. A new one is the null context."""

    _context: _Context | tuple[()] = ()


class _UnreadableError(CharlmError, OSError):
    """KenLM raises OSError."""


class Model:
    def __init__(self, path: str | bytes | os.PathLike[str], config: Config | None = None, label: str | None = None):
        self.path, self.order, self._label = os.fsencode(Path(os.fsdecode(path)).absolute()), _ORDER, label
        try:
            self._model = load(os.fsdecode(path), task="language-model")
        except CharlmError as error:
            raise _UnreadableError(str(error)) from None
        self._begin = _Context(self._model.start(label=label), 1, False)

    def __repr__(self) -> str:
        return f"<Model from {Path(os.fsdecode(self.path)).name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, None, self._label)

    def __contains__(self, word: str | bytes) -> bool:
        """Whether the model can write the word without <UNK> or byte pieces."""
        word, tokenizer = _text(word), self._model.stored.tokenizer
        if word in (_BEGIN, _END):
            return True
        if word == _UNKNOWN or _words(word) != [word]:
            return False
        word = self._model.runtime.prompt(word, "word")
        return tokenizer.alphabet.issuperset(word) if tokenizer.has_bytes else not tokenizer.encode([word]).unknown

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """The log10 probability of the sentence, with its whitespace normalised to single spaces."""
        words = _words(sentence)
        if _BEGIN in words or _END in words:
            return sum(log_prob for log_prob, _, _ in self.full_scores(sentence, bos, eos))
        score = self._model.score(" ".join(words), bos=bool(bos), eos=bool(eos), label=self._label, threads=1)
        return score.log_prob / _LN_10

    def perplexity(self, sentence: str | bytes) -> float:
        """Perplexity per word, counting </s> as one."""
        return math.pow(10, min(-self.score(sentence) / (len(_words(sentence)) + 1), 308))

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """For each word, and then </s>: its log probability, the n-gram's length, and whether it is unknown."""
        state = State(self._begin) if bos else State()
        for word in _words(sentence) + ([_END] if eos else []):
            log_prob, ngram_length, oov = self.BaseFullScore(state, word, state)
            yield log_prob, ngram_length, oov

    def BeginSentenceWrite(self, state: State) -> None:
        state._context = self._begin

    def NullContextWrite(self, state: State) -> None:
        state._context = ()

    def BaseScore(self, in_state: State, word: str | bytes, out_state: State) -> float:
        """The word's log probability after `in_state`. The state after it is written to `out_state`."""
        word, read = _text(word), in_state._context or self._null_context()
        if word in (_BEGIN, _END):
            out_state._context = self._begin
            return self._model.finish(read.text) / _LN_10 if word == _END else _NEVER
        if not word:
            out_state._context = in_state._context
            return 0.0
        log_prob, after = self._model.advance(read.text, f" {word}" if read.has_words else word)
        out_state._context = _Context(after, min(read.length + 1, self.order - 1), True)
        return log_prob / _LN_10

    def BaseFullScore(self, in_state: State, word: str | bytes, out_state: State) -> FullScoreReturn:
        is_known, context = word in self, in_state._context.length if in_state._context else 0
        return FullScoreReturn(self.BaseScore(in_state, word, out_state), context + 1 if is_known else 1, not is_known)

    def _null_context(self) -> _Context:
        return _Context(self._model.start(label=self._label, bos=False), 0, False)


LanguageModel = Model  # KenLM's older name


def _words(sentence: str | bytes) -> list[str]:
    """KenLM splits bytes, so only ASCII whitespace ends a word. A no-break space does not."""
    return _WORD.findall(_text(sentence))


def _text(given: str | bytes) -> str:
    if not isinstance(given, str | bytes):
        raise TypeError(f"Expected str or bytes, not {type(given).__name__}.")
    return given if isinstance(given, str) else given.decode(errors="replace")
