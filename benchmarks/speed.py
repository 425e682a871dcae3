"""Tokens per second through the CLI, less start-up, over plain PyTorch at the same shapes. Also start-up itself.

python -m benchmarks.speed DATA
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import charlm, print_table
from benchmarks.plain_torch import BPTT, EMBEDDING, HIDDEN, ROWS, PlainModel
from charlm.layers import CELLS

TARGETS = {"gru": (2.5, 1.8, 8), "lstm": (1.1, 1.1, 12)}
RELATIVES = {"gru-original": "gru", "gru-simple": "gru", "lstm-peephole": "lstm"}
SHAPES = ("--hidden", HIDDEN, "--embedding", EMBEDDING, "--batch-size", ROWS, "--bptt", BPTT, "--device", "cpu")
FEW_STEPS, MANY_STEPS, SAMPLES = 10, 310, 3000


def seconds(work: Callable[[], object], runs: int = 3) -> float:
    durations = []
    for _ in range(runs):
        began = time.perf_counter()
        work()
        durations.append(time.perf_counter() - began)
    return statistics.median(durations)


def training_rate(cell: str, corpus: Path, model: Path) -> float:
    train = partial(charlm, "train", corpus, *SHAPES, "--cell", cell, "--seed", 1, "-o", model, "--overwrite")
    short, long = (seconds(partial(train, "--steps", steps)) for steps in (FEW_STEPS, MANY_STEPS))
    return (MANY_STEPS - FEW_STEPS) * ROWS * BPTT / (long - short)


def scoring_rate(model: Path, text: Path) -> float:
    score = partial(charlm, "score", "-m", model)
    tokens = sum(json.loads(line)["tokens"] for line in score("-f", text, "--json").splitlines())
    return float(tokens / (seconds(partial(score, "-f", text)) - seconds(partial(score, "a"))))


def sampling_rate(model: Path) -> float:
    sample = partial(charlm, "sample", "-m", model, "--continuous", "--seed", 1, "-n")
    tokens = sum(len(json.loads(line)["text"]) + 1 for line in sample(SAMPLES, "--json").splitlines())
    return tokens / (seconds(partial(sample, SAMPLES)) - seconds(partial(sample, 0)))


def rows_against_torch(corpus: Path, folder: Path, training_rates: dict[str, float]) -> Iterator[list[str]]:
    for cell, targets in TARGETS.items():
        plain, model = PlainModel(cell), folder / f"{cell}.safetensors"
        jobs = {
            "training": (training_rates[cell], plain.training_rate()),
            "scoring": (scoring_rate(model, corpus), plain.scoring_rate()),
            "sampling": (sampling_rate(model), plain.sampling_rate()),
        }
        for (job, (own, theirs)), target in zip(jobs.items(), targets, strict=True):
            yield [f"`{cell}`", job, f"{own:,.0f}", f"{theirs:,.0f}", f"{own / theirs:.2f}", f"{target}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds shakespeare/train.txt")
    corpus = parser.parse_args().data / "shakespeare" / "train.txt"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rates = {cell: training_rate(cell, corpus, folder / f"{cell}.safetensors") for cell in CELLS}
        header = ["Cell", "Job", "charlm, tokens/s", "PyTorch, tokens/s", "Ratio", "Target"]
        print_table(header, rows_against_torch(corpus, folder, rates))
        print_table(
            ["Cell", "Training, tokens/s", "Relative", "Ratio"],
            (
                [f"`{cell}`", f"{rates[cell]:,.0f}", f"`{other}`", f"{rates[cell] / rates[other]:.2f}"]
                for cell, other in RELATIVES.items()
            ),
        )
        own = seconds(partial(charlm, "score", "emma", "-m", folder / "lstm.safetensors"), runs=7)
    torch = seconds(partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True), runs=7)
    print(f"charlm score emma takes {own:.2f} s, which is {own / torch:.2f} of the {torch:.2f} s of import torch.")


if __name__ == "__main__":
    main()
