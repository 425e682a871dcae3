"""A language model's test loss after a given time, with no tuning flag, beside that of its network alone.

python -m benchmarks.quality DATA [--only names korean] [--stock-epoch SECONDS] [--most-epochs 20] [--no-plain]
"""

import math
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import (
    megabytes,
    objects,
    parser_for,
    print_table,
    seconds_and_mebibytes,
    stock_epoch,
    train_for,
)


class Case(NamedTuple):
    corpus: str
    stock_epochs: int
    tokenizer: str = "char"
    plain_too: bool = True


CASES = [
    Case("names", 1),
    Case("shakespeare", 1),
    Case("shakespeare", 5),
    Case("shakespeare", 2, "sentencepiece", plain_too=False),
    Case("shakespeare", 2, "word", plain_too=False),
    Case("korean", 10, plain_too=False),
    Case("dictionary", 3),
    Case("dictionary", 16, plain_too=False),
    Case("ptb", 20, "word", plain_too=False),
    Case("ptb", 100, "word", plain_too=False),
]


def test_loss(case: Case, folder: Path, model: Path, epoch: float | None, *flags: object) -> tuple[str, str]:
    """With the seconds of training. The Penn Treebank comes tokenized, and is judged by perplexity."""
    if by_perplexity := case.corpus == "ptb":
        flags += ("--pretokenized", "--carry", "--valid", folder / "valid.txt")
    corpus, tests = (sorted(folder.glob(f"{split}*.txt")) for split in ("train", "test"))
    seconds = train_for(case.stock_epochs * stock_epoch(epoch), model, *corpus, "--tokenizer", case.tokenizer, *flags)
    scores = objects("perplexity", *tests, "-m", model)
    nats = -sum(score["log_prob"] for score in scores) / sum(len(test.read_text("utf-8")) for test in tests)
    return seconds, f"perplexity {scores[0]['perplexity']:.1f}" if by_perplexity else f"{nats:.3f}"


def measure(case: Case, folder: Path, model: Path, epoch: float | None, plain: bool) -> list[object]:
    seconds, loss = test_loss(case, folder, model, epoch)
    commands = [("score", "-f", next(folder.glob("test*.txt"))), ("sample",)]
    sizes = megabytes(model), max(seconds_and_mebibytes(*command, "-m", model)[1] for command in commands)
    alone = test_loss(case, folder, model, epoch, "--no-ngrams")[1] if plain and case.plain_too else ""
    return [case.corpus, f"`{case.tokenizer}`", case.stock_epochs, seconds, loss, alone, *sizes]


def main() -> None:
    parser = parser_for(__doc__, list(dict.fromkeys(case.corpus for case in CASES)))
    parser.add_argument("--most-epochs", type=float, default=math.inf, help="leave out longer runs")
    parser.add_argument("--no-plain", action="store_true", help="leave out the runs without counts")
    given = parser.parse_args()
    cases = [case for case in CASES if case.corpus in given.only and case.stock_epochs <= given.most_epochs]
    epoch = given.stock_epoch
    header = [
        "Corpus",
        "Tokenizer",
        "Stock epochs",
        "Seconds",
        "Test nats/char",
        "Without counts",
        "File, MB",
        "MiB in use",
    ]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        print_table(
            header, (measure(case, given.data / case.corpus, model, epoch, not given.no_plain) for case in cases)
        )


if __name__ == "__main__":
    main()
