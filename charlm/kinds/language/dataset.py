"""From a stream of text to a memory-mapped file of token ids, in bounded memory."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charlm import limits
from charlm.arrays import Flags
from charlm.errors import CharlmError, OptionError
from charlm.kinds.language import split
from charlm.kinds.language.bases import choose_base
from charlm.kinds.language.config import CorpusFacts, StoredLanguageModel
from charlm.kinds.language.repeats import Repeats
from charlm.kinds.language.spool import Spool, Survey, Texts, as_release_2, lines_of, scratch_file
from charlm.layers.counts_reference import MATCH_LIMIT, Text
from charlm.layers.index import id_type
from charlm.storage.stored_model import checking, is_count
from charlm.text import overlaps, progress, tokenizers
from charlm.text.fingerprints import Fingerprints, Hashes, hashes_of
from charlm.text.labels import LabelCounts, refuse_forgetting
from charlm.text.tokenizers import EOS, UNK, Tokenizer
from charlm.text.tokenizers.word import joined_fields
from charlm.training.events import Note, Preparing, Report, ignore
from charlm.training.options import TrainOptions
from charlm.training.task import Dataset, PriorModel, Sources

_DEFAULT_TOKENIZER = "char"
_FEWEST_TO_HOLD_OUT = 10  # sequences of one label
_MOST_SEEN_SHARE = 0.25  # of a validation sequence
_CHUNKS_SHARE, _LEAKED_SHARE = 0.25, 0.02  # of the corpus's sequences, or of --valid's, that begin inside others
_MOST_VALID_CHARACTERS = 1_000_000
_VALID_CHARACTERS_PER_SECOND = 5000


@dataclass(kw_only=True)
class LanguageDataset(Dataset):
    stored_class, answers_keyword = StoredLanguageModel, "labels"
    own_flags = (
        *("tokenizer", "vocab_size", "pretokenized", "unit", "carry", "unwrap", "ngrams", "recall", "bptt"),
        *("label_column", "label_by_file", "strip", "weight_column", "drop_labels", "base"),
    )

    facts: CorpusFacts
    digest: str
    example: str  # one sequence as it was read
    tokenizer: Tokenizer
    tokens: Text  # the training side, each sequence followed by EOS
    counts: NDArray[np.int64]  # of each id in `tokens`
    repeats: Repeats
    labels: dict[str, int]  # the sequences of each, those of the model of --init included
    label_runs: list[tuple[int, str]]  # where each run of one label ends in `tokens`
    valid: list[Texts]
    kept_valid: Any
    fingerprints: Fingerprints | None
    in_old_tables: bool  # format 1 only: see `TableShape.has_counted`
    pretrained: StoredLanguageModel | None = None  # the pretrained base to start from, if any; never that of --init
    seconds_to_read: float = 0.0

    @classmethod
    def read(
        cls, sources: Sources, options: TrainOptions, earlier: PriorModel | None, report: Report
    ) -> "LanguageDataset":
        tokenizers.class_of(options.tokenizer or _DEFAULT_TOKENIZER).check_options(
            options.vocab_size, options.pretokenized
        )
        if options.unwrap and options.unit == "line":
            raise OptionError("--unwrap joins the lines of each paragraph, so it cannot go with --unit line.")
        options = replace(options, unit="paragraph") if options.unwrap else options
        known = list(earlier.stored.labels) if earlier else []
        known = [] if options.drop_labels else known
        if known and not (options.names_labels or sources.answers):
            raise CharlmError(
                "The model has labels, so its text needs them too. Add --label-by-file or --label-column."
            )
        if earlier and earlier.resuming and not earlier.stored.corpus.layout:
            options = as_release_2(options)
        began = time.monotonic()
        with scratch_file() as file, progress.noted() as reading_notes:
            labels = LabelCounts()
            spool = Spool(file, lines_of(sources, options, labels), report, options)
            if not spool.characters:
                raise CharlmError("The corpus is empty, or only whitespace. Give a file with text in it.")
            label_notes = labels.finish(known) if labels.counts else []
            corpus = _prepared(spool, options, earlier, report)
        for note in [*reading_notes.values(), *label_notes, *_notes(corpus, options)]:
            report(Note(note))
        return replace(corpus, seconds_to_read=time.monotonic() - began)

    @property
    def valid_texts(self) -> list[str]:
        return [text for batch in self.valid for text in batch.texts]


def _prepared(spool: Spool, options: TrainOptions, earlier: PriorModel | None, report: Report) -> LanguageDataset:
    before: StoredLanguageModel | None = earlier.stored if earlier else None
    resumed = before if earlier and earlier.resuming else None
    unit = options.unit or spool.likely_unit()
    survey = spool.survey(unit)
    facts = CorpusFacts(
        unit=unit,
        carry=unit == "paragraph" and spool.layout != "records" if options.carry is None else options.carry,
        sequences=survey.sequences.total(),
        characters=survey.characters,
        longest=survey.longest,
        unwrap=options.unwrap,
        strip=options.strip or "",
        weight_column=options.weight_column or "",
        layout=spool.layout,
    )
    known = before.labels if before else {}
    if not (resumed or options.drop_labels):
        refuse_forgetting([label for label in known if label not in survey.sequences])
    labels = Counter({label: count for label, count in known.items() if label in survey.sequences or resumed})
    labels.update({label: count for label, count in survey.sequences.items() if label})
    given = _kept_valid(earlier.valid) if earlier and earlier.valid else _read_valid(options, facts, labels, report)
    fingerprints = Fingerprints.sized_for(facts.sequences) if options.fingerprints and not resumed else None

    # One pass both splits the corpus and fills the fingerprints, because they use the same hashes.
    hashed = _hashed(spool, facts, survey, options.pretokenized, fingerprints)
    release = resumed.training.get("release") if resumed else None
    is_old_run = release in (split.FIRST_RELEASE, split.SECOND_RELEASE)
    division = split.nothing_held if given else split.choose(facts, hashed, release)
    if fingerprints:
        deque(hashed, maxlen=0)

    def held_out() -> list[str]:
        divide, batches = division(), given or spool.sequences(unit, "trying the bases")
        held = [text for texts, _ in batches for text in (texts if given else divide(texts)[1])]
        return held or next(spool.sequences(unit, "trying the bases")).texts

    pretrained = None if resumed else choose_base(options, facts.characters, facts.sequences, held_out)
    tokenizer = resumed.tokenizer if resumed else _learn_tokens(spool, facts, division, options, before or pretrained)
    tokens, counts, label_runs, held = _tokenize(spool.sequences(unit, "tokenizing"), division(), tokenizer)
    report(Preparing("finding copies", facts.characters, None))
    inherited = _inherited_text(before, bool(resumed)).astype(tokens.dtype, copy=False)
    valid = given or held
    if is_old_run:
        ids = _ids([] if release == split.FIRST_RELEASE else held, tokenizer)
        repeats = Repeats.of(tokens, ids, inherited, carry=facts.carry, is_given=False, count_once=True)
    else:
        valid, repeats = _find_repeats(tokens, valid, inherited, tokenizer, facts, bool(given), report)
        valid = _unseen(valid, repeats, tokenizer, None if resumed or given else before, facts, report)
    if given and not valid:
        report(Note("So a part of the corpus is held out instead."))
        return _prepared(spool, replace(options, valid=None), earlier, report)
    return LanguageDataset(
        facts=facts,
        digest=survey.digest,
        example=spool.example,
        tokenizer=tokenizer,
        tokens=tokens,
        counts=counts,
        repeats=repeats,
        labels=dict(labels),
        label_runs=label_runs,
        valid=valid,
        kept_valid=[list(batch) for batch in given] or None,
        fingerprints=fingerprints,
        pretrained=pretrained,
        in_old_tables=release == split.FIRST_RELEASE or _is_in_old_tables(spool, unit, before),
    )


def _ids(batches: list[Texts], tokenizer: Tokenizer) -> Text:
    return tokenizer.encode([text for batch in batches for text in batch.texts]).ids.astype(id_type(tokenizer.size))


def _find_repeats(
    tokens: Text,
    valid: list[Texts],
    inherited: Text,
    tokenizer: Tokenizer,
    facts: CorpusFacts,
    is_given: bool,
    report: Report,
) -> tuple[list[Texts], Repeats]:
    """The validation text, thinned if the corpus is overlapping chunks, and the corpus's duplicates."""
    ids, length = _ids(valid, tokenizer), overlaps.repeat_length(len(tokens) / facts.characters)
    if not overlaps.begins_inside(tokens, tokens, EOS, length, _CHUNKS_SHARE):
        repeats = Repeats.of(tokens, ids, inherited, carry=facts.carry, is_given=is_given, count_once=False)
        can_search = is_given and len(tokens) + len(inherited) <= limits.OVERLAPPING_TOKENS
        if can_search and overlaps.begins_inside(ids, tokens, EOS, length, _LEAKED_SHARE):
            repeats = replace(repeats, seen=Repeats.of_chunks(tokens, ids, inherited, length, is_given=True).seen)
        return valid, repeats
    report(Note("The sequences overlap, like chunks of one text. What they share is counted once."))
    repeats = Repeats.of_chunks(tokens, ids, inherited, length, is_given=is_given)
    # Each held-out chunk takes its text out of all the chunks that share it.
    if is_given or (stride := len(tokens) // repeats.distinct_tokens) < 2:
        return valid, repeats
    valid = [Texts(texts[:: min(stride, len(texts) // _FEWEST_TO_HOLD_OUT + 1)], label) for texts, label in valid]
    return valid, Repeats.of_chunks(tokens, _ids(valid, tokenizer), inherited, length, is_given=False)


def _unseen(
    valid: list[Texts],
    repeats: Repeats,
    tokenizer: Tokenizer,
    parent: StoredLanguageModel | None,
    facts: CorpusFacts,
    report: Report,
) -> list[Texts]:
    """The validation text, less what the corpus has or the model of --init (`parent`) has learnt."""
    if not (texts := [text for batch in valid for text in batch.texts]):
        return valid
    ends = tokenizer.encode(texts).ends
    starts = np.append(0, ends[:-1])
    is_seen: Flags = np.add.reduceat(repeats.seen, starts, dtype=np.int64) > _MOST_SEEN_SHARE * (ends - starts)
    if parent and not parent.architecture.counted_tokens and not _held_out_too(parent, facts, texts):
        if parent.fingerprints:
            is_seen |= parent.fingerprints.holds(map(tokenizer.canonical, texts))
        else:
            report(Note("The model given to --init has no fingerprints to tell whether it saw the held-out text."))
    if is_seen.any():
        source = "the model given to --init may have learnt them" if parent else "the model learns them too"
        report(Note(f"{is_seen.sum():,} of {len(texts):,} validation sequences are left out of the figure: {source}."))
    kept = iter(~is_seen)
    return [batch for texts, label in valid if (batch := Texts([text for text in texts if next(kept)], label)).texts]


def _held_out_too(parent: StoredLanguageModel, facts: CorpusFacts, texts: list[str]) -> bool:
    """Whether the model comes from this same corpus and split."""
    figures = parent.training.get("valid")
    same_size = isinstance(figures, dict) and figures.get("characters") == sum(map(len, texts)) + len(texts)
    return same_size and (parent.corpus.sequences, parent.corpus.characters) == (facts.sequences, facts.characters)


def _is_in_old_tables(spool: Spool, unit: str, before: StoredLanguageModel | None) -> bool:
    if not (before and (tables := before.architecture.old_tables)):
        return False
    texts = next(spool.sequences(unit, "checking")).texts
    return tables.has_counted(before.fingerprints, map(before.tokenizer.canonical, texts))


def _hashed(
    spool: Spool, facts: CorpusFacts, survey: Survey, pretokenized: bool, fingerprints: Fingerprints | None
) -> Iterator[tuple[list[str], Hashes]]:
    for texts, label in spool.sequences(facts.unit, "holding out"):
        hashes = hashes_of(map(joined_fields, texts) if pretokenized else texts)
        if fingerprints:
            fingerprints.add(hashes)
        # The largest hash is never drawn, so a rare label keeps all of its text.
        yield (
            texts,
            hashes | np.uint32(2**32 - 1) if label and survey.sequences[label] < _FEWEST_TO_HOLD_OUT else hashes,
        )


def _learn_tokens(
    spool: Spool, facts: CorpusFacts, division: split.Split, options: TrainOptions, parent: StoredLanguageModel | None
) -> Tokenizer:
    kind = options.tokenizer or _DEFAULT_TOKENIZER
    # Words or pieces taken from the held-out text would hide how often new text is unknown.
    divide = split.nothing_held() if tokenizers.class_of(kind).by_character else division()
    batches = filter(None, (divide(texts)[0] for texts, _ in spool.sequences(facts.unit, "learning tokens")))
    known = parent.tokenizer if parent else None
    return tokenizers.learn(kind, batches, facts.characters, options.vocab_size, options.pretokenized, known)


def _tokenize(
    batches: Iterable[Texts], divide: split.Divider, tokenizer: Tokenizer
) -> tuple[Text, NDArray[np.int64], list[tuple[int, str]], list[Texts]]:
    """The ids to train on, mapped from a file; the count of each; the labels' runs; and the text that is held out."""
    counts, label_runs = np.zeros(tokenizer.size, np.int64), []
    held: dict[str | None, list[str]] = defaultdict(list)
    with scratch_file() as file:
        for texts, label in batches:
            kept, aside = divide(texts)
            held[label] += aside
            ids = tokenizer.encode(kept).ids
            for start in range(0, len(ids), 2**20):
                counts += np.bincount(ids[start : start + 2**20], minlength=tokenizer.size)
            file.write(ids.astype(id_type(tokenizer.size)).data)
            if label:
                label_runs.append((int(counts.sum()), label))
        file.flush()
        tokens = np.asarray(np.memmap(file, id_type(tokenizer.size), "r"))
    return tokens, counts, label_runs, [Texts(texts, label) for label, texts in held.items() if texts]


def _inherited_text(before: StoredLanguageModel | None, resuming: bool) -> Text:
    """What the model of --init had in its index."""
    if not (before and before.architecture.counted_tokens):
        return np.empty(0, np.uint8)
    text = before.tensors["counted_text"][MATCH_LIMIT:]
    size = before.training.get("inherited_tokens") if resuming else len(text)
    return text[: size if is_count(size) else 0]


def _read_valid(options: TrainOptions, facts: CorpusFacts, labels: Collection[str], report: Report) -> list[Texts]:
    if options.valid is None:
        return []
    if labels and not options.names_labels:
        raise OptionError("valid= needs label_column= or label_by_file=True, to say where its labels are.")
    most = _MOST_VALID_CHARACTERS
    if options.time:
        most = round(min(most, max(options.time, 20) * _VALID_CHARACTERS_PER_SECOND))
    with scratch_file() as file:
        passages = lines_of(Sources([options.valid]), replace(options, unit=facts.unit), LabelCounts())
        spool = Spool(file, passages, ignore, options)
        unit = spool.likely_unit() if facts.layout == "records" and not options.unit else facts.unit
        if not spool.characters:
            raise CharlmError(f"{options.valid} is empty, or only whitespace. Give --valid a file with text in it.")
        sizes: Counter[str | None] = Counter()
        for texts, label in spool.sequences(unit, "reading"):
            sizes[label] += sum(map(len, texts))
        if strange := [label for label in sizes if label and label not in labels]:
            raise CharlmError(
                f"{options.valid} has the label {strange[0][:40]!r}, which the corpus lacks. Remove its text."
            )
        valid = []
        for label, size in sizes.items():
            batches = (texts for texts, _ in spool.sequences(unit, "reading", only=[label]))
            valid.append(Texts(split.thinned(batches, math.ceil(most * size / sizes.total())), label))
    if sizes.total() > most:
        report(Note(f"Validation uses a sample of {options.valid}, at most {most:,} characters, to bound its time."))
    return valid


def _kept_valid(kept: Any) -> list[Texts]:
    """Format version 1 kept a plain list of texts."""
    with checking(Path("The resume file")):
        batches = [Texts(kept)] if isinstance(kept[0], str) else [Texts(*batch) for batch in kept]
        if not all(texts and all(text.encode() for text in texts) for texts, _ in batches):
            raise ValueError("the validation text is invalid")
    return batches


def _notes(corpus: LanguageDataset, options: TrainOptions) -> Iterable[str]:
    tokenizer = corpus.tokenizer
    if not corpus.valid:
        yield "Nothing could be held out for validation: the corpus is too small, or has too few lines that are new."
    if options.vocab_size and (size := tokenizer.vocab_size) < options.vocab_size:
        yield f"The corpus gives a vocabulary of only {size:,}, below --vocab-size {options.vocab_size:,}."
    # A word seen only once shows how often new text will bring an unknown one.
    counts = corpus.counts
    unknown = (counts[UNK] + (counts[2:] == 1).sum()) / (len(corpus.tokens) - counts[EOS])
    if tokenizer.implies_spaces and unknown > 0.1:
        yield (
            f"{unknown:.0%} of this corpus's words are unknown or seen only once. "
            "--tokenizer char or --tokenizer sentencepiece will suit it better. "
            "--vocab-size N lists the rare words too."
        )
