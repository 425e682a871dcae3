"""Test loss after a given time, with no tuning flag, and the memory that the models take in use.

python -m benchmarks.quality DATA [--only names korean] [--stock-epoch SECONDS] [--plot FILE]
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import charlm, print_table, stock_epoch
from charlm.jobs.plots import panels


@dataclass(frozen=True)
class Case:
    corpus: str
    tokenizer: str
    stock_epochs: int
    target: float


CASES = [
    Case("names", "char", 1, 1.93),
    Case("names", "char", 2, 1.977),
    Case("shakespeare", "char", 2, 1.56),
    Case("shakespeare", "char", 5, 1.465),
    Case("shakespeare", "sentencepiece", 2, 1.53),
    Case("shakespeare", "sentencepiece", 5, 1.425),
    Case("shakespeare", "word", 2, 1.57),
    Case("korean", "char", 10, 2.75),
    Case("ptb", "word", 20, 82),
]


def measure(case: Case, folder: Path, model: Path, epoch: float) -> list[object]:
    """A row of the table. The Penn Treebank comes tokenized, and is judged by perplexity."""
    flags: list[object] = ["--tokenizer", case.tokenizer, "--time", f"{case.stock_epochs * epoch:.1f}", "--seed", 1]
    if by_perplexity := case.corpus == "ptb":
        flags += ["--pretokenized", "--carry", "--valid", folder / "valid.txt"]
    run = json.loads(charlm("train", *sorted(folder.glob("train*.txt")), *flags, "-o", model, "--json"))
    tests = sorted(folder.glob("test*.txt"))
    scores = [json.loads(line) for line in charlm("perplexity", *tests, "-m", model, "--json").splitlines()]
    nats = -sum(score["log_prob"] for score in scores) / sum(len(test.read_text("utf-8")) for test in tests)
    result = f"perplexity {scores[0]['perplexity']:.1f}" if by_perplexity else f"{nats:.3f}"
    memory = max(peak_mebibytes("score", "-f", tests[0], "-m", model), peak_mebibytes("sample", "-m", model))
    return [case.corpus, case.tokenizer, case.stock_epochs, f"{run['seconds']:.0f}", result, case.target, memory]


def peak_mebibytes(*arguments: object) -> int:
    """A child's peak counts the memory of the process that forked it, so a small one stands between."""
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", between, sys.executable, "-m", "charlm", *map(str, arguments)]
    peak = int(subprocess.run(command, check=True, capture_output=True).stdout)
    return peak // (2**20 if os.uname().sysname == "Darwin" else 2**10)


def plot(models: dict[Case, Path], path: Path) -> None:
    with panels(path, 1) as (axes,):
        for case, model in models.items():
            curve = json.loads(charlm("info", "-m", model, "--json"))["curve"]
            nats = [point["valid_bits_per_char"] * math.log(2) for point in curve]
            label = f"{case.tokenizer}, {case.stock_epochs} stock epochs"
            axes.plot([point["seconds"] for point in curve], nats, marker=".", label=label)
        axes.set(title="Shakespeare", xlabel="Seconds since the command began", ylabel="Validation nats/char")
        axes.legend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    corpora = list(dict.fromkeys(case.corpus for case in CASES))
    parser.add_argument("data", type=Path, help=f"a folder of corpora: {', '.join(corpora)}")
    parser.add_argument("--only", nargs="+", choices=corpora, default=corpora)
    parser.add_argument("--stock-epoch", type=float, metavar="SECONDS", help="default: measured first")
    parser.add_argument("--plot", type=Path, help="draw the loss on Shakespeare against time")
    given = parser.parse_args()
    present = [name for name in given.only if (given.data / name).is_dir()]
    if missing := [name for name in given.only if name not in present]:
        print(f"{given.data} lacks {', '.join(missing)}.", file=sys.stderr)
    if not present:
        sys.exit(1)
    epoch = stock_epoch(given.stock_epoch)
    with tempfile.TemporaryDirectory() as folder:
        models = {case: Path(folder, f"{number}.safetensors") for number, case in enumerate(CASES)}
        models = {case: model for case, model in models.items() if case.corpus in present}
        print_table(
            ["Corpus", "Tokenizer", "Stock epochs", "Seconds", "Test nats/char", "Target", "MiB in use"],
            (measure(case, given.data / case.corpus, model, epoch) for case, model in models.items()),
        )
        if given.plot and "shakespeare" in present:
            plot({case: model for case, model in models.items() if case.corpus == "shakespeare"}, given.plot)


if __name__ == "__main__":
    main()
