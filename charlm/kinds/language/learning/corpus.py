"""From a stream of text to a memory-mapped file of token ids, in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from charlm.errors import CharlmError
from charlm.kinds.language.learning import holdout
from charlm.kinds.language.learning.plan import LanguagePlan
from charlm.kinds.language.learning.spool import Spool, lines_of_files, lines_of_texts, scratch_file
from charlm.kinds.language.modelfile import CorpusFacts, ModelParts
from charlm.text import files, tokenizers
from charlm.text.fingerprints import Fingerprints, Hashes, hashes_of
from charlm.text.tokenizers import EOS, UNK, Tokenizer
from charlm.text.tokenizers.word import joined_fields
from charlm.training.events import Note, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Earlier, Examples, Sources, Task

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

_MOST_VALID_CHARACTERS = 1_000_000
_VALID_CHARACTERS_PER_SECOND = 5000


@dataclass(kw_only=True)
class Corpus(Examples):
    parts_class, plan_class, beside = ModelParts, LanguagePlan, "labels"
    own_flags = ("tokenizer", "vocab_size", "pretokenized", "unit", "carry", "unwrap", "ngrams", "recall", "bptt")

    facts: CorpusFacts
    digest: str
    tokenizer: Tokenizer
    tokens: NDArray[np.unsignedinteger]  # the training side, each sequence followed by EOS
    counts: NDArray[np.int64]  # of each id in `tokens`
    valid: list[str]
    fingerprints: Fingerprints | None
    kept_valid: list[str] | None

    @classmethod
    def read(cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report) -> "Corpus":
        tokenizers.class_of(options.tokenizer or "char").check_options(options.vocab_size, options.pretokenized)
        for note in filter(None, (files.column_note(path, options) for path in sources.paths)):
            report(Note(note))
        lines = lines_of_files(sources.paths, options) if sources.texts is None else lines_of_texts(sources.texts)
        return prepare(lines, options, report, earlier)

    def start(
        self, options: TrainOptions, seed: int, base: ModelParts | None, ranks: "Ranks", report: Report
    ) -> tuple[LanguagePlan, ModelParts]:
        from charlm.kinds.language.learning.task import first_model

        return first_model(self, options, seed, base, ranks, report)

    def task(self, plan: LanguagePlan, parts: ModelParts, cursor: Cursor, ranks: "Ranks", threads: int) -> Task:
        from charlm.kinds.language.learning.task import LanguageTask

        return LanguageTask(self, plan, parts, cursor, ranks, threads)


def prepare(
    lines: Iterable[list[str]], options: TrainOptions, report: Report, earlier: Earlier | None = None
) -> Corpus:
    resuming = bool(earlier and earlier.resuming)
    with scratch_file() as text_file:
        spool = Spool(text_file, lines, report)
        if not spool.characters:
            raise CharlmError("The corpus is empty, or only whitespace. Give a file with text in it.")
        unit = options.unit or spool.likely_unit()
        sequences, longest, digest = spool.survey(unit)
        carry = unit == "paragraph" if options.carry is None else options.carry
        facts = CorpusFacts(unit=unit, carry=carry, sequences=sequences, characters=spool.characters, longest=longest)
        valid = (earlier and earlier.valid) or _read_valid(options, unit, report)

        fingerprints = Fingerprints.sized_for(sequences) if options.fingerprints and not resuming else None
        split = _hold_out(spool, facts, options.pretokenized, fingerprints, wanted=not valid)
        tokenizer = earlier.parts.tokenizer if earlier else None
        if tokenizer is None or not resuming:
            kind, size = options.tokenizer or "char", options.vocab_size
            batches = spool.sequences(unit, "learning tokens")
            # Words or pieces taken from the held-out text would hide how often new text is unknown.
            batches = batches if kind == "char" else filter(None, split.rest(batches))
            tokenizer = tokenizers.learn(kind, batches, facts.characters, size, options.pretokenized, tokenizer)
        tokens, counts = _tokenize(split.rest(spool.sequences(unit, "tokenizing")), tokenizer)
    prepared = Corpus(
        facts=facts,
        digest=digest,
        tokenizer=tokenizer,
        tokens=tokens,
        counts=counts,
        valid=valid or split.held,
        fingerprints=fingerprints,
        kept_valid=valid or None,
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


def _notes(prepared: Corpus, options: TrainOptions) -> Iterable[str]:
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
