"""From a stream of text to a memory-mapped file of token ids, in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from charlm.errors import CharlmError, OptionError
from charlm.kinds.language.learning import holdout
from charlm.kinds.language.learning.spool import Spool, scratch_file
from charlm.kinds.language.modelfile import CorpusFacts
from charlm.text import files, tokenizers
from charlm.text.fingerprints import Fingerprints, Hashes, hashes_of
from charlm.text.tokenizers import EOS, UNK, Tokenizer
from charlm.text.tokenizers.word import joined_fields
from charlm.training.events import Note, Report
from charlm.training.options import TrainOptions

_MOST_VALID_CHARACTERS = 1_000_000
_VALID_CHARACTERS_PER_SECOND = 5000


@dataclass(frozen=True, kw_only=True)
class Prepared:
    facts: CorpusFacts
    digest: str
    tokenizer: Tokenizer
    tokens: NDArray[np.unsignedinteger]  # the training side, each sequence followed by EOS
    counts: NDArray[np.int64]  # of each id in `tokens`
    valid: list[str]
    fingerprints: Fingerprints | None


@dataclass(frozen=True, kw_only=True)
class Inherited:
    """What a resumed or fine-tuned run takes from before."""

    tokenizer: Tokenizer | None = None
    digest: str | None = None  # when set, the corpus must match and the tokenizer stays as it is
    valid: list[str] | None = None  # from --valid


def check_tokenizer_options(options: TrainOptions) -> None:
    if options.pretokenized and options.tokenizer != "word":
        raise OptionError("--pretokenized needs --tokenizer word.")
    if options.tokenizer == "sentencepiece" and options.vocab_size:
        from charlm.text.tokenizers.pieces import SMALLEST_SIZE

        if (size := options.vocab_size) < SMALLEST_SIZE:
            raise OptionError(f"--vocab-size {size} is too small for sentencepiece. Give {SMALLEST_SIZE} or more.")


def prepare(
    lines: Iterable[list[str]], options: TrainOptions, report: Report, inherited: Inherited | None = None
) -> Prepared:
    inherited = inherited or Inherited()
    with scratch_file() as text_file:
        spool = Spool(text_file, lines, report)
        if not spool.characters:
            raise CharlmError("The corpus is empty, or only whitespace. Give a file with text in it.")
        unit = options.unit or spool.likely_unit()
        sequences, longest, digest = spool.survey(unit)
        if inherited.digest not in (None, digest):
            raise CharlmError("--resume needs the corpus that the run began with, and this corpus's text differs.")
        carry = unit == "paragraph" if options.carry is None else options.carry
        facts = CorpusFacts(unit=unit, carry=carry, sequences=sequences, characters=spool.characters, longest=longest)
        valid = inherited.valid or _read_valid(options, unit, report)

        fingerprints = Fingerprints.sized_for(sequences) if options.fingerprints else None
        split = _hold_out(spool, facts, options.pretokenized, fingerprints, wanted=not valid)
        tokenizer = inherited.tokenizer
        if tokenizer is None or inherited.digest is None:
            kind, size = options.tokenizer or "char", options.vocab_size
            batches = spool.sequences(unit, "learning tokens")
            # Words or pieces taken from the held-out text would hide how often new text is unknown.
            batches = batches if kind == "char" else filter(None, split.rest(batches))
            tokenizer = tokenizers.learn(kind, batches, facts.characters, size, options.pretokenized, tokenizer)
        tokens, counts = _tokenize(split.rest(spool.sequences(unit, "tokenizing")), tokenizer)
    prepared = Prepared(
        facts=facts,
        digest=digest,
        tokenizer=tokenizer,
        tokens=tokens,
        counts=counts,
        valid=valid or split.held,
        fingerprints=fingerprints,
    )
    for note in _notes(prepared, options):
        report(Note(note))
    return prepared


def _hold_out(
    spool: Spool, facts: CorpusFacts, pretokenized: bool, fingerprints: Fingerprints | None, wanted: bool
) -> holdout.Split:
    """One pass both splits the corpus and fills `fingerprints`, because they use the same hashes."""

    def hashed() -> Iterator[tuple[list[str], Hashes]]:
        for texts in spool.sequences(facts.unit, "holding out"):
            hashes = hashes_of(map(joined_fields, texts) if pretokenized else texts)
            if fingerprints:
                fingerprints.add(hashes)
            yield texts, hashes

    batches = hashed()
    split = holdout.choose(facts, batches) if wanted else holdout.NOTHING_HELD
    if fingerprints:
        deque(batches, maxlen=0)
    return split


def _tokenize(
    batches: Iterable[list[str]], tokenizer: Tokenizer
) -> tuple[NDArray[np.unsignedinteger], NDArray[np.int64]]:
    """The ids, mapped from a file, and the count of each."""
    id_type, counts = np.min_scalar_type(tokenizer.size - 1), np.zeros(tokenizer.size, np.int64)
    with scratch_file() as file:
        for texts in batches:
            ids = tokenizer.encode(texts).ids
            for start in range(0, len(ids), 2**20):
                counts += np.bincount(ids[start : start + 2**20], minlength=tokenizer.size)
            file.write(ids.astype(id_type).data)
        file.flush()
        return np.asarray(np.memmap(file, id_type, "r")), counts


def _read_valid(options: TrainOptions, unit: str, report: Report) -> list[str]:
    if options.valid is None:
        return []
    most = _MOST_VALID_CHARACTERS
    if options.time:
        most = round(min(most, max(options.time, 20) * _VALID_CHARACTERS_PER_SECOND))
    texts, shortened = holdout.thinned(files.read_sequences(options.valid, options, unit), most)
    if not texts:
        raise CharlmError(f"{options.valid} is empty, or only whitespace. Give --valid a file with text in it.")
    if shortened:
        report(Note(f"Validation uses a sample of {options.valid}, at most {most:,} characters, to bound its time."))
    return texts


def _notes(prepared: Prepared, options: TrainOptions) -> Iterable[str]:
    tokenizer = prepared.tokenizer
    if not prepared.valid:
        yield "Nothing could be held out for validation: the corpus is too small, or its sequences are all alike."
    size = tokenizer.size - (0 if tokenizer.kind == "sentencepiece" else 2)
    if options.vocab_size and size < options.vocab_size:
        yield f"The corpus gives a vocabulary of only {size:,}, below --vocab-size {options.vocab_size:,}."
    # A word seen only once shows how often new text will bring an unknown one.
    counts = prepared.counts
    unknown = (counts[UNK] + (counts[2:] == 1).sum()) / (len(prepared.tokens) - counts[EOS])
    if tokenizer.kind == "word" and unknown > 0.1:
        yield (
            f"{unknown:.0%} of this corpus's words are unknown or seen only once. "
            "--tokenizer char or --tokenizer sentencepiece will suit it better."
        )
