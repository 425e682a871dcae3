"""Reading a prompt (the prefill), with token healing.

A prompt may stop inside a token: "the ca" can be "the", then the start of " cat". Reading it as whole tokens would
give the model a split that it never saw in training, so every way to finish its last token is weighed as well.
"""

from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import NamedTuple

import numpy as np

from charlm.arrays import Doubles, Floats, Ids
from charlm.kinds.language.likelihood import predict_after
from charlm.kinds.language.network import LanguageNetwork, NetworkState
from charlm.kinds.language.prefill import Position
from charlm.kinds.language.preprocessing import ends_in_word
from charlm.kinds.language.runtime import Runtime
from charlm.text.tokenizers import EOS, UNK, Encoded, Tokens

_LONGEST_OVERLAP = 64  # characters of the prompt that one token may finish


class Healing(NamedTuple):
    """One way to finish the prompt's last token: by reading `token` after the tokenization numbered `split`."""

    split: int
    token: int
    text: str  # what the token adds beyond the prompt
    after_word: bool


class Prefill(NamedTuple):
    """Every healing, under every label that a sample may have. The log probabilities are given the prompt."""

    healings: list[Healing]
    labels: list[str | None]
    label_log_probs: Doubles  # [labels]
    healing_log_probs: Floats  # [labels, healings], given the label too
    state: NetworkState  # a row for each split and label

    def inputs(self, labels: Ids, healings: Ids) -> tuple[Ids, NetworkState]:
        """The token that each sample reads first, and the state that reads it."""
        chosen = [self.healings[healing] for healing in healings.tolist()]
        splits = np.array([healing.split for healing in chosen])
        return np.array([healing.token for healing in chosen]), self.state.select(splits * len(self.labels) + labels)

    def first_logits(self, network: LanguageNetwork, must_add: bool) -> tuple[Floats, Floats]:
        """The logits of the label and the healing. With `must_add`, they are conditioned on the text continuing."""
        joint = self.label_log_probs[:, None] + self.healing_log_probs
        if must_add and joint.size > 1 and not self.healings[0].text:
            labels = np.arange(len(self.labels))
            following = predict_after(network, *self.inputs(labels, np.zeros_like(labels))).log_probs
            joint[:, 0] += np.logaddexp.reduce(np.delete(following, EOS, axis=1), axis=1)
        by_label = np.logaddexp.reduce(joint, axis=1)
        return by_label.astype(np.float32), (joint - by_label[:, None]).astype(np.float32)


class _Split(NamedTuple):
    """Whole tokens for the start of the prompt, and the tokens that can finish the rest, with what they add."""

    context: Encoded
    finishes: dict[int, str] | None  # None where the whole tokens are all of the prompt


class Prompt:
    """`text` is what each sample starts with. From `open_at` on, it is the start of the sample's own sequence."""

    def __init__(self, runtime: Runtime, text: str) -> None:
        self._runtime, self._tokenizer = runtime, runtime.tokenizer
        self.text = runtime.prompt(text)
        *self._finished, last = runtime.sequences(self.text)
        self.open_at = len(self.text) - len(last)
        if self._tokenizer.pretokenized:
            ends_in_space = last[-1:].isspace() and bool(last.rpartition("\n")[2].strip())
            last = self._tokenizer.canonical(last) + (" " if ends_in_space else "")
        self._last = last
        self._whole = self._tokenizer.encode([last])
        self._splits = [] if self._tokenizer.by_character else self._unfinished_splits(last)
        # The space after a word model's last word is the implied one, so a word must follow it.
        if not (self._splits and self._is_implied_space(last, len(last) - 1)):
            self._splits.insert(0, _Split(self._whole, None))

    @property
    def unknown(self) -> list[str]:
        """The prompt's out-of-vocabulary parts, except an ending that a known token can complete."""
        tokenizer = self._tokenizer
        if tokenizer.has_bytes:
            return [character for character in self.text if character not in tokenizer.alphabet]
        fewest = min([self._whole.unknown, *(split.context.unknown for split in self._splits)], key=len)
        return [text for text in tokenizer.encode(self._finished).unknown + fewest if text]

    def prefill(self, start: Position, labels: list[str | None]) -> Prefill:
        """Read the prompt from `start`, whose rows have these labels."""
        network, tokenizer = self._runtime.network, self._tokenizer
        shared = _common_start([split.context.ids[:-1] for split in self._splits])
        fork = self._runtime.after_sequences(start, self._finished).given(network, shared)
        healings, states, joint = [], [], []
        for number, (context, finishes) in enumerate(self._splits):
            position = fork.scored(network, context.ids[len(shared) : -1])
            log_weights = position.log_weights[:, None] + sum(map(tokenizer.spelling_log_prob, context.unknown))
            if finishes is None:
                after_word = ends_in_word(tokenizer, context) and not self._last.endswith(" ")
                healings.append(Healing(number, position.token, "", after_word))
                states.append(position.before)
                joint.append(log_weights)
            else:
                state, following = position.predict(network)
                healings += [Healing(number, token, text, tokenizer.words[token]) for token, text in finishes.items()]
                states.append(state)
                joint.append(log_weights + following[:, list(finishes)])
        by_healing = np.concatenate(joint, axis=1)
        by_label = np.logaddexp.reduce(by_healing, axis=1)
        given_label = (by_healing - by_label[:, None]).astype(np.float32)
        return Prefill(
            healings, labels, by_label - np.logaddexp.reduce(by_label), given_label, NetworkState.join(states)
        )

    def _unfinished_splits(self, text: str) -> list[_Split]:
        """Each split point from which one token can extend past the end of the text."""
        tokenizer, splits = self._tokenizer, []
        for cut in range(max(0, len(text) - _LONGEST_OVERLAP), len(text)):
            # A word after "word " is found one character earlier, with its implied space.
            if self._is_implied_space(text, cut - 1):
                continue
            rest = text[cut:]
            finishes = self._tokens_extending(rest)
            after_space = self._tokens_extending(rest[1:]) if self._is_implied_space(text, cut) else {}
            if not finishes and not after_space:
                continue
            context = tokenizer.encode([text[:cut]])
            if ends_in_word(tokenizer, context):
                # After a word, another word needs the implied space, and any other token must come without it.
                finishes = {token: added for token, added in finishes.items() if not tokenizer.words[token]}
                finishes |= {token: added for token, added in after_space.items() if tokenizer.words[token]}
            if finishes:
                splits.append(_Split(context, finishes))
        return splits

    def _is_implied_space(self, text: str, index: int) -> bool:
        """Whether there is a space at `index` that needs no token if a word follows it."""
        if index < 1 or text[index] != " " or text[index - 1].isspace():
            return False
        return self._tokenizer.is_word(text[index - 1])

    def _tokens_extending(self, start: str) -> dict[int, str]:
        """The tokens that begin with `start` and are longer, with what each adds."""
        prefix, piece_of = start.encode(), self._tokenizer.pieces.__getitem__
        first = bisect_right(self._sorted_tokens, prefix, key=piece_of)
        last = bisect_left(self._sorted_tokens, prefix + b"\xff", key=piece_of)  # 0xff never occurs in UTF-8
        return {token: piece_of(token)[len(prefix) :].decode() for token in self._sorted_tokens[first:last]}

    @cached_property
    def _sorted_tokens(self) -> list[int]:
        return sorted(range(UNK + 1, self._tokenizer.size), key=self._tokenizer.pieces.__getitem__)


def _common_start(sequences: list[Tokens]) -> Tokens:
    common = min(sequences, key=len)
    for sequence in sequences:
        if len(differences := np.flatnonzero(sequence[: len(common)] != common)):
            common = common[: differences[0]]
    return common
