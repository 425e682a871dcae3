"""The public translator."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, overload

import numpy as np
import regex

from charlm import limits
from charlm.errors import CharlmError, OptionError
from charlm.kinds.inspection import Inspection, check_length
from charlm.kinds.supervised.model import EvaluateOptions, Evaluation, Example, SupervisedModel, in_runs
from charlm.kinds.translator.beam_search import BeamResult, beam_search
from charlm.kinds.translator.config import STRETCH_MARGIN, StoredTranslator
from charlm.kinds.translator.network import TranslatorNetwork
from charlm.options import ThreadOptions, option, takes
from charlm.text.cleaning import clean, clean_all
from charlm.text.files import STDIN, Reading, joined_lines
from charlm.text.pairs import length_fault, listed_pairs, read_lexicon, read_pairs
from charlm.text.tokenizers import EOS
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.keywords import TranslateKeywords

_BATCH_CHARACTERS = 2**15
_BATCH_FLOATS = 2**20
_OTHER_UNSPACED_SCRIPTS = r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_ROOM = 1.5  # the default length limit, as a multiple of what the training pairs' length ratios predict
_LONGEST_OUTPUT = 2 * limits.SOURCE_CHARACTERS


@dataclass(frozen=True, kw_only=True)
class TranslateOptions(ThreadOptions):
    beam: int = option(
        4,
        "The beam width: hypotheses kept at each step of beam search. It is raised to the number of outputs.",
        least=1,
        most=limits.BEAM,
    )
    n: int = option(1, "Outputs to give for each source: the n-best list.", flags=("-n",), least=1, most=limits.BEAM)
    max_length: int | None = option(
        None,
        "The most characters in an output. Default: in proportion to its source.",
        metavar="CHARS",
        least=1,
        most=_LONGEST_OUTPUT,
    )
    lexicon: Path | None = option(None, "A dictionary of pairs. A source in it gets its own targets.", metavar="FILE")
    lexicon_columns: str | None = option(
        None, "The lexicon's columns, if it is a wider table: SOURCE,TARGET or SOURCE,TARGET,FEATURES.", metavar="NAME"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if str(self.lexicon) == STDIN:
            raise OptionError("Give --lexicon a file, because stdin is for the sources.")
        if self.lexicon_columns is not None and not (self.lexicon and self.lexicon_columns.count(",") in (1, 2)):
            raise OptionError("--lexicon-columns takes SOURCE,TARGET, and needs --lexicon FILE.")


class Hypothesis(NamedTuple):
    """One output of beam search. `score` is its log probability, in nats."""

    text: str
    score: float


@dataclass(frozen=True, slots=True)
class Translation:
    id: int
    source: str
    text: str | None  # None for a source of which the model knows nothing
    finish: str  # "eos", "length" if `text` was cut, "lexicon" if it was looked up, or "unknown" if there is none
    log_prob: float | None
    hyps: list[Hypothesis]  # the best first

    def as_json(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("id", "source", "text", "finish", "log_prob")}
        return own | {"hyps": [each._asdict() for each in self.hyps]}


class Lexicon:
    """Sources whose targets are known. One is also found with `_` for its spaces, as --format lexicon writes it."""

    def __init__(self, entries: dict[str, dict[str, float]], ignore_case: bool) -> None:
        self._entries = entries
        self._folded = {source.casefold(): entries[source] for source in reversed(entries) if ignore_case}

    def find(self, text: str, most: int = 1) -> list[Hypothesis]:
        source = _as_source(text)
        joined = "_".join(source.split())
        exact = self._entries.get(source) or self._entries.get(joined)
        targets = exact or self._folded.get(source.casefold()) or self._folded.get(joined.casefold(), {})
        return [Hypothesis(*each) for each in islice(targets.items(), most)]


class Translator(SupervisedModel[StoredTranslator]):
    """A sequence-to-sequence (seq2seq) model, as for transliteration, G2P or inflection."""

    stored_class = StoredTranslator
    command = 'translate "a source"'
    answers_keyword = "targets"
    reading_flags = ("target_column", "target_file", "feature_column")

    def __init__(self, stored: StoredTranslator) -> None:
        super().__init__(stored)
        self._network = TranslatorNetwork(stored)

    @overload
    def translate(self, text: str, **options: Unpack["TranslateKeywords"]) -> Translation: ...  # type: ignore[overload-overlap]
    @overload
    def translate(self, text: Iterable[str], **options: Unpack["TranslateKeywords"]) -> list[Translation]: ...
    @takes(TranslateOptions)
    def translate(
        self, text: str | Iterable[str], **options: Unpack["TranslateKeywords"]
    ) -> Translation | list[Translation]:
        """The likeliest output for a source text, by beam search. Several texts give a list.

        Example:
            translator.translate("seoul", n=3).hyps
        """
        settings = TranslateOptions.from_keywords(options)
        texts = [clean(text)] if isinstance(text, str) else clean_all(text)
        runs = self.translated(texts, settings, self.lexicon_of(settings, Reading()))
        results = [result for run in runs for result in run]
        return results[0] if isinstance(text, str) else results

    def lexicon_of(self, options: TranslateOptions, reading: Reading) -> Lexicon:
        """That of --lexicon, or an empty one. Letter case counts only if the model's own sources had both cases."""
        if options.lexicon is None:
            return Lexicon({}, False)
        source = self.stored.source
        letters = {each for piece in source.tokenizer.pieces for each in piece.decode(errors="ignore")}
        is_cased = any(map(str.isupper, letters)) and any(map(str.islower, letters))
        columns = options.lexicon_columns.split(",") if options.lexicon_columns else []
        return Lexicon(read_lexicon(options.lexicon, reading, columns, bool(source.features)), not is_cased)

    def translated(
        self, texts: Iterable[str], options: TranslateOptions, lexicon: Lexicon, first_id: int = 1
    ) -> Iterator[list[Translation]]:
        """The results for clean texts, in batches of bounded size. All before a text that is refused are given."""
        for run in in_runs(texts, _BATCH_CHARACTERS, lambda text: len(text) * options.n):
            sources = list(takewhile(lambda source: not self._fault_in(source), map(_as_source, run)))
            listed = [lexicon.find(source, options.n) for source in sources]
            pairs = zip(sources, listed, strict=True)
            searched = ["" if own or self.stored.source.is_unknown(source) else source for source, own in pairs]
            rooms = [options.max_length or self._room(source) for source in searched]
            results = []
            for at, found in enumerate(self._search(searched, rooms, options)):
                result = self._result(first_id + at, run[at], found, rooms[at], options.n)
                if hyps := listed[at]:
                    result = replace(result, text=hyps[0].text, finish="lexicon", log_prob=hyps[0].score, hyps=hyps)
                elif searched[at] != sources[at]:
                    result = replace(result, text=None, finish="unknown", log_prob=None)
                results.append(result)
            yield results
            first_id += len(sources)
            if len(sources) < len(run):
                raise CharlmError(f"Text {first_id:,}: {self._fault_in(_as_source(run[len(sources)]))}")

    def inspect(self, text: str) -> Inspection:
        """The encoder's states at each token of a source, and the decoder's attention for its best output.

        Example:
            translator.inspect("seoul").attention
        """
        source, stored, network = _as_source(clean(text)), self.stored, self._network
        check_length(len(source))
        if fault := self._fault_in(source):
            raise CharlmError(f"The text cannot be translated: {fault}")
        ids, _ = stored.source.encode([source])
        output = self._search([source], [self._room(source)], TranslateOptions())[0][0].ids
        memory, state = network.encode(ids[None])
        attention = []
        for token in [EOS, *output]:
            _, state, shares = network.step(memory, np.array([[token]]), state)
            attention += [] if shares is None else [shares[0, 0]]
        return Inspection(
            tokens=[stored.source.label(token) for token in ids.tolist()],
            layers=network.encoder.trace(network.source_vectors[ids]),
            output_tokens=[stored.target.tokenizer.label(token) for token in [*output, EOS]],
            source=source,
            output=stored.target.decode(output),
            attention=np.array(attention) if attention else None,
        )

    def facts(self) -> dict[str, Any]:
        facts, sides = super().facts(), {"source": self.stored.source, "target": self.stored.target}
        facts["architecture"]["attention"] = self.stored.attention
        facts |= {"features": list(self.stored.source.features)} if self.stored.source.features else {}
        return facts | {name: {"tokens": side.name, "vocabulary": side.tokenizer.size} for name, side in sides.items()}

    @staticmethod
    def read_examples(sources: Sources, reading: Any) -> Iterator[list[Example]]:
        if sources.texts is None:
            return read_pairs(sources.paths, reading)
        return in_runs(listed_pairs(sources.texts, sources.answers["targets"]), _BATCH_CHARACTERS)

    def measure(self, batches: Iterable[list[Example]], options: EvaluateOptions) -> Evaluation:
        import sacrebleu

        answers = answers_by_source(pair for batch in batches for pair in batch)
        outputs = [result.text or "" for result in self.translate(list(answers), threads=options.threads)]
        most = max(map(len, answers.values()))
        references: Any = [
            [each[rank] if rank < len(each) else None for each in answers.values()] for rank in range(most)
        ]
        # Without effective_order, targets of under four words would have no 4-gram, and so a BLEU of 0.
        metrics = (
            sacrebleu.CHRF(),
            sacrebleu.BLEU(force=True, effective_order=True, tokenize=_bleu_tokens(references[0])),
        )
        chrf, bleu = (min(metric.corpus_score(outputs, references).score, 100.0) for metric in metrics)
        return replace(self.errors(outputs, answers.values()), chrf=chrf, bleu=bleu)

    def errors(self, outputs: Sequence[str], answers: Iterable[Sequence[str]]) -> Evaluation:
        """The accuracy and the character error rate, of each output against the nearest of its answers."""
        from rapidfuzz.distance import Levenshtein

        canonical = self.stored.target.tokenizer.canonical
        nearest = [
            min((Levenshtein.distance(output, answer), len(answer)) for answer in map(canonical, right))
            for output, right in zip(outputs, answers, strict=True)
        ]
        edits, characters = np.array(nearest).T
        accuracy, cer = 100 * float(np.mean(edits == 0)), 100 * float(edits.sum() / characters.sum())
        return Evaluation(examples=len(outputs), accuracy=accuracy, cer=cer)

    def check_reading(self, reading: Any) -> None:
        if reading.feature_column is not None and not self.stored.source.features:
            raise OptionError("This translator was trained with no features. Leave --feature-column out.")

    def _fault_in(self, source: str) -> str | None:
        if source and self.stored.source.features and "\t" not in source:
            return (
                f"the model needs features, such as {self.stored.source.features[0]!r:.40}. Name their column with "
                "--feature-column, or write them after the source and a tab."
            )
        return length_fault(source, "source")

    def _room(self, source: str) -> int:
        return min(_LONGEST_OUTPUT, round(_ROOM * self.stored.stretch * (len(source) + STRETCH_MARGIN)))

    def _search(
        self, sources: Sequence[str], rooms: Sequence[int], options: TranslateOptions
    ) -> list[list[BeamResult]]:
        """An empty source has the empty output alone."""
        stored, beam = self.stored, max(options.beam, options.n)
        ids, lengths = stored.source.encode(sources)
        starts, found = lengths.cumsum() - lengths, [[BeamResult(0.0, [])] for _ in sources]
        room = np.array(rooms, np.int64) + stored.target.tokenizer.implies_spaces  # the first symbol has no space
        for length in np.unique(lengths[lengths > 1]).tolist():
            alike = np.flatnonzero(lengths == length)
            floats = beam * (stored.target.tokenizer.size + length) + (beam + length) * stored.architecture.width
            for run in np.array_split(alike, min(len(alike), len(alike) * floats // _BATCH_FLOATS + 1)):
                grid = ids[starts[run, None] + np.arange(length)]
                widths, threads = stored.target.widths, options.thread_count
                outputs = beam_search(self._network, grid, room[run], widths, beam, options.n, threads)
                for place, own in zip(run.tolist(), outputs, strict=True):
                    found[place] = own
        return found

    def _result(self, number: int, source: str, found: list[BeamResult], room: int, wanted: int) -> Translation:
        scores: dict[str, float] = {}
        for each in found:
            if len(scores) < wanted:
                scores.setdefault(self.stored.target.decode(each.ids)[:room], each.log_prob)
        hyps = [Hypothesis(*each) for each in scores.items()]
        return Translation(number, source, hyps[0].text, found[0].finish, hyps[0].score, hyps)


def answers_by_source(pairs: Iterable[Example]) -> dict[str, list[str]]:
    answers: dict[str, dict[str, None]] = defaultdict(dict)
    for source, target in pairs:
        answers[source][target] = None
    return {source: list(targets) for source, targets in answers.items()}


def _as_source(text: str) -> str:
    """Normalise a source as in training."""
    return joined_lines(text).strip()


def _bleu_tokens(targets: Sequence[str]) -> str:
    """The name of sacreBLEU's tokenizer for these targets. Its default needs spaces between words."""
    sample = "".join(targets[:: len(targets) // 1000 + 1])
    chinese, others = (len(regex.findall(script, sample)) for script in (r"\p{Han}", _OTHER_UNSPACED_SCRIPTS))
    return "13a" if 4 * (chinese + others) < len(sample) else "zh" if chinese > 10 * others else "char"
