"""The routes that mirror commands: what a request may hold, its limits, and the command's JSON rows."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from starlette.exceptions import HTTPException

from charlm import limits
from charlm.errors import CharlmError, OptionError
from charlm.kinds import AnyModel
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.options import CompleteOptions, CorrectOptions, NextOptions, SampleOptions, ScoreOptions
from charlm.kinds.language.sampling import Sampler
from charlm.kinds.supervised.labelling import ClassifyOptions
from charlm.kinds.tagger.model import TagOptions
from charlm.kinds.translator.model import TranslateOptions
from charlm.options import Options

Json: TypeAlias = dict[str, Any]
_SHORT_TEXTS, _SHORT_CHARACTERS = 50, 5000  # a request that reads or writes more waits in the queue of long ones


@dataclass(frozen=True)
class Route:
    """A route has the name of the model's method. `most` holds the server's own limits on numbers.

    A request may set only the listed keywords, so that a new option cannot let it name a file by oversight.
    """

    options: type[Options]
    keywords: Sequence[str]
    most: Mapping[str, int] = field(default_factory=dict)

    def checked(self, keywords: Json) -> Any:
        """The options that the keywords give."""
        refuse_unlisted(keywords, self.keywords)
        for name in keywords.keys() & {"exclude", "unlike"}:
            if not isinstance(keywords[name], list):  # the method would open a string as a path
                raise OptionError(f"Give `{name}` as a list of strings. A request cannot name a file.")
            texts_in(keywords[name], name)
        options = self.options.from_keywords(keywords)
        for name, most in self.most.items():
            if keywords.get(name, 0) > most:
                raise OptionError(f"`{name}` is over the server's limit of {most:,}. Ask for less.")
        if len(keywords.get("regex", "")) > limits.SERVED_PATTERN:
            raise OptionError(f"`regex` is over the limit of {limits.SERVED_PATTERN:,} characters. Shorten it.")
        return options


ROUTES = {
    "sample": Route(
        SampleOptions,
        (
            *("prompt", "n", "temperature", "top_k", "top_p", "seed", "label", "exact", "novel", "allow_unk"),
            *("max_length", "min_length", "length", "continuous", "suffix", "contains", "regex", "no_repeat"),
            *("max_copy", "exclude", "unlike", "distance"),
        ),
        {"n": limits.SERVED_SAMPLES} | dict.fromkeys(("max_length", "min_length", "length"), limits.SERVED_CHARACTERS),
    ),
    "score": Route(ScoreOptions, ("context", "bos", "eos", "tokens", "unit", "label")),
    "next": Route(NextOptions, ("k", "label")),
    "complete": Route(CompleteOptions, ("k", "to", "composing", "label"), {"k": limits.SERVED_BEAM}),
    "correct": Route(CorrectOptions, ("fix", "label")),
    "classify": Route(ClassifyOptions, ("min_prob",)),
    "tag": Route(TagOptions, ("pretokenized", "unit")),
    "translate": Route(TranslateOptions, ("n", "beam", "max_length"), dict.fromkeys(("n", "beam"), limits.SERVED_BEAM)),
}


def routes_of(model: Any) -> list[str]:
    names = [name for name in ROUTES if hasattr(model, name) and (name != "classify" or model.labels)]
    return [*names, "v1/completions"] if "sample" in names else names


def listed_routes(model: AnyModel) -> str:
    return ", ".join(f"/{name}" for name in routes_of(model))


class Call:
    """One request. Making it checks all that needs no work, so that a refusal is quick."""

    def __init__(self, model: Any, name: str, body: Json, threads: int) -> None:
        self._model, self._name, self._is_list = model, name, isinstance(body.get("text"), list)
        if "text" in body and "prompt" in body and name == "sample":
            raise OptionError("`text` is the prompt. Give only one of `text` and `prompt`.")
        text = body.pop("text", body.get("prompt", "") if name in ("sample", "next") else None)
        self._options = ROUTES[name].checked(body)
        self._texts, self._keywords = texts_in(text, "text", body.get("context", "")), body | {"threads": threads}
        self.queue = queue_for(self._texts, self._options, len(body.get("context", "")))
        if name == "sample":
            check_reply(self._texts, self._options.n or 1, self._options.max_length or self._options.length or 0)
        elif name == "next":
            vocabulary = model.stored.tokenizer.size
            _check_probabilities(len(self._texts) * min(self._options.k or vocabulary, vocabulary), " or lower `k`")
        elif name == "classify":
            _check_probabilities(len(self._texts) * len(model.labels))

    def reply(self) -> Json:
        return {"results": list(self._rows())}

    def _rows(self) -> Iterator[Json]:
        method = getattr(self._model, self._name)
        if self._name == "sample":
            for sampler in samplers(self._model, SampleOptions.from_keywords(self._keywords), self._texts):
                for sample in (each for batch in sampler.samples() if isinstance(batch, list) for each in batch):
                    # `novel` and `longest_copy` would point out the corpus's own text. `replace` drops the latter.
                    yield replace(sample, novel=self._options.novel or None).as_json()
        elif self._name == "next":
            for text in self._texts:
                source = {"text": text} if self._is_list else {}
                yield from (source | each.as_json() for each in method(text, **self._keywords))
        else:
            yield from (result.as_json() for result in method(self._texts, **self._keywords))


def queue_for(texts: Sequence[str], options: Options, more_characters: int = 0) -> str:
    count, characters = len(texts), sum(map(len, texts)) + more_characters
    if isinstance(options, SampleOptions):
        if options.steered:
            return "constrained"
        count *= options.n or 1
        characters += count * (options.length or options.max_length or 0)
    return "long" if count > _SHORT_TEXTS or characters > _SHORT_CHARACTERS else "short"


def _check_probabilities(count: int, other_fix: str = "") -> None:
    if count > (most := limits.SERVED_PROBABILITIES):
        raise OptionError(f"The reply would be over the limit of {most:,} probabilities. Send fewer texts{other_fix}.")


def samplers(
    model: LanguageModel, options: SampleOptions, prompts: Sequence[str], weight: int = 1
) -> Iterator[Sampler]:
    """A sampler for each prompt. Only a sampler knows the model's default number and length of samples."""
    if options.max_copy and not model.stored.holds_text:
        raise OptionError("`max_copy` needs the corpus, which this server does not use. Leave it out.")
    for prompt in prompts:
        sampler = model.sampler(replace(options, prompt=prompt))
        check_reply(prompts, sampler.count * weight, sampler.max_length)
        yield sampler


def check_reply(prompts: Sequence[str], count: int, length: int) -> None:
    if (size := count * sum(len(prompt) + length for prompt in prompts)) > limits.SERVED_REPLY:
        raise OptionError(
            f"The samples could come to {size:,} characters, which is over the limit of {limits.SERVED_REPLY:,}. "
            "Lower `n` or `max_length`, or send less text."
        )


def texts_in(given: Any, name: str, context: str = "") -> list[str]:
    texts = given if isinstance(given, list) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise CharlmError(f'Give `{name}` as a string or a list of strings, as in {{"{name}": "emma"}}.')
    if len(texts) > limits.SERVED_TEXTS:
        raise HTTPException(413, f"`{name}` is over the limit of {limits.SERVED_TEXTS:,} texts. Split the request.")
    if sum(map(len, texts)) + len(context) > limits.SERVED_CHARACTERS:
        raise HTTPException(
            413, f"`{name}` is over the limit of {limits.SERVED_CHARACTERS:,} characters in all. Split the request."
        )
    return texts


def refuse_unlisted(keywords: Json, listed: Collection[str]) -> None:
    if unlisted := [name for name in keywords if name not in listed]:
        raise OptionError(f"This route does not take {unlisted[0]!r:.60}. Its options are: {', '.join(listed)}.")


def with_keywords(message: str, keywords: Collection[str]) -> str:
    """A refusal in a request's terms: --top-k becomes `top_k`."""

    def respelled(flag: re.Match[str]) -> str:
        return f"`{name}`" if (name := flag[1].replace("-", "_")) in keywords else flag[0]

    return re.sub(r"(?<!\S)--?([a-z][a-z-]*)", respelled, message)
