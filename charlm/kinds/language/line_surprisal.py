"""How surprising each character of a line is, read alone and as if new; and the sample of lines that calibrates it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from charlm.arrays import Ids
from charlm.errors import CharlmError
from charlm.kinds.language.calibration import Calibration, Surprisals
from charlm.kinds.language.leave_one_out import index_entries
from charlm.kinds.language.likelihood import log_probs_with_hidden
from charlm.kinds.language.runtime import Runtime
from charlm.layers.counts_reference import Text
from charlm.text.tokenizers import EOS, UNK, Encoded, Tokenizer, Tokens

_SPELLING_NATS = 2.5  # what a character of an unknown word is expected to cost
_BLOCKS, _BLOCK_TOKENS = 128, 2**14  # a sample is drawn from this much of a corpus
_FEWEST_LINES = 20  # that can calibrate a model
_FEWEST_DRAWN, _MOST_DRAWN = 40, 4000  # lines
_LONGEST_LINE = 2048  # a sample cuts longer ones
_MOST_DISTINCT = 0.25  # of the lines of a corpus that held none out
_OVERFIT_POWER = 2.5  # a line's oddest part is learnt better than the rest: 10% less surprisal is 25% less excess


class Line(NamedTuple):
    """A line of a sample."""

    ids: Tokens  # with its EOS
    unknown: list[str]
    label: int


def measure(runtime: Runtime, encoded: Encoded, threads: int, labels: Ids | None = None) -> list[Surprisals]:
    """Each line is read from the start that suits it best: under any label, and as any line of a paragraph."""
    tokenizer, ids, ends = runtime.tokenizer, encoded.ids, encoded.ends
    sizes, ending = np.diff(ends, prepend=0), runtime.other_ending("line")
    hidden = index_entries(runtime, encoded)
    best, figures = np.full(len(ends), -np.inf), np.zeros((len(ids), 2))  # each token's log probability and entropy
    for label in range(len(runtime.stored.labels) or 1) if labels is None else [labels]:
        for opener in [EOS, ending] if ending else [EOS]:
            found = log_probs_with_hidden(runtime.network, ids, sizes, hidden, label, opener, threads, ending)
            totals = np.add.reduceat(found[:, 0], ends - sizes, dtype=np.float64)
            np.copyto(figures, found, where=(totals > best).repeat(sizes)[:, None])
            best = np.maximum(best, totals)
    spellings = [(tokenizer.spelling_log_prob(each), _SPELLING_NATS * len(each)) for each in encoded.unknown]
    figures[ids == UNK] += np.reshape(spellings, (-1, 2))

    # A token may be only part of a character, so its figures are shared among its bytes first.
    surfaces = [surface or b"\n" for surface in tokenizer.surfaces(encoded)]
    widths = np.fromiter(map(len, surfaces), np.int64)
    data = b"".join(surfaces).decode(errors="surrogateescape").encode(errors="replace")  # a sample may cut a character
    first_bytes = np.flatnonzero(np.frombuffer(data, np.uint8) & 0xC0 != 0x80)
    log_probs, entropy = np.add.reduceat((figures / widths[:, None]).repeat(widths, axis=0), first_bytes).T
    text, line_ends = data.decode(), first_bytes.searchsorted(widths.cumsum()[ends - 1]).tolist()
    if tokenizer.kind == "word":
        # An ID that happened to recur is in the vocabulary, yet it is as hard to foresee as an unknown one.
        is_digit = np.fromiter(map(str.isdigit, text), bool)
        entropy[is_digit] = entropy[is_digit].clip(min=_SPELLING_NATS)
    return [
        Surprisals(text[start:end], -log_probs[start:end], entropy[start:end], is_indexed)
        for (start, end), is_indexed in zip(pairwise([0, *line_ends]), (hidden[:, 1] > 0).tolist(), strict=True)
    ]


def calibrate(runtime: Runtime, lines: Sequence[Line], held_out: Sequence[Line], threads: int) -> Calibration | None:
    """None if the lines are too few."""
    if not _are_enough([line.ids for line in lines], bool(held_out)):
        return None
    count, lines = len(lines), [*lines, *held_out]
    encoded = Encoded(np.concatenate([line.ids for line in lines]), [text for line in lines for text in line.unknown])
    measured = measure(runtime, encoded, threads, np.array([line.label for line in lines]))
    return Calibration.fit(measured[:count], measured[count:])


def calibration_of(runtime: Runtime, threads: int) -> Calibration:
    """The model's own. An older file or an unfinished run has none, but its index may give one."""
    stored = runtime.stored
    if calibration := stored.calibrations.get(stored.mode) or _calibration_from_index(runtime, threads):
        return calibration
    if stored.corpus.sequences < _FEWEST_DRAWN or ("valid" in stored.training and not stored.training["valid"]):
        raise CharlmError(
            "This model cannot tell what is ordinary: its corpus is too small, or no text was held out. "
            "Train on more lines."
        )
    # Format 1 has learnt the lines that are held out now.
    start = " --init MODEL --epochs 1" if stored.format_version > 1 else ""
    raise CharlmError(
        "This model has no figures for ordinary lines, because its release is older or its run is unfinished. "
        f"Make one that has them: charlm train CORPUS{start} -o NEW.safetensors"
    )


def _calibration_from_index(runtime: Runtime, threads: int) -> Calibration | None:
    stored, valid = runtime.stored, runtime.stored.training.get("valid")
    text = stored.tensors.get("counted_text", np.empty(0, np.int32))
    tokens = most_tokens(stored.architecture.parameters) / (len(stored.labels) or 1)
    lines = [ids for _, ids in drawn_lines(text, stored.tokenizer, tokens)]
    # The index does not keep the spelling of unknown words.
    if not _are_enough(lines, bool(valid)) or UNK in (ids := np.concatenate(lines)):
        return None
    learnt, overfit = measure(runtime, Encoded(ids, []), threads), 0.0
    if isinstance(valid, dict) and isinstance(bits := valid.get("bits_per_char"), float):
        learnt_bits = np.concatenate([line.surprisal for line in learnt]).mean() / math.log(2)
        overfit = _OVERFIT_POWER * math.log(max(1, bits / max(learnt_bits, 1e-6)))
    calibration = Calibration.fit(learnt, [], overfit)
    # An index leaves out lines that are much like others, so there a log's common messages would seem rare.
    return None if calibration.is_templated else calibration


def _are_enough(lines: Sequence[Tokens], has_held_out: bool) -> bool:
    """Without held-out text, a corpus is learnt by heart. Its lines then stand for new ones only if they recur."""
    recur = len({ids.tobytes() for ids in lines}) <= _MOST_DISTINCT * len(lines)
    return len(lines) >= _FEWEST_LINES and (has_held_out or recur)


def most_tokens(parameters: int) -> float:
    """The size of sample that a model of this size reads in a few seconds."""
    return min(200_000, max(64_000, 6e10 / parameters))


def drawn_lines(text: Text, tokenizer: Tokenizer, tokens: float) -> list[tuple[int, Tokens]]:
    """About `tokens` tokens of lines, drawn at random with a fixed seed. Each comes with its place in `text`."""
    spans = [np.empty((0, 2), np.int64)]
    for first in range(0, len(text), max(_BLOCK_TOKENS, len(text) // _BLOCKS)):
        # A block has the lines that follow its line ends. The last of them may run on for as long again.
        borders = np.flatnonzero(np.isin(text[first : first + 2 * _BLOCK_TOKENS], [EOS, tokenizer.newline or EOS]))
        if first == 0:
            borders = np.append(-1, borders)
        starts, ends = borders[:-1] + 1, borders[1:]
        is_wanted = (starts <= _BLOCK_TOKENS) & (starts < ends)
        spans.append(first + np.stack([starts, np.minimum(ends, starts + _LONGEST_LINE)], axis=1)[is_wanted])
    drawn = np.random.default_rng(0).permutation(np.concatenate(spans))[:_MOST_DRAWN]
    count = max(_FEWEST_DRAWN, int((np.diff(drawn) + 1).cumsum().searchsorted(tokens)))
    return [(start, np.append(text[start:end], EOS).astype(np.int32)) for start, end in drawn[:count].tolist()]


def sample_lines(
    tokenizer: Tokenizer, text: Text, label_runs: Ids, held_out: Sequence[tuple[str, int]], tokens: float
) -> tuple[list[Line], list[Line]]:
    """Lines of the training `text` and of the held-out sequences, with their labels' numbers.

    `label_runs` [2, runs] says where each run of one label ends in `text`, and its label.
    """
    lines, held_lines, spellings = [], [], defaultdict(list)
    texts = [(line[:_LONGEST_LINE], label) for sequence, label in held_out for line in sequence.split("\n") if line]
    stride = 1 + int(sum(len(line) for line, _ in texts) / max(tokens, _BLOCK_TOKENS))
    for line, label in texts[::stride]:
        ids, unknown = tokenizer.encode([line])
        held_lines.append(Line(ids, unknown, label))
        for before, spelling in zip(_before_unknowns(ids), unknown, strict=True):
            spellings[before].append(spelling)
    # Ids do not say how an unknown word was spelt, so it takes the spelling of a held-out one after the same token.
    random, anywhere = np.random.default_rng(0), [text for line in held_lines for text in line.unknown] or [""]
    ends, labels = label_runs if label_runs.size else np.array([[len(text)], [0]])
    for place, ids in drawn_lines(text, tokenizer, tokens):
        choices = [spellings[before] or anywhere for before in _before_unknowns(ids)]
        unknown = [each[random.integers(len(each))] for each in choices]
        lines.append(Line(ids, unknown, labels[ends.searchsorted(place, "right")]))
    return lines, held_lines


def _before_unknowns(ids: Tokens) -> list[int]:
    return [before for before, token in pairwise([EOS, *ids.tolist()]) if token == UNK]
