"""The options of a language model's commands."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from charlm import limits
from charlm.errors import OptionError
from charlm.options import LARGEST_SEED, UNITS, ThreadOptions, option
from charlm.text.cleaning import check_listed
from charlm.text.files import PathLike, Reading

USUAL_DISTANCE = 2
_LONGEST_SUBSTRING = 1000
_FIXES = ("spelling", "spaces", "case", "accents")


class Lines(tuple[str | Path, ...]):
    """The value of an option that lists texts: the texts themselves, or the file that holds them."""


def _lines(value: PathLike | Iterable[str]) -> Lines:
    if isinstance(value, str | os.PathLike):
        return Lines([Path(value)])
    check_listed(value)
    return Lines(value)


@dataclass(frozen=True, kw_only=True)
class LabelOptions(ThreadOptions):
    label: str | None = option(
        None,
        "Condition a labelled model on this label. Default: a mixture of all, by their shares of the corpus.",
        metavar="NAME",
    )


@dataclass(frozen=True, kw_only=True)
class Conditions(LabelOptions):
    """Where scoring starts."""

    context: str = option("", "Text that is read first, and not scored. No space is added after it.")
    bos: bool = option(
        True, "Score from the beginning of a sentence (BOS). With --no-bos, as a fragment from inside one."
    )


@dataclass(frozen=True, kw_only=True)
class SampleOptions(Reading, LabelOptions):
    n: int | None = option(
        None, "How many samples. Default: 10 lines, 1 paragraph or passage, 1 at temperature 0.", flags=("-n",), least=0
    )
    temperature: float = option(
        1.0, "Lower gives likelier, less varied text; 0 is greedy decoding.", flags=("-t", "--temperature"), least=0
    )
    exact: bool = option(False, "Sample from the model's own distribution, with no penalty for repetition or copying.")
    top_k: int | None = option(None, "Sample only from this many likeliest tokens.", least=1)
    top_p: float | None = option(
        None, "Nucleus sampling: keep the likeliest tokens whose probabilities add up to this.", above=0, most=1
    )
    prompt: str = option("", "Text that each sample starts with.")
    prompt_file: Path | None = option(None, "Read the prompt from this file, or from stdin with -.", metavar="FILE")
    max_length: int | None = option(
        None,
        "The most new characters in a sample. Default: twice the longest training sequence, from 200 to 10,000.",
        metavar="CHARS",
        least=1,
        most=limits.SEQUENCE_CHARACTERS,
    )
    min_length: int = option(
        0, "The fewest new characters in a sample.", metavar="CHARS", least=0, most=limits.SEQUENCE_CHARACTERS
    )
    suffix: str = option("", "Text that each sample ends with.")
    contains: str = option("", "Text that each sample contains.")
    regex: str | None = option(None, "A pattern that each whole sample matches, prompt included.", metavar="PATTERN")
    novel: bool = option(False, "Give distinct samples that are not in the corpus.")
    exclude: Lines | None = option(
        None,
        "A blocklist: no sample contains any of this file's lines, in any letter case.",
        metavar="FILE",
        parse=_lines,
    )
    unlike: Lines | None = option(
        None,
        "Keep each sample at least --distance edits from this file's lines and from the other samples.",
        metavar="FILE",
        parse=_lines,
    )
    distance: int | None = option(
        None, f"The least edit distance for --unlike. Default: {USUAL_DISTANCE}.", least=1, most=100
    )
    length: int | None = option(
        None,
        "Write one passage of at least this many new characters, sequence after sequence.",
        metavar="CHARS",
        least=1,
        most=limits.SEQUENCE_CHARACTERS,
    )
    no_repeat: int | None = option(
        None,
        "Forbid any substring of this length from occurring twice in a sample.",
        metavar="CHARS",
        least=1,
        most=_LONGEST_SUBSTRING,
    )
    max_copy: int | None = option(
        None,
        "Forbid copying any substring of this length from the corpus.",
        metavar="CHARS",
        least=2,
        most=_LONGEST_SUBSTRING,
    )
    continuous: bool = option(False, "Carry the hidden state from each sample into the next.")
    allow_unk: bool = option(False, "Allow the unknown token, <UNK>, in samples.")
    seed: int | None = option(None, "The random seed. Default: a fresh one.", least=0, most=LARGEST_SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        for flag, least in (("--min-length", self.min_length), ("--length", self.length or 0)):
            if self.max_length is not None and least > self.max_length:
                raise OptionError(f"{flag} {least} is over --max-length {self.max_length}. Change one.")
        if self.prompt and self.prompt_file is not None:
            raise OptionError("Give only one of --prompt and --prompt-file.")
        if self.distance is not None and self.unlike is None:
            raise OptionError("--distance is measured from the lines of a file. Name it with --unlike FILE.")
        if self.length and self.steered:
            raise OptionError(
                "--suffix, --contains, --regex and --min-length steer one sequence, and --length writes several. "
                "For a run of steered sequences, use -n with --continuous."
            )

    @property
    def steered(self) -> bool:
        return bool(self.min_length or self.suffix or self.contains) or self.regex is not None


@dataclass(frozen=True, kw_only=True)
class NextOptions(LabelOptions):
    k: int = option(10, "How many tokens to list; 0 for all.", flags=("-k",), least=0)


@dataclass(frozen=True, kw_only=True)
class CompleteOptions(LabelOptions):
    k: int = option(3, "How many completions to give.", flags=("-k",), least=1, most=limits.BEAM)
    to: str = option("word", "Finish the last word, or the whole line.", choices=("word", "end"))
    composing: bool = option(
        False, "The last Hangul syllable is still being typed in an input method (IME): 핫 may become 하세요."
    )


def _fixes(value: str | Iterable[str]) -> tuple[str, ...]:
    names = [name.strip() for name in value.split(",")] if isinstance(value, str) else list(value)
    if not names or not set(names) <= set(_FIXES):
        raise ValueError(f"choose from {', '.join(_FIXES)}, with commas between them")
    return tuple(names)


@dataclass(frozen=True, kw_only=True)
class CorrectOptions(ThreadOptions):
    fix: tuple = option(  # type: ignore[type-arg]
        "spelling", f"What to correct: any of {','.join(_FIXES)}, with commas.", metavar="LIST", parse=_fixes
    )
    label: str | None = option(
        None, "Condition a labelled model on this label. Default: the likeliest for each line.", metavar="NAME"
    )


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(Conditions):
    unit: str = option("line", "Score each line, or each block between empty lines.", choices=UNITS)
    eos: bool = option(True, "Count the end of the text (EOS) as a token.")
    tokens: bool = option(False, "Also give each token's log probability.")


@dataclass(frozen=True, kw_only=True)
class PerplexityOptions(LabelOptions, Reading):
    unit: str | None = option(
        None, "Whether one sequence is a line, or a block between empty lines. Default: as in training.", choices=UNITS
    )
    carry: bool | None = option(
        None, "Carry the hidden state from each sequence into the next. Default: as in training."
    )
