"""A language model's test loss after a given time, with no tuning flag: whole, alone, and with its cache off.

python -m benchmarks.quality DATA [--only names korean] [--stock-epoch SECONDS] [--no-recall] [--ppmd]
"""

import gzip
import math
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import megabytes, parser_for, print_table, stock_epoch, train_for
from charlm import LanguageModel, load
from charlm.kinds.language.config import StoredLanguageModel

PPMD_ORDERS = (6, 16)


class Case(NamedTuple):
    corpus: str
    stock_epochs: int
    tokenizer: str = "char"
    flags: tuple[str, ...] = ()


NO_BASE = ("--base", "none")  # also for the corpora whose text overlaps a base's
CASES = [
    Case("names", 1),
    Case("shakespeare", 1, flags=NO_BASE),
    Case("shakespeare", 1),
    Case("shakespeare", 5),
    Case("shakespeare", 2, "sentencepiece"),
    Case("shakespeare", 2, "word"),
    Case("korean", 10, flags=NO_BASE),
    Case("dictionary", 3),
    Case("novels", 3, flags=NO_BASE),
    Case("novels", 16, flags=NO_BASE),
    Case("ptb", 20, "word", ("--pretokenized", "--carry")),
    *(Case(f"small/{name}", 4) for name in ("novel", "web", "questions", "korean")),
]


def files_of(data: Path, corpus: str, split: str) -> list[Path]:
    return sorted(data.glob(f"{corpus}.{split}.txt" if "/" in corpus else f"{corpus}/{split}*"))


def test_loss(stored: StoredLanguageModel, tests: list[Path]) -> str:
    """The Penn Treebank comes tokenized, and is judged by perplexity."""
    scores = [LanguageModel(stored).perplexity(test) for test in tests]
    if stored.tokenizer.pretokenized:
        return f"{scores[0].perplexity:.1f}"
    return f"{-sum(score.log_prob for score in scores) / sum(len(test.read_text('utf-8')) for test in tests):.3f}"


def measure(case: Case, data: Path, model: Path, epoch: float | None, *more: str) -> list[object]:
    valid = [part for file in files_of(data, case.corpus, "valid") for part in ("--valid", file)]
    arguments = *files_of(data, case.corpus, "train"), "--tokenizer", case.tokenizer, *valid, *case.flags, *more
    seconds = train_for(case.stock_epochs * stock_epoch(epoch), model, *arguments)
    whole, tests = load(model, task="language-model").stored, files_of(data, case.corpus, "test")
    no_cache = replace(whole, architecture=replace(whole.architecture, recent=0))
    losses = [test_loss(each, tests) for each in (whole, whole.shareable(), no_cache)]
    base = whole.training.get("base") or ""
    return [case.corpus, f"`{case.tokenizer}`", case.stock_epochs, seconds, base, *losses, megabytes(model)]


def ppmd_loss(data: Path, corpus: str) -> str:
    """What the test text adds to the compressed training text, at PPMd's better order. It needs pyppmd."""

    def text_of(split: str) -> bytes:
        found = (each for path in files_of(data, corpus, split) for each in (sorted(path.glob("*")) or [path]))
        return b"".join(
            gzip.decompress(each.read_bytes()) if each.suffix == ".gz" else each.read_bytes() for each in found
        )

    def size(text: bytes, order: int) -> int:
        return len(import_module("pyppmd").compress(text, max_order=order, mem_size=2**31 - 1))

    train, test = text_of("train"), text_of("test")
    added = min(size(train + test, order) - size(train, order) for order in PPMD_ORDERS)
    return f"{8 * math.log(2) * added / len(test.decode()):.3f}"


def main() -> None:
    parser = parser_for(__doc__, list(dict.fromkeys(case.corpus for case in CASES)))
    parser.add_argument("--most-epochs", type=float, default=math.inf, help="leave out longer runs")
    parser.add_argument("--no-recall", action="store_true", help="train with no index")
    parser.add_argument("--ppmd", action="store_true", help="measure the compressor PPMd instead")
    given = parser.parse_args()
    if given.ppmd:
        print_table(["Corpus", "PPMd"], ([corpus, ppmd_loss(given.data, corpus)] for corpus in given.only))
        return
    cases = [case for case in CASES if case.corpus in given.only and case.stock_epochs <= given.most_epochs]
    header = [
        "Corpus",
        "Tokenizer",
        "Stock epochs",
        "Seconds",
        "Base",
        "Test loss",
        "Alone",
        "Cache off",
        "Model file (MB)",
    ]
    with tempfile.TemporaryDirectory() as folder:
        model, flags = Path(folder, "model.safetensors"), ["--no-recall"] * given.no_recall
        print_table(header, (measure(case, given.data, model, given.stock_epoch, *flags) for case in cases))


if __name__ == "__main__":
    main()
