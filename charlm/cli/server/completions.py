"""OpenAI's completions API, on top of `sample`.

The sampler gives text. Its tokens and their log probabilities are those that `score --tokens` finds in the prompt and
the completion together, so they do not depend on the temperature.
"""

import re
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from charlm import limits
from charlm.cli.console import escaped_json, json_text
from charlm.cli.server.routes import ROUTES, Json, check_reply, queue_for, refuse_unlisted, samplers, texts_in
from charlm.errors import OptionError
from charlm.jobs.formats import byte_offsets, token_ends
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.sampling import Sampler
from charlm.options import LARGEST_SEED, Options, option
from charlm.text.tokenizers import EOS, UNK

_OPEN_CHARACTERS = 64  # text this near the end may still be tokenized differently
_IGNORED = ("model", "user")
# OpenAI's options that charlm lacks, with the values at which they do nothing. Its `suffix` is not that of `sample`.
_UNSUPPORTED = {"best_of": 1, "frequency_penalty": 0, "presence_penalty": 0, "logit_bias": {}, "suffix": ""}
_FINISH_REASONS = {"eos": "stop", "length": "length"}


@dataclass(frozen=True, kw_only=True)
class CompletionOptions(Options):
    max_tokens: int | None = option(None, "The most new tokens.", least=0, most=limits.SERVED_CHARACTERS)
    logprobs: int | None = option(None, "List this many likeliest tokens.", least=0, most=limits.SERVED_TOP_LOGPROBS)
    echo: bool = option(False, "Start each choice with its prompt.")
    stream: bool = option(False, "Send each token as a server-sent event.")


_OWN_KEYWORDS = [each.name for each in fields(CompletionOptions)]
KEYWORDS = [*_OWN_KEYWORDS, "stop", "stream_options", *(key for key in ROUTES["sample"].keywords if key != "suffix")]


class _Token(NamedTuple):
    text: str  # empty for a byte that does not end a character
    offset: int
    log_prob: float = 0.0
    likeliest: dict[str, float] | None = None


class Completion:
    """One request. Making it checks all that needs no work, so that a refusal is quick."""

    def __init__(self, model: LanguageModel, name: str, body: Json, threads: int) -> None:
        for key, neutral in _UNSUPPORTED.items():
            if body.pop(key, neutral) != neutral:
                raise OptionError(f"`{key}` is not supported. Leave it out.")
        body = {key: value for key, value in body.items() if key not in _IGNORED}
        refuse_unlisted(body, KEYWORDS)
        self.options = own = CompletionOptions(**{key: body.pop(key) for key in _OWN_KEYWORDS if key in body})
        self._prompts = texts_in(body.pop("prompt", ""), "prompt")
        self._stops = list(filter(None, texts_in(body.pop("stop", []), "stop")))
        stream_options = body.pop("stream_options", {})
        self._streams_usage = isinstance(stream_options, dict) and stream_options.get("include_usage")
        if isinstance(seed := body.get("seed"), int) and seed < 0:
            body["seed"] = seed & LARGEST_SEED
        if body.get("top_p") == 1:
            del body["top_p"]  # clients send it by default, and it would change a seed's samples
        sampling = ROUTES["sample"].checked({"n": 1} | body)
        # Each log probability counts as a character of the reply.
        self._weight = 1 if own.logprobs is None else 2 + own.logprobs
        check_reply(self._prompts, sampling.n * self._weight, own.max_tokens or sampling.max_length or 0)
        self._model, self._sampling = model, replace(sampling, threads=threads)
        if own.max_tokens is not None:
            self._sampling = replace(self._sampling, max_length=self._room(own.max_tokens, sampling.n))
        self.queue = queue_for(self._prompts, self._sampling)
        self._head: Json = {"id": f"cmpl-{secrets.token_hex(12)}", "object": "text_completion"}
        self._head |= {"created": int(time.time()), "model": name}
        self._prompt_tokens = self._completion_tokens = 0

    def _room(self, max_tokens: int, count: int) -> int:
        """Characters enough for `max_tokens` tokens, within the limits."""
        tokenizer, prompts = self._model.stored.tokenizer, self._prompts
        widest = 1 if tokenizer.by_character else 1 + max(map(len, tokenizer.pieces))  # with an implied space
        allowed = (limits.SERVED_REPLY // max(count * self._weight, 1) - sum(map(len, prompts))) // max(len(prompts), 1)
        return max(1, min(max_tokens * widest, allowed, self._sampling.max_length or limits.SERVED_CHARACTERS))

    def reply(self) -> Json:
        choices, whole = [], []
        for index, tokens, finish in self._parts():
            whole += tokens
            if finish:
                choices.append(self._choice(index, whole, finish))
                whole = []
        return self._head | {"choices": choices, "usage": self._usage()}

    def events(self) -> Iterator[str]:
        """Server-sent events, one for each token, in runs."""
        for index, tokens, finish in self._parts():
            choices = [self._choice(index, [token], None) for token in tokens]
            if finish:
                choices.append(self._choice(index, [], finish))
            yield "".join([event(self._head | {"choices": [choice]}) for choice in choices])
        if self._streams_usage:
            yield event(self._head | {"choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    def _parts(self) -> Iterator[tuple[int, list[_Token], str | None]]:
        """A choice's index and its next tokens, with the reason why it ends if they are its last."""
        index = 0
        for sampler in samplers(self._model, self._sampling, self._prompts, self._weight):
            fragments = _fragments(sampler)
            for number in range(1, sampler.count + 1):
                choice = _Choice(self._model.runtime, sampler, self._sampling.label, self.options, self._stops)
                for fragment, finish in fragments:
                    if not choice.finish:
                        yield index, choice.read(fragment, finish), choice.finish
                    # The rest of a sample that was cut is drawn only to reach the next one.
                    if finish or (choice.finish and number == sampler.count):
                        break
                else:
                    break  # no more samples meet the constraints
                self._prompt_tokens += choice.prompt_tokens if number == 1 else 0
                self._completion_tokens += choice.completion_tokens
                index += 1

    def _choice(self, index: int, tokens: Sequence[_Token], finish: str | None) -> Json:
        logprobs = None
        if self.options.logprobs is not None:
            keys = ("tokens", "text_offset", "token_logprobs", "top_logprobs")  # for the fields of `_Token`
            logprobs = {key: [token[place] for token in tokens] for place, key in enumerate(keys)}
        text = "".join([token.text for token in tokens])
        return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish}

    def _usage(self) -> Json:
        counts = {"prompt_tokens": self._prompt_tokens, "completion_tokens": self._completion_tokens}
        return counts | {"total_tokens": sum(counts.values())}


def event(data: Json) -> str:
    return f"data: {escaped_json(json_text(data))}\n\n"


def _fragments(sampler: Sampler) -> Iterator[tuple[str, str | None]]:
    """The samples' text as it comes, prompts included. A sample's last fragment has the reason why it ends."""
    given = 0
    for item in sampler.samples():
        if isinstance(item, str):
            given += len(item)
            yield item, None
            continue
        for sample in item:
            yield sample.text[given:], _FINISH_REASONS[sample.finish]
            given = 0


class _Choice:
    """Turns one sample into tokens as it comes, and ends it at a stop string or after `max_tokens`."""

    def __init__(
        self, runtime: Runtime, sampler: Sampler, label: str | None, options: CompletionOptions, stops: Sequence[str]
    ) -> None:
        self._runtime, self._options, self._stops = runtime, options, stops
        self._start = self._position = runtime.start(label)
        self._text, self._prompted, self._done = "", len(sampler.prompt.text), 0
        self._held = _OPEN_CHARACTERS + max(map(len, stops), default=0)
        self.prompt_tokens = self.completion_tokens = 0
        self.finish: str | None = None

    def read(self, fragment: str, finish: str | None) -> list[_Token]:
        """The tokens that are now certain. `finish` comes with the last fragment."""
        self._text += fragment
        if self._options.max_tokens == 0:
            self._text, finish = self._text[: self._prompted], "length"
        places = [self._text.find(stop, max(self._prompted, self._done)) for stop in self._stops]
        if found := [place for place in places if place >= 0]:
            self._text, finish = self._text[: min(found)], "stop"
        self.finish = finish
        return list(self._tokens(len(self._text) - (0 if finish else self._held)))

    def _tokens(self, until: int) -> Iterator[_Token]:
        first_shown = 0 if self._options.echo else self._prompted
        for token, start, end, spelling in _tokenized(self._runtime, self._text, max(0, self._done - _OPEN_CHARACTERS)):
            reach = max(end, start + 1)  # a byte belongs to the character that it begins
            if not self._done < reach <= until:
                continue
            if reach <= self._prompted:
                self.prompt_tokens += 1
            elif self.completion_tokens == self._options.max_tokens:
                self.finish = "length"
                return
            else:
                self.completion_tokens += 1
            # A token that finishes the prompt's last word shows only what it adds.
            start, self._done = max(self._done, first_shown), end
            if reach > first_shown:
                yield self._described(token, _Token(self._text[start:end], start), spelling)
            if self._options.logprobs is not None:
                is_reset = token == EOS and not self._runtime.stored.corpus.carry
                self._position = self._start if is_reset else self._position.after(self._runtime.network, token)

    def _described(self, token: int, shown: _Token, spelling: float) -> _Token:
        """With its log probability and the likeliest tokens, among which OpenAI always lists the token itself."""
        if self._options.logprobs is None:
            return shown
        tokenizer, position = self._runtime.tokenizer, self._position
        log_probs = position.mixed(position.predict(self._runtime.network).log_probs)
        count = min(self._options.logprobs, len(log_probs))
        others = set(np.argpartition(-log_probs, count - 1)[:count].tolist()) - {token}
        is_spaced = tokenizer.words[position.token]
        listed = {
            " " * (is_spaced and tokenizer.words[each]) + tokenizer.label(each): log_probs.item(each) for each in others
        }
        listed[shown.text] = log_prob = log_probs.item(token) + spelling
        return shown._replace(log_prob=log_prob, likeliest=dict(sorted(listed.items(), key=lambda pair: -pair[1])))


def _tokenized(runtime: Runtime, text: str, start: int) -> Iterator[tuple[int, int, int, float]]:
    """Each token from `start` on: its id, its start and end, and the log probability of an unknown one's spelling."""
    tokenizer = runtime.tokenizer
    for match in re.compile(rf"(?s)(.*?)({runtime.separator}+|\Z)").finditer(text, start):
        sequence, separator = match.groups()
        encoded = tokenizer.encode([sequence])
        spellings = map(tokenizer.spelling_log_prob, encoded.unknown)
        ends = byte_offsets(sequence).searchsorted(token_ends(tokenizer, sequence)[:-1], side="right") - 1
        ends[-1:] = len(sequence)  # under --pretokenized, trailing whitespace has no token
        for token, end in zip(encoded.ids[:-1].tolist(), (match.start() + ends).tolist(), strict=True):
            yield token, start, end, next(spellings) if token == UNK else 0.0
            start = end
        if separator:
            yield EOS, start, match.end(), 0.0
            start = match.end()
