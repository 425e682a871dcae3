"""Compare the six cells on Shakespeare and the Korean reviews, and plot the gradients of three of them.

python -m benchmarks.cells DATA [--stock-epoch SECONDS] [--budget EPOCHS] [--seeds N]
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.harness import charlm, print_table, stock_epoch
from charlm.layers import CELLS

CORPORA = {"shakespeare": ["train.txt"], "korean": ["train.positive.txt", "train.negative.txt"]}
GRADIENT_CELLS = ("gru", "lstm", "rnn")  # this order gives them the colours of the other plots
DISTANCES = (2, 5, 10, 20, 50, 100)


def compare(folder: Path, flags: list[object], models: Path, images: Path) -> None:
    corpus = [folder / name for name in CORPORA[folder.name]]
    output = charlm(
        "compare", *corpus, *flags, "--json", "--keep", models, "--plot", images / f"cells-{folder.name}.png"
    )
    print(f"{folder.name}\n")
    print_table(
        ["Cell", "Hidden", "Recurrent parameters", "Validation bits/char", "Spread", "Tokens/s"],
        (
            [
                f"`{row['cell']}`",
                row["hidden"],
                f"{row['recurrent_parameters']:,}",
                f"{row['bits_per_char']:.3f}",
                "-" if row["spread"] is None else f"{row['spread']:.3f}",
                f"{row['tokens_per_second']:,}",
            ]
            for row in map(json.loads, output.splitlines())
        ),
    )


def gradients(text: Path, flags: list[object], models: Path, images: Path) -> None:
    chosen = [each for cell in GRADIENT_CELLS for each in ("-m", models / f"{cell}.safetensors")]
    output = charlm("gradients", text, *chosen, *flags, "--json", "--plot", images / "gradients.png")
    relative = {(row["model"], row["distance"]): row["relative"] for row in map(json.loads, output.splitlines())}
    print("Gradient norm, relative to distance 1\n")
    print_table(
        ["Characters back", *DISTANCES],
        ([f"`{cell}`", *(f"{relative[cell, distance]:.2g}" for distance in DISTANCES)] for cell in GRADIENT_CELLS),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds shakespeare/ and korean/")
    parser.add_argument("--stock-epoch", type=float, help="its seconds, if they are known")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--budget", type=float, default=1, help="stock epochs for each run (default: 1)")
    budget.add_argument("--steps", type=int, help="updates for each run, in place of a time")
    parser.add_argument("--seeds", type=int, default=3, help="runs of each cell (default: 3)")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--images", type=Path, default=Path(__file__).parent.parent / "docs" / "images")
    given = parser.parse_args()

    threads: list[object] = ["--threads", given.threads] if given.threads else []
    limit = (
        ["--steps", given.steps] if given.steps else ["--time", f"{given.budget * stock_epoch(given.stock_epoch):.2f}"]
    )
    print(f"{len(CORPORA) * len(CELLS) * given.seeds} runs, each with {limit[0]} {limit[1]}.\n", flush=True)
    with tempfile.TemporaryDirectory() as models:
        for name in CORPORA:
            compare(given.data / name, [*limit, "--seeds", given.seeds, *threads], Path(models, name), given.images)
        gradients(given.data / "shakespeare" / "test.txt", threads, Path(models, "shakespeare"), given.images)


if __name__ == "__main__":
    main()
