"""Writing new text, one token at a time."""

import random
from collections.abc import Iterator
from itertools import islice

import numpy as np

from charlm.arrays import Floats
from charlm.errors import CharlmError
from charlm.kinds.language.drawing import banned_tokens, choose
from charlm.kinds.language.modelfile import ModelParts
from charlm.kinds.language.network import Network, Stream
from charlm.kinds.language.options import SampleOptions
from charlm.kinds.language.prompts import Opening, Prompt
from charlm.kinds.language.results import Sample
from charlm.layers import draw
from charlm.text.cleaning import clean
from charlm.text.tokenizers import EOS, Decoder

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
        usual = min(max(2 * parts.corpus.longest, 200), 10_000)
        self.max_length = options.max_length or max(usual, 2 * options.min_length)
        self.prompt = Prompt(network, parts.tokenizer, options.prompt)
        self._seen: set[str] = set()
        self._bans = banned_tokens(parts, options.allow_unk)
        self._banned = frozenset(np.flatnonzero(self._bans).tolist())
        # A character needs no decoding, and in a small model every call counts.
        self._characters = None
        if parts.tokenizer.kind == "char":
            self._characters = [piece.decode() for piece in parts.tokenizer.pieces]
        self._uniform = random.Random(options.seed).random

    def write(self) -> Iterator[str | Sample]:
        """Each sample, after the fragments of its text. A novel or steered text is held back until it is whole."""
        return self._write_steered() if self._options.steered else self._write_freely()

    def _write_steered(self) -> Iterator[str | Sample]:
        from charlm.kinds.language.steering.steerer import Steerer

        steerer = Steerer(self._parts, self._network, self._options, self.prompt, self.max_length)
        for text, log_prob in islice(steerer.texts(self._admit), self.count):
            yield text
            yield Sample(text, "eos", self._is_novel(text), log_prob)

    def _write_freely(self) -> Iterator[str | Sample]:
        options, openings = self._options, self.prompt.openings(self._network.start())
        written = fruitless_draws = fruitless_characters = 0
        while written < self.count:
            fragments = []
            for item in self._draw(*openings):
                if isinstance(item, str):
                    fragments.append(item)
                    if not options.novel:
                        yield item
            assert not isinstance(item, str)
            finish, log_prob, stream = item
            text = "".join(fragments)
            if not self._admit(text):
                fruitless_draws += 1
                fruitless_characters += len(text) - len(self.prompt.text)
                hopeless = fruitless_draws >= _FRUITLESS_DRAWS or fruitless_characters >= _FRUITLESS_CHARACTERS
                if hopeless or not options.temperature:
                    return
                continue
            if options.novel:
                fruitless_draws = fruitless_characters = 0
                yield text
            written += 1
            yield Sample(text, finish, options.novel or self._is_novel(text), log_prob)
            if options.continuous:
                openings = self.prompt.openings(stream.state)

    def _sequence(self, text: str) -> str:
        return self._parts.tokenizer.canonical(clean(text))

    def _is_novel(self, text: str) -> bool | None:
        fingerprints = self._parts.fingerprints
        return None if fingerprints is None else self._sequence(text) not in fingerprints

    def _admit(self, text: str) -> bool:
        """Whether to give this text. Under `novel`, each is admitted only once."""
        if not self._options.novel:
            return True
        if not (sequence := self._sequence(text)) or sequence in self._seen or not self._is_novel(text):
            return False
        self._seen.add(sequence)
        return True

    def _draw(self, openings: list[Opening], opening_log_probs: Floats) -> Iterator[str | tuple[str, float, Stream]]:
        """The fragments of one text, then how it finished, its log probability and the stream that read it."""
        options, uniform, banned = self._options, self._uniform, self._banned
        index = choose(opening_log_probs, options, uniform()) if len(openings) > 1 else 0
        state, token, text, after_word = openings[index]
        log_prob = float(opening_log_probs[index])
        stream = Stream(self._network, state)
        spell = self._characters.__getitem__ if self._characters else Decoder(self._parts.tokenizer, after_word).push
        step, temperature, filtered = stream.step, options.temperature, options.top_k or options.top_p
        yield self.prompt.text

        room, finish = self.max_length, "length"
        # Bytes that make no character take no room, so the tokens are counted too.
        for _ in range(4 * self.max_length + 16):
            log_probs = step(token)
            if len(text) >= room:
                break
            if len(text) >= _FRAGMENT_CHARACTERS:
                yield text
                room, text = room - len(text), ""
            # Drawing again after a banned token gives the same distribution as masking each time, and is quicker.
            if filtered or (token := draw(log_probs, temperature, uniform())) in banned:
                token = choose(log_probs + self._bans, options, uniform())
            log_prob += log_probs.item(token)
            if token == EOS:
                finish = "eos"
                break
            text += spell(token)
        yield text[:room]
        yield finish, log_prob, stream
