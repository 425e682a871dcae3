"""The ways in which a model can have written a prompt.

A prompt may stop inside a token: "the ca" can be "the", then the start of " cat". Reading it as whole tokens would
give the model a split that it never saw in training, so every way to finish its last token is weighed as well.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np

from charlm import limits
from charlm.arrays import Floats
from charlm.errors import CharlmError
from charlm.kinds.language.network import Network, State, Stream
from charlm.text.cleaning import clean_prompt
from charlm.text.tokenizers import EOS, UNK, Encoded, Tokenizer

_LONGEST_OVERLAP = 64  # characters of the prompt that one token may finish
_READ_TOKENS = 4096


class Opening(NamedTuple):
    """A sample goes on by reading `token` in `state`."""

    state: State
    token: int
    text: str  # what the token adds beyond the prompt
    after_word: bool


@dataclass(frozen=True)
class _Split:
    """Whole tokens for the start of the prompt, and the tokens that can finish the rest, with what they add."""

    context: Encoded
    finishes: dict[int, str]


def checked_prompt(text: str) -> str:
    if len(text := clean_prompt(text)) > limits.PROMPT_CHARACTERS:
        raise CharlmError(f"The prompt is over the limit of {limits.PROMPT_CHARACTERS:,} characters. Shorten it.")
    return text


def read_tokens(network: Network, tokens: list[int], state: State) -> State:
    for start in range(0, len(tokens), _READ_TOKENS):
        state = network.read(np.array(tokens[start : start + _READ_TOKENS], np.int64)[:, None], state)[1]
    return state


def ends_in_word(tokenizer: Tokenizer, context: Encoded) -> bool:
    last = int(context.ids[-2]) if len(context.ids) > 1 else EOS
    if last == UNK and context.unknown[-1]:
        return tokenizer.is_word(context.unknown[-1])
    return tokenizer.words[last]


def unspellable(tokenizer: Tokenizer, text: str) -> list[str]:
    """The characters of `text` that are in no token but byte pieces."""
    pieces = tokenizer.pieces[2:]
    if tokenizer.kind == "sentencepiece":
        pieces = [b"\n", *pieces[256:]]
    implied = b" " if tokenizer.kind == "word" else b""
    known = set(implied.join(pieces).decode())
    return [character for character in dict.fromkeys(text) if character not in known]


class Prompt:
    def __init__(self, network: Network, tokenizer: Tokenizer, text: str) -> None:
        self._network, self._tokenizer = network, tokenizer
        self.text = text = checked_prompt(text)
        if tokenizer.pretokenized:
            spaced = text[-1:].isspace() and bool(text.rpartition("\n")[2].strip())
            text = tokenizer.canonical(text) + " " * spaced
        self._whole = tokenizer.encode([text])
        self._splits = self._find_splits(text) if text and tokenizer.kind != "char" else []
        # A space at the end of a word model's prompt is the implied one, so a word must follow it.
        self._closed = not (self._splits and tokenizer.is_word(text[-2:-1]) and text[-1] == " " and text[-2:-1].strip())
        self._spaced = text[-1:] == " "

    @property
    def unknown(self) -> list[str]:
        """The text that the model does not know, less an ending that known tokens can finish."""
        contexts = [self._whole, *(split.context for split in self._splits)]
        return [text for text in min((context.unknown for context in contexts), key=len) if text]

    def openings(self, state: State) -> tuple[list[Opening], Floats]:
        """Each way to go on from the prompt, read after `state`, and its log probability given the prompt."""
        contexts = [self._whole, *(split.context for split in self._splits)]
        inputs = [[EOS, *context.ids[:-1].tolist()] for context in contexts]
        shared = len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(*inputs, strict=False)))) - 1
        state = read_tokens(self._network, inputs[0][:shared], state)

        openings, log_probs = [], []
        if self._closed:
            stream, log_prob = self._follow(state, inputs[0][shared:], self._whole)
            openings.append(
                Opening(stream.state, inputs[0][-1], "", ends_in_word(self._tokenizer, self._whole) > self._spaced)
            )
            log_probs.append(log_prob)
        for split, tokens in zip(self._splits, inputs[1:], strict=True):
            stream, log_prob = self._follow(state, tokens[shared:], split.context)
            following = stream.step(tokens[-1])
            after = stream.state
            for token, text in split.finishes.items():
                openings.append(Opening(after, token, text, self._tokenizer.words[token]))
                log_probs.append(log_prob + float(following[token]))
        return openings, (np.array(log_probs) - np.logaddexp.reduce(log_probs)).astype(np.float32)

    def _follow(self, state: State, tokens: list[int], context: Encoded) -> tuple[Stream, float]:
        """Read all tokens but the last, and give the log probability of all but the first, spelling included."""
        stream = Stream(self._network, state)
        log_prob = sum(float(stream.step(token)[target]) for token, target in pairwise(tokens))
        return stream, log_prob + sum(map(self._tokenizer.spelling_log_prob, context.unknown))

    def _find_splits(self, text: str) -> list[_Split]:
        tokenizer = self._tokenizer
        by_piece = sorted(range(2, tokenizer.size), key=tokenizer.pieces.__getitem__)

        def extending(start: str) -> dict[int, str]:
            prefix = start.encode()
            first = bisect_right(by_piece, prefix, key=tokenizer.pieces.__getitem__)
            last = bisect_left(by_piece, prefix + b"\xff", key=tokenizer.pieces.__getitem__)
            return {token: tokenizer.pieces[token][len(prefix) :].decode() for token in by_piece[first:last]}

        splits = []
        for cut in range(max(0, len(text) - _LONGEST_OVERLAP), len(text)):
            rest = text[cut:]
            direct = extending(rest)
            spaced = extending(rest[1:]) if rest[0] == " " and tokenizer.kind == "word" else {}
            if not direct and not spaced:
                continue
            context = tokenizer.encode([text[:cut]])
            if ends_in_word(self._tokenizer, context):
                direct = {token: added for token, added in direct.items() if not tokenizer.words[token]}
                direct |= {token: added for token, added in spaced.items() if tokenizer.words[token]}
            # A word after "word " is found one character earlier, with its implied space.
            if direct and not (tokenizer.is_word(text[cut - 2 : cut - 1] or "\n") and text[cut - 1] == " "):
                splits.append(_Split(context, direct))
        return splits
