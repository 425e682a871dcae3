"""Writing new text, one token at a time."""

import random
from collections.abc import Iterator

import numpy as np

from charlm.cells.reference import Floats
from charlm.config import SampleOptions
from charlm.errors import CharlmError
from charlm.modelfile import ModelParts
from charlm.network import Network, State, Stream
from charlm.prompts import Prompt, checked_prompt
from charlm.results import Sample
from charlm.sampling import choose
from charlm.text import clean
from charlm.tokenizers import EOS, UNK, Decoder

_FRAGMENT_CHARACTERS = 256
# --novel gives up when this many draws in a row, or this much text, brought nothing new.
_FRUITLESS_DRAWS, _FRUITLESS_CHARACTERS = 2000, 200_000


class Writer:
    """One request for samples. `count`, `max_length` and `prompt` are the settings in force."""

    def __init__(self, parts: ModelParts, network: Network, options: SampleOptions) -> None:
        if options.novel and parts.fingerprints is None:
            raise CharlmError("--novel needs fingerprints, and this model was trained with --no-fingerprints.")
        self._parts, self._network, self._options = parts, network, options
        several = parts.corpus.unit == "line" and options.temperature > 0
        self.count = options.n if options.n is not None else 10 if several else 1
        self.max_length = options.max_length or min(max(2 * parts.corpus.longest, 200), 10_000)
        self._prompt_text = checked_prompt(options.prompt)
        self.prompt = Prompt(network, parts.tokenizer, self._prompt_text)
        self._openings = self.prompt.openings(network.start())
        self._bans = banned_tokens(parts, options.allow_unk)
        self._uniform = random.Random(options.seed).random

    def write(self) -> Iterator[str | Sample]:
        """Each sample, after the fragments of its text. Under `novel` a text is held back until it is accepted."""
        seen: set[str] = set()
        written = fruitless_draws = fruitless_characters = 0
        while written < self.count:
            fragments = []
            for item in self._draw():
                if isinstance(item, str):
                    fragments.append(item)
                    if not self._options.novel:
                        yield item
            assert not isinstance(item, str)
            finish, log_prob, state = item
            text = "".join(fragments)
            sequence = self._parts.tokenizer.canonical(clean(text))
            novel = None if self._parts.fingerprints is None else sequence not in self._parts.fingerprints
            if self._options.novel:
                if not (novel and sequence) or sequence in seen:
                    fruitless_draws += 1
                    fruitless_characters += len(text) - len(self._prompt_text)
                    hopeless = fruitless_draws >= _FRUITLESS_DRAWS or fruitless_characters >= _FRUITLESS_CHARACTERS
                    if hopeless or not self._options.temperature:
                        return
                    continue
                seen.add(sequence)
                fruitless_draws = fruitless_characters = 0
                yield text
            written += 1
            yield Sample(text, finish, novel, log_prob)
            if self._options.continuous:
                self._openings = self.prompt.openings(state)

    def _draw(self) -> Iterator[str | tuple[str, float, State]]:
        """The fragments of one text, then how it finished, its log probability and the state after it."""
        options, bans, uniform = self._options, self._bans, self._uniform
        openings, opening_log_probs = self._openings
        index = choose(opening_log_probs, options, uniform()) if len(openings) > 1 else 0
        state, token, text, after_word = openings[index]
        log_prob = float(opening_log_probs[index])
        stream, decoder = Stream(self._network, state), Decoder(self._parts.tokenizer, after_word)
        yield self._prompt_text

        room, finish = self.max_length, "length"
        # Bytes that make no character take no room, so the tokens are counted too.
        for _ in range(4 * self.max_length + 16):
            log_probs = stream.step(token)
            if len(text) >= room:
                break
            if len(text) >= _FRAGMENT_CHARACTERS:
                yield text
                room, text = room - len(text), ""
            token = choose(log_probs + bans, options, uniform())
            log_prob += log_probs.item(token)
            if token == EOS:
                finish = "eos"
                break
            text += decoder.push(token)
        yield text[:room]
        yield finish, log_prob, stream.state


def banned_tokens(parts: ModelParts, allow_unk: bool) -> Floats:
    """-inf for UNK, and for the byte pieces that no sequence can hold; 0 for the rest."""
    impossible = {b"\0", b"\r"} | ({b"\n"} if parts.corpus.unit == "line" else set())
    bans = np.array([-np.inf if piece in impossible else 0 for piece in parts.tokenizer.pieces], np.float32)
    bans[UNK] = 0 if allow_unk and parts.tokenizer.kind != "sentencepiece" else -np.inf
    return bans
