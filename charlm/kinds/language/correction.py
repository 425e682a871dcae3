"""Noisy-channel correction: a beam search for the text that is likeliest to have been typed as the source.

A hypothesis scores the model's log probability of its text, less the costs of `channel.py`. Those that have read the
same part of the source compete in one stack, and go through the network as one batch.
"""

import math
import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from charlm import limits
from charlm.arrays import Doubles
from charlm.errors import CharlmError, OptionError
from charlm.kinds.language.channel import LONGEST_SPAN, Channel, LinePrices, differences, fold, has_accent, is_letter
from charlm.kinds.language.completion import WORD, WORD_BOUNDARY, Completer, last_word
from charlm.kinds.language.lexicon import lexicon_of
from charlm.kinds.language.likelihood import Predicted, carried_log_probs, predict_after
from charlm.kinds.language.network import LanguageNetwork, NetworkState
from charlm.kinds.language.options import CorrectOptions
from charlm.kinds.language.prefill import Position
from charlm.kinds.language.results import Corrected, Edit
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.scoring import label_log_probs
from charlm.text.tokenizers import EOS


class _Beam(NamedTuple):
    width: int
    margin: float  # a hypothesis this many nats behind the best is dropped
    surprisal: float = math.inf  # of the typed character at this place, where characters are tokens


_BEAM_OF_WORDS = _Beam(8, 12.0)
_WIDE, _NARROW = 48, 8  # the widths of a beam of characters. Only spelling has enough candidates for a wide one
_WIDE_SHARE, _FEWEST_WIDE = 0.25, 10  # of the places in a line
_AHEAD = 4  # the surprisal of so many typed characters is the margin before them
_LEAST_MARGIN, _MOST_MARGIN = 6.0, 14.0
_SECOND_TYPO = 7.0  # added for each further typo in one word
_MOST_SURPRISAL = 8.0  # above the log of the vocabulary's size: a rare letter is no proof of a typo
_UNIMPLIED_SPACE = 50.0  # a word model's last resort, for text that its tokens cannot write
_SPARSE_SHARE = 0.25  # the missing spaces of a sparse line, over those that it has
_LINES_AT_ONCE = 64
_NEEDED = {"spelling": "letters", "spaces": "spaces", "case": "capital letters", "accents": "accented letters"}
_TWO_WORDS = re.compile(r"\s*\S*\s*\S*\s?")  # no token stands for more


_Changes: TypeAlias = "tuple[_Changes, Edit] | None"  # a linked list: the earlier changes, and the last


class _Hypothesis(NamedTuple):
    score: float
    tail: str  # the end of its text
    state: NetworkState  # its `row` of this reads `tokens`, of which only the first is in `score` yet
    row: int
    tokens: tuple[int, ...]
    end: int  # in the line
    changes: _Changes
    typos: int  # in its last word


class _Step(NamedTuple):
    """What the network made of a beam."""

    state: NetworkState
    first_row: int
    scores: Doubles  # [hypotheses, V]: after each next token


_Result = TypeVar("_Result")
_Steps: TypeAlias = Generator[list[_Hypothesis], _Step, _Result]  # a search, which pauses for the network


class Corrector:
    def __init__(self, runtime: Runtime, completer: Completer) -> None:
        self._runtime, self._tokenizer, self.endings = runtime, runtime.tokenizer, completer.endings
        self.channel, self.lexicon = Channel(runtime.tokenizer, completer.texts), lexicon_of(runtime)
        alphabet = "".join(self._tokenizer.alphabet)
        self._possible = {
            "spelling": bool(self.channel.letters),
            "spaces": " " in alphabet,
            "case": alphabet != alphabet.lower(),
            "accents": any(has_accent(each) and is_letter(each) for each in alphabet),
        }

    def check(self, options: CorrectOptions) -> None:
        self._runtime.start(options.label)
        if fix := next((fix for fix in options.fix if not self._possible[fix]), None):
            others = ",".join(filter(self._possible.get, self._possible))
            advice = f"Use --fix {others}, or train on text with them." if others else "Train on text with them."
            raise OptionError(f"This model knows no {_NEEDED[fix]}, so it cannot fix {fix}. {advice}")

    def correct(self, sources: Sequence[str], options: CorrectOptions) -> Iterator[Corrected]:
        """Correct each line of some clean texts by itself. Many lines share each call of the network."""
        for first in range(0, len(sources), _LINES_AT_ONCE):
            batch = sources[first : first + _LINES_AT_ONCE]
            edits: list[list[Edit]] = [[] for _ in batch]
            pairs = zip(batch, edits, strict=True)
            searches = (self._edit(text, places, own, options) for text, own in pairs for places in self._lines(text))
            while some := list(islice(searches, _LINES_AT_ONCE)):
                self._run(some, options.thread_count)
            yield from map(_corrected, batch, edits)

    def _run(self, searches: list[_Steps[None]], threads: int) -> None:
        """Take the searches to their ends, side by side."""
        beams = {search: next(search) for search in searches}
        while beams:
            rows = [each for beam in beams.values() for each in beam]
            state, log_probs = _predict(self._runtime.network, rows, threads)
            np.maximum(log_probs, -_MOST_SURPRISAL - math.log(self._tokenizer.size), out=log_probs)
            scores, first = log_probs + np.array([each.score for each in rows])[:, None], 0
            for search, beam in list(beams.items()):
                try:
                    beams[search] = search.send(_Step(state, first, scores[first : first + len(beam)]))
                except StopIteration:
                    del beams[search]
                first += len(beam)

    def _lines(self, source: str) -> Iterator[list[int]]:
        """The places of the characters that the model reads: all but --strip's matches and extra whitespace."""
        if len(source) > limits.PROMPT_CHARACTERS:
            raise CharlmError(f"The text is over the limit of {limits.PROMPT_CHARACTERS:,} characters. Split it.")
        pattern = self._runtime.stored.corpus.strip
        matches = re.finditer(pattern, source, re.MULTILINE) if pattern else ()
        stripped = {place for match in matches for place in range(*match.span())}
        for line in re.finditer(".+", source):
            shown = [place for place in range(*line.span()) if place not in stripped]
            words = re.finditer(r"\S+(?:\s(?=\s*\S))?", "".join(source[place] for place in shown))
            if places := [place for word in words for place in shown[word.start() : word.end()]]:
                yield places

    def _edit(self, source: str, places: list[int], edits: list[Edit], options: CorrectOptions) -> _Steps[None]:
        """Search one line, and add its edits, of one character each, to `edits`."""
        runtime, label, line = self._runtime, options.label, "".join(source[place] for place in places)
        line = re.sub(r"\s", lambda space: space[0] if space[0] in self._tokenizer.alphabet else " ", line)
        if label is None and runtime.stored.labels:
            label = list(runtime.stored.labels)[label_log_probs(runtime, [line], 1).argmax()]
        beams = self._beams(line, start := runtime.start(label).before, _WIDE if "spelling" in options.fix else _NARROW)
        for is_sparse in True, False:
            prices = LinePrices(line, options.fix, self.channel.letters, self.lexicon, is_sparse)
            changes = yield from _Search(self, beams, prices).run(start)
            # A line that turns out to lack few spaces was typed with care, so each of those needs better evidence.
            added = sum(change.text.count(" ") > line.count(" ", change.start, change.end) for change in changes)
            if "spaces" not in options.fix or not 0 <= added - 1 < _SPARSE_SHARE * line.count(" "):
                break
        keeps_case, line_case = "case" not in options.fix, (line.islower(), line.isupper())
        for change in changes:
            for offset, old, new in differences(line[change.start : change.end], change.text, keeps_case):
                at = change.start + offset
                place = places[at] if at < len(places) else places[-1] + 1
                edits.append(Edit(place, place + len(old), _cased_like(old, new, *line_case) if keeps_case else new))

    def _beams(self, line: str, start: NetworkState, widest: int) -> list[_Beam]:
        """Each place's beam. A hypothesis can make up only as much as the typed text is about to lose."""
        if not self._tokenizer.by_character:
            return [_BEAM_OF_WORDS] * (len(line) + 1)
        log_probs, _ = carried_log_probs(self._runtime.network, self._tokenizer.encode([line]).ids, start, 1)
        surprisals = -log_probs[:, 0]
        surprisals[-1] = min(surprisals[-1], surprisals.mean())  # a line may be a fragment
        losses = np.convolve(surprisals, np.ones(_AHEAD))[_AHEAD - 1 :]
        for word in WORD.finditer(line):
            losses[word.start() : word.end() + 1] += self.lexicon.penalty(word[0]) if self.lexicon else 0
        widths = np.full(len(losses), _NARROW)
        widths[np.argsort(-losses)[: max(_FEWEST_WIDE, round(_WIDE_SHARE * len(line)))]] = widest
        return list(map(_Beam, widths.tolist(), losses.clip(_LEAST_MARGIN, _MOST_MARGIN).tolist(), surprisals.tolist()))


class _Search:
    """Stack decoding of one line."""

    def __init__(self, corrector: Corrector, beams: list[_Beam], prices: LinePrices) -> None:
        self._line, self._beams, self._prices, self._tokenizer = prices.line, beams, prices, corrector.channel.tokenizer
        self._channel, self._lexicon, self._endings = corrector.channel, corrector.lexicon, corrector.endings
        self._stacks: dict[int, list[_Hypothesis]] = defaultdict(list)
        self._best = [0.0] + [-math.inf] * len(beams)  # the best score at each place, and last that of a finished text
        self._winner: _Changes = None

    def run(self, start: NetworkState) -> _Steps[list[Edit]]:
        """The changes of the best hypothesis, in order."""
        line, stacks = self._line, self._stacks
        stacks[0].append(_Hypothesis(0.0, "", start, 0, (EOS,), 0, None, 0))
        for place, (width, margin, _) in enumerate(self._beams):
            last = cast(re.Match[str], _TWO_WORDS.match(line, place, place + self._channel.longest_span)).end()
            ends = [*range(place + 1, last + 1), place]
            # An insertion, and a candidate of several tokens, come back to this stack for another round.
            while place in stacks and (beam := self._pruned(place, width, margin)):
                step = yield beam
                self._settle(beam, step, place)
                for end in ends:
                    self._extend(beam, step, place, end)
                ends = [end for end in ends if end > place]
        changes = []
        while self._winner:
            self._winner, change = self._winner
            changes.append(change)
        return changes[::-1]

    def _settle(self, beam: list[_Hypothesis], step: _Step, place: int) -> None:
        """Move on the hypotheses that have more tokens to read and, at the end of the line, finish the others."""
        for row, each in enumerate(beam):
            if rest := each.tokens[1:]:
                score = step.scores.item(row, rest[0])
                moved = each._replace(score=score, state=step.state, row=step.first_row + row, tokens=rest)
                self._stacks[place if rest[1:] else each.end].append(moved)
                step.scores[row] = -math.inf
            elif place == len(self._line):
                score = np.logaddexp.reduce(step.scores[row, self._endings("word", self._ends_in_word(each))])
                if (score := score - self._penalty(each.tail, each.typos, place)) > self._best[-1]:
                    self._best[-1], self._winner = score, each.changes

    def _extend(self, beam: list[_Hypothesis], step: _Step, place: int, end: int) -> None:
        """Add to the stacks the best ways for the beam to read one span."""
        span, best, (width, margin, _) = self._line[place:end], self._best, self._beams[end]
        # Where nothing has arrived yet, the best score is foreseen from the place before.
        floor = max(best[end], best[end - 1] - self._beams[end - 1].surprisal if span[1:] else -math.inf) - margin
        candidates = self._channel.candidates(span, self._prices.of(place, end))
        if not candidates or beam[0].score - candidates.least_cost <= floor:
            return
        totals = step.scores.take(candidates.first_tokens, axis=1) - candidates.costs
        if self._tokenizer.implies_spaces:
            after_word = np.array([[self._ends_in_word(each)] for each in beam])
            totals -= _UNIMPLIED_SPACE * (candidates.after_word + after_word == 1)
        for index in totals.argsort(axis=None)[: -width - 1 : -1].tolist():
            if (score := totals.item(index)) <= floor:
                break
            row, column = divmod(index, len(candidates.each))
            before, (text, tokens, typos, _) = beam[row], candidates.each[column]
            if text != span:
                score -= self._prices.in_context(before.tail, place, span, text) + _SECOND_TYPO * typos * before.typos
            if WORD_BOUNDARY.match(text):
                score -= self._penalty(before.tail, before.typos + typos, place)
            else:
                typos += before.typos
            tail = (before.tail + text)[-LONGEST_SPAN:]
            changes = before.changes if text == span else (before.changes, Edit(place, end, text))
            hypothesis = _Hypothesis(score, tail, step.state, step.first_row + row, tokens, end, changes, typos)
            self._stacks[place if tokens[1:] else end].append(hypothesis)
            if score > best[end] and not (tokens[1:] or typos):  # those have more to pay
                best[end], floor = score, max(floor, score - margin)

    def _pruned(self, place: int, width: int, margin: float) -> list[_Hypothesis]:
        """Take a stack's best hypotheses. Of those that end alike, only the best goes on (recombination)."""
        stack = sorted(self._stacks.pop(place), key=attrgetter("score"), reverse=True)
        # A score only falls, so one from further on is a bar for the hypotheses here.
        here, *ahead = self._best[place : place + self._channel.longest_span + 1]
        floor = max(min(stack[0].score, here), *ahead) - margin
        distinct: dict[tuple[str, int], _Hypothesis] = {}
        for each in stack:
            if each.score < floor or len(distinct) == width:
                break
            distinct.setdefault((each.tail, len(each.tokens)), each)
        return list(distinct.values())

    def _ends_in_word(self, hypothesis: _Hypothesis) -> bool:
        return bool(hypothesis.tail) and self._tokenizer.is_word(hypothesis.tail[-1])

    def _penalty(self, tail: str, typos: int, place: int) -> float:
        """The lexicon's, for the word that a text ends in."""
        if not (self._lexicon and (word := last_word(tail).rstrip("'’"))):
            return 0.0
        if "spelling" in self._prices.fix:
            is_typed = not typos and word in self._line[max(0, place - LONGEST_SPAN) : place]
            return self._lexicon.penalty(word, is_respelt=typos > 0, may_be_name=is_typed)
        # Where letters cannot change, a full penalty would only cut rare words into common ones.
        return self._lexicon.penalty(word) / (2 if "spaces" in self._prices.fix else 1)


def _predict(network: LanguageNetwork, hypotheses: list[_Hypothesis], threads: int) -> Predicted:
    """Read the next token of each hypothesis, in one batch."""
    by_state = defaultdict(list)
    for index, each in enumerate(hypotheses):
        by_state[id(each.state)].append(index)
    parts = [hypotheses[own[0]].state.select(np.array([hypotheses[at].row for at in own])) for own in by_state.values()]
    if len(hypotheses) == 1:
        return Position(parts[0], hypotheses[0].tokens[0], np.zeros(1)).predict(network)  # quicker for a single row
    state = NetworkState.join(parts).select(np.argsort([*chain(*by_state.values())])) if parts[1:] else parts[0]
    return predict_after(network, np.array([each.tokens[0] for each in hypotheses]), state, threads)


def _corrected(source: str, steps: list[Edit]) -> Corrected:
    """Apply edits of one character, and merge those that touch."""
    edits: list[Edit] = []
    text, done = list[str](), 0
    for step in sorted(steps, key=attrgetter("start")):
        text += source[done : step.start], step.text
        if edits and done == step.start:
            edits[-1] = Edit(edits[-1].start, step.end, edits[-1].text + step.text)
        else:
            edits.append(step)
        done = step.end
    return Corrected(source, "".join(text) + source[done:], edits)


def _cased_like(old: str, new: str, in_lower_case: bool, in_upper_case: bool) -> str:
    """`new`, in the case of its line or of the letter that it replaces. In mixed case, a typo may hide a capital."""
    if in_upper_case or old.isupper():
        return new.upper()
    return new.lower() if in_lower_case or fold(old) == fold(new) else new
