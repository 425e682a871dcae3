"""Subject-verb agreement across a gap, and on BLiMP. docs/agreement.md gives the method and the results.

python -m benchmarks.agreement gaps [--plot FILE] [--keep FOLDER]
python -m benchmarks.agreement blimp DATA MODEL
"""

import argparse
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import charlm
from benchmarks.agreement_sentences import GAPS, Pair, Sentences
from benchmarks.harness import print_table
from charlm.jobs.outputs import check_plot, panels
from charlm.layers import CELLS

TESTS_FOR_EACH_GAP, SENTENCE_SEED, TRAINING_SEEDS = 100, 1, (1, 2, 3)
TRAINING_SENTENCES = 30_000
# The same for every cell. They were chosen on sentences drawn from another seed.
RECIPE: dict[str, Any] = {
    "steps": 800,
    "tokenizer": "word",
    "unit": "line",
    "ngrams": False,
    "recall": False,
    "layers": 1,
    "hidden": 64,
    "embedding": 16,
    "batch_size": 16,
    "bptt": 64,
    "lr": 0.01,
    "dropout": 0,
    "weight_decay": 0,
    "clip": 1,
    "device": "cpu",
    "threads": 1,
}
BLIMP_SETS = (
    "regular_plural_subject_verb_agreement_1",
    "distractor_agreement_relational_noun",
    "distractor_agreement_relative_clause",
)


def accuracy(model: charlm.LanguageModel, pairs: Sequence[Pair]) -> float:
    """The share of pairs whose good sentence is the likelier. A tie counts as half."""
    good, bad = ([score.log_prob for score in model.score(side, threads=1)] for side in zip(*pairs, strict=True))
    return float(np.sign(np.subtract(good, bad)).mean() + 1) / 2


def report_gaps(plot: Path | None, keep: Path | None) -> None:
    check_plot(plot)
    sentences = Sentences(TESTS_FOR_EACH_GAP, SENTENCE_SEED)
    texts, results = sentences.corpus(TRAINING_SENTENCES, GAPS), {}
    for cell in CELLS:
        print(f"Training {cell}", file=sys.stderr)
        models = [charlm.train(texts=texts, cell=cell, seed=seed, **RECIPE) for seed in TRAINING_SEEDS]
        results[cell] = 100 * np.array([[accuracy(model, sentences.tests[gap]) for gap in GAPS] for model in models])
        if keep:
            models[0].save(keep / f"{cell}.safetensors")
    print_table(
        ["Cell", *(f"Seed {seed}" for seed in TRAINING_SEEDS), "Worst gap and seed"],
        ([f"`{cell}`", *(f"{each:.1f}%" for each in (*own.mean(axis=1), own.min()))] for cell, own in results.items()),
    )
    if plot:
        draw(results, plot)


def draw(results: Mapping[str, NDArray[np.float64]], path: Path) -> None:
    """Each cell's results are [seed, gap]."""
    with panels(path, 1) as (axes,):
        # Lines lie on one another at 100%, so each has a hollow marker of its own.
        for (cell, result), marker in zip(results.items(), "os.^v+", strict=True):
            axes.plot(GAPS, result.mean(axis=0), marker=marker, fillstyle="none", lw=1, label=cell)
        axes.set(xlabel="words between subject and verb", ylabel="right verb, % (chance is 50)", ylim=(45, 103))
        axes.legend(loc="center right")


def as_transcript(sentence: str) -> str:
    """In LibriSpeech's form: upper case, with no punctuation but the apostrophe."""
    return " ".join(re.findall(r"[\w']+", sentence.upper()))


def read_pairs(path: Path) -> list[Pair]:
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    if {len(row) for row in rows} != {2}:
        sys.exit(f"Each line of {path} must be a good sentence, a tab and a bad sentence.")
    return [Pair(*map(as_transcript, row)) for row in rows]


def report_blimp(data: Path, model_path: Path) -> None:
    model, rows = charlm.load(model_path, task="language-model"), []
    for name in BLIMP_SETS:
        pairs = read_pairs(data / "agreement" / f"{name}.tsv")
        known = [pair for pair in pairs if not any(score.unknown for score in model.score(pair, threads=1))]
        on_known = f"{accuracy(model, known):.1%}" if known else "-"
        rows.append([f"`{name}`", f"{len(pairs):,}", f"{accuracy(model, pairs):.1%}", f"{len(known):,}", on_known])
    print_table(["Set", "Pairs", "Right", "Pairs with no unknown word", "Right among those"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure subject-verb agreement.")
    parts = parser.add_subparsers(dest="part", required=True)
    gaps = parts.add_parser("gaps", help="train each cell on generated sentences")
    gaps.add_argument("--plot", type=Path, help="draw accuracy against the gap in this file")
    gaps.add_argument("--keep", type=Path, help="save the first seed's models in this folder")
    blimp = parts.add_parser("blimp", help="score three BLiMP sets with a model of English")
    blimp.add_argument("data", type=Path, help="a folder that holds agreement/SET.tsv")
    blimp.add_argument("model", type=Path, help="a model of upper-case text without punctuation, as LibriSpeech's is")
    arguments = parser.parse_args()
    try:
        if arguments.part == "gaps":
            report_gaps(arguments.plot, arguments.keep)
        else:
            report_blimp(arguments.data, arguments.model)
    except (charlm.CharlmError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
